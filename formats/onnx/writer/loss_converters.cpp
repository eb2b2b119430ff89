// Cross-entropy, spelled out in plain ONNX nodes.
#include "express/ops/array_rules.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

VARP crossEntropyOf(const VARPS& in, const Attributes& attributes) {
  const VARP scores = widen(in[0]);
  const int64_t axis = scores.rank() == 1 ? 0 : 1;
  const VARP weight = in.size() > 2 ? widen(in[2]) : VARP();
  VARP terms = -(attributes.flag("normalized") ? scores : logSoftmax(scores, axis));
  if (weight) terms = terms * unsqueeze(weight, axesFrom(1, static_cast<int>(scores.rank() - axis)));

  const bool hasLabels = !isFloating(in[1].dtype());
  const VARP counts = hasLabels ? notEqual(in[1], attributes.integer("ignore")) : VARP();
  const VARP labels = hasLabels ? where(counts, in[1], 0) : VARP();
  VARP losses = hasLabels ? squeeze(gather(terms, axis, unsqueeze(labels, {axis})), {axis})
                          : sum(terms * in[1], {axis});
  if (const double smoothing = attributes.real("smoothing"); smoothing > 0) {
    losses = losses * (1 - smoothing) + mean(terms, {axis}) * smoothing;
  }
  if (hasLabels) losses = where(counts, losses, 0);
  const auto reduction = static_cast<Reduction>(attributes.integer("reduction"));
  if (reduction == Reduction::None) return losses;
  if (reduction == Reduction::Sum) return sum(losses);
  if (!hasLabels) return mean(losses);
  return sum(losses) / sum(weight ? where(counts, take(weight, labels), 0) : cast(counts, scores.dtype()));
}

Wires convertCrossEntropy(const Step& n) {
  return {n.compute([&](const VARPS& in) { return cast(crossEntropyOf(in, n.attributes), in[0].dtype()); })};
}

}  // namespace

Converters lossConverters() { return {{Op::CrossEntropy, convertCrossEntropy}}; }

}  // namespace lz::onnx_writer
