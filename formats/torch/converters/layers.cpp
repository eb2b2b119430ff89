// Converters of normalisations and dropout. They follow the loaded model's mode, not that of the export.
#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/random.hpp"

namespace lz::torch_reader {
namespace {

double epsilonOf(const Call& n) { return n.real("eps", 1e-5); }

VARP batchNormOf(const Call& n) {
  return batchNorm(n.self(), n.optional("running_mean"), n.optional("running_var"), n.optional("weight"),
                   n.optional("bias"), {.momentum = n.real("momentum", 0.1), .epsilon = epsilonOf(n)});
}

/// The statistics of the batch serve PyTorch's backward pass alone, and the layer moves the running ones.
Value batchNormResults(const Call& n) {
  return VARPS{batchNormOf(n), {}, {}, n.optional("running_mean"), n.optional("running_var")};
}

int normalizedAxes(const Call& n) {
  return n[1].tag == Tag::List ? static_cast<int>(n[1].items().size()) : 1;
}

VARP layerNormOf(const Call& n) {
  return layerNorm(n.self(), normalizedAxes(n), n.optional("weight"), n.optional("bias"), epsilonOf(n));
}

VARP groupNormOf(const Call& n) {
  return groupNorm(n.self(), n.integer(n.has("group") ? "group" : "num_groups"), n.optional("weight"),
                   n.optional("bias"), epsilonOf(n));
}

VARP instanceNormOf(const Call& n) {
  if (n.flag("use_input_stats"))
    return instanceNorm(n.self(), n.optional("weight"), n.optional("bias"), epsilonOf(n));
  const auto channels = [&](const char* name) {
    return withTrailingAxes(n.tensor(name), n.self().rank() - 2);
  };
  VARP y = (n.self() - channels("running_mean")) * rsqrt(channels("running_var") + epsilonOf(n));
  if (n.has("weight")) y = y * channels("weight");
  return n.has("bias") ? y + channels("bias") : y;
}

VARP rmsNormOf(const Call& n) {
  const double precision = n.self().dtype() == DType::Float64 ? 0x1p-52 : 0x1p-23;
  return rmsNorm(n.self(), normalizedAxes(n), n.optional("weight"), n.real("eps", precision));
}

VARP normalizedWeight(const Call& n) {
  const VARP direction = n.self();
  Ints axes = allAxes(direction.rank());
  std::erase(axes, n.integer("dim", 0));
  return direction * (n.tensor(1) / vectorNorm(direction, 2, axes, true));
}

VARP dropped(const Call& n) { return dropout(n.self(), n.real(1), false); }

template <VARP (*Function)(const Call&)>
Value firstOfThree(const Call& n) {
  return VARPS{Function(n), {}, {}};
}

}  // namespace

ConverterRows layerConverters() {
  constexpr std::string_view kFirst = "its first result";
  return {
      {"batch_norm", batchNormOf},
      {"native_batch_norm cudnn_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
       "_native_batch_norm_legit_functional _batch_norm_no_update _batch_norm_with_update",
       batchNormResults, kFirst},
      {"layer_norm", layerNormOf},
      {"native_layer_norm", firstOfThree<layerNormOf>, kFirst},
      {"group_norm", groupNormOf},
      {"native_group_norm", firstOfThree<groupNormOf>, kFirst},
      {"instance_norm", instanceNormOf, "running statistics are not moved"},
      {"rms_norm", rmsNormOf},
      {"_fused_rms_norm", firstOfThree<rmsNormOf>, kFirst},
      {"_weight_norm", normalizedWeight},
      {"_weight_norm_interface", firstOfThree<normalizedWeight>, kFirst},

      {"dropout", dropped},
      {"native_dropout", firstOfThree<dropped>, kFirst},
      {"feature_dropout", [](const Call& n) { return channelDropout(n.self(), n.real(1), false); }},
      {"alpha_dropout feature_alpha_dropout", [](const Call& n) { return n.self(); }, "drops nothing"},
  };
}

}  // namespace lz::torch_reader
