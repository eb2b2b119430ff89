// Converters of the losses that a model may compute itself.
#include "lazulite/ops/losses.hpp"

#include "formats/torch/converter_table.hpp"

namespace lz::torch_reader {
namespace {

Reduction reductionOf(const Call& n) {
  const int64_t code = n.integer("reduction", 1);
  if (code < 0 || code > 2) fail<FileError>("there is no reduction ", code);
  return static_cast<Reduction>(code);
}

CrossEntropyOptions classOptionsOf(const Call& n) {
  return {n.optional("weight"), n.integer("ignore_index", -100), reductionOf(n),
          n.real("label_smoothing", 0)};
}

}  // namespace

ConverterRows lossConverters() {
  return {
      {"cross_entropy_loss",
       [](const Call& n) { return crossEntropy(n.self(), n.tensor(1), classOptionsOf(n)); }},
      {"nll_loss nll_loss_nd nll_loss2d",
       [](const Call& n) { return nllLoss(n.self(), n.tensor(1), classOptionsOf(n)); }},
      {"mse_loss", [](const Call& n) { return mseLoss(n.self(), n.tensor(1), reductionOf(n)); }},
      {"l1_loss", [](const Call& n) { return l1Loss(n.self(), n.tensor(1), reductionOf(n)); }},
      {"huber_loss",
       [](const Call& n) { return huberLoss(n.self(), n.tensor(1), reductionOf(n), n.real("delta", 1)); }},
      {"smooth_l1_loss",
       [](const Call& n) { return smoothL1Loss(n.self(), n.tensor(1), reductionOf(n), n.real("beta", 1)); }},
      {"binary_cross_entropy",
       [](const Call& n) {
         return binaryCrossEntropy(n.self(), n.tensor(1), n.optional("weight"), reductionOf(n));
       }},
      {"binary_cross_entropy_with_logits",
       [](const Call& n) {
         return binaryCrossEntropyWithLogits(n.self(), n.tensor(1), n.optional("weight"), reductionOf(n),
                                             n.optional("pos_weight"));
       }},
      {"kl_div",
       [](const Call& n) {
         return klDivergence(n.self(), n.tensor(1),
                             {.reduction = reductionOf(n), .logTarget = n.flag("log_target")});
       }},
      {"cosine_similarity",
       [](const Call& n) {
         return cosineSimilarity(n.self(), n.tensor(1), n.integer("dim", 1), n.real("eps", 1e-8));
       }},
  };
}

}  // namespace lz::torch_reader
