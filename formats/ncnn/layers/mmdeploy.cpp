// Converters of the layers that mmdeploy adds. Sizes and indices travel in float32 blobs, and a list of sizes
// starts with a 1 for the batch.
#include "core/shape_math.hpp"
#include "formats/import/known_values.hpp"
#include "formats/ncnn/layer.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::ncnn_reader {
namespace {

/// The elements of an input, as an int64 vector.
VARP wholeNumbers(Layer& l, size_t index) {
  l.import().keepFixed(l.input(index));
  return cast(flatten(l.input(index)) + 0.5, DType::Int64);
}

VARP expandedTo(Layer& l, const VARP& x, size_t index) {
  const VARP sizes = slice(wholeNumbers(l, index), 0, 1);
  const int64_t dims = fixedExtentOf(sizes, 0, "the number of sizes");
  if (dims > 4) fail<ShapeError>("a blob cannot have ", dims, " dimensions");
  const int64_t missing = std::max<int64_t>(dimsOf(x) - dims, 0);
  return expanded(withDims(x, static_cast<int>(dims)), {integers(Ints(missing + 1, 1)), sizes});
}

VARP tensorSlice(Layer& l) {
  const Ints starts = l.ints(0);
  const Ints axes = l.ints(2);
  // Its axes count the batch's, but a vector has only one to cut.
  return sliceAxes(l.input(), starts, l.ints(1), dimsOf(l.input()) == 1 ? Ints{1} : axes, l.ints(3));
}

VARPS topElements(Layer& l) {
  const VARP& x = l.input();
  const int64_t axis = l.axis(0, -1);
  const VARP count = l.inputs().size() > 1 ? asScalar(wholeNumbers(l, 1)) : scalar(1);
  const std::optional<Ints> known = knownIntegers(count);
  const bool largest = l.flag(1, true);
  VARP indices = (known ? topk(x, known->front(), axis, largest) : topkBy(x, count, axis, largest)).indices;
  if (!l.flag(2, true)) indices = sort(indices, axis).values;
  const bool keepsAxis = l.flag(3, true);
  const auto shaped = [&](const VARP& y) { return keepsAxis ? y : withDims(squeeze(y, {axis}), 1); };
  const VARP positions = shaped(cast(indices, DType::Float32));
  // With one output it stands for ArgMax.
  return l.outputCount() == 1 ? VARPS{positions} : VARPS{shaped(gather(x, axis, indices)), positions};
}

}  // namespace

LayerRows mmdeployLayers() {
  constexpr std::string_view kOrigin = "from mmdeploy";
  return {
      {"ConstantOfShape", [](Layer& l) { return expandedTo(l, full({1}, l.real(0)), 0); }, kOrigin},
      {"Expand", [](Layer& l) { return expandedTo(l, l.input(), 1); }, kOrigin},
      {"Gather", [](Layer& l) { return take(l.input(), wholeNumbers(l, 1), l.axis(0)); }, kOrigin},
      {"Shape", [](Layer& l) { return unsqueeze(cast(shapeOf(l.input()), DType::Float32), {0}); }, kOrigin},
      {"TensorSlice", tensorSlice, kOrigin},
      {"TopK", topElements, kOrigin},
  };
}

}  // namespace lz::ncnn_reader
