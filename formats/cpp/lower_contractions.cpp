// Products and convolutions. A constant right operand is packed now.
#include <algorithm>
#include <cmath>

#include "core/shape_math.hpp"
#include "formats/cpp/kernels/panels.hpp"
#include "formats/cpp/steps.hpp"

namespace lz::cpp {
namespace {

using portable::kPanelColumns;
using portable::kPanelDepth;

/// Right operands that lie in one tensor.
struct RightMatrices {
  int64_t depth;
  int64_t columns;
  portable::Strides strides;
  int64_t count;
  /// From one to the next.
  int64_t step;

  int64_t packedSize() const { return depth * roundUp(columns, kPanelColumns); }
  int64_t panelSize() const { return std::min<int64_t>(depth, kPanelDepth) * kPanelColumns; }

  Tensor packed(const Tensor& plain) const {
    Tensor panels(DType::Float32, {count * packedSize()});
    float* next = panels.mutableValues<float>().data();
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t column = 0; column < columns; column += kPanelColumns, next += depth * kPanelColumns) {
        portable::packPanel(plain.values<float>().data() + i * step + column * strides.column, strides, depth,
                            columns - column, next);
      }
    }
    return panels;
  }
};

std::string epilogueText(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes;
  const size_t last = lowering.inputs.size() - 1;
  if (attributes.has("addend")) lowering.step.overwrites.emplace(0, last);
  const bool clamps = attributes.has("low");
  return braced(attributes.has("bias") ? lowering.input(2) : "nullptr",
                attributes.has("addend") ? lowering.input(last) : "nullptr", lowering.output(),
                floatText(clamps ? attributes.real("low") : -INFINITY),
                floatText(clamps ? attributes.real("high") : INFINITY));
}

/// `starts` holds, for each product, where its left operand begins and which of `b` it takes.
void callProducts(Lowering& lowering, int64_t rows, portable::Strides a, const RightMatrices& b,
                  Ints starts) {
  const Tensor constant = lowering.contentsOf(1);
  for (size_t i = 1; i < starts.size(); i += 2) starts[i] *= constant ? b.packedSize() : b.step;
  if (!constant) lowering.step.leastScratch = lowering.step.bestScratch = b.panelSize();
  const std::string product =
      braced(rows, b.columns, b.depth, braced(a.row, a.column),
             constant ? braced(0, 0) : braced(b.strides.row, b.strides.column), b.columns);
  lowering.call(
      "product", "multiplyEach",
      {lowering.declarations.constant("Product", product), message(starts.size() / 2),
       lowering.stored(Tensor::from(starts, {std::ssize(starts)})), lowering.input(0),
       constant ? lowering.stored(b.packed(constant)) : lowering.input(1), epilogueText(lowering), kScratch});
}

/// Which of an operand's matrices product `index` takes.
int64_t matrixFor(int64_t index, const Shape& result, const Shape& operand) {
  int64_t matrix = 0;
  for (int64_t back = 3, stride = 1; back <= std::ssize(operand); stride *= operand.end()[-back++]) {
    matrix += index % result.end()[-back] % operand.end()[-back] * stride;
    index /= result.end()[-back];
  }
  return matrix;
}

struct ConvolutionSizes {
  /// Both shapes are channels-last.
  ConvolutionSizes(const Lowering& lowering, const Shape& source, const Shape& target)
      : window(windowText(lowering.attributes, source, target, lowering.op == Op::ConvInputGradient)),
        groups(lowering.attributes.integer("groups")),
        inputs(source.back() / groups),
        outputs(target.back() / groups),
        taps(elementCount(lowering.attributes.ints("kernel"))),
        pixels(elementCount(target) / target.back()) {}

  bool isDepthwise() const { return inputs == 1 && outputs == 1; }

  /// Declares the kernels' `Convolution`, and asks for memory to gather its patches in.
  std::string declare(Lowering& lowering, bool isPacked, int64_t spare) const {
    // Large weights come from main memory for each block of patches, so the blocks are large too.
    const int64_t block =
        taps * inputs * outputs > (64 << 10) ? portable::kBlockRows : portable::kBlockRows / 3;
    lowering.step.leastScratch = spare + std::min<int64_t>(pixels, 6) * taps * inputs;
    lowering.step.bestScratch = spare + std::min(roundUp(pixels, 12), block) * taps * inputs;
    return lowering.declarations.constant("Convolution",
                                          braced(window, groups, inputs, outputs, truth(isPacked), spare));
  }

  std::string window;
  int64_t groups;
  int64_t inputs;
  int64_t outputs;
  int64_t taps;
  int64_t pixels;
};

bool allAre(const Ints& values, int64_t wanted) {
  return std::ranges::count(values, wanted) == std::ssize(values);
}

/// The 16 matrices G w G' of a weight [3, 3, inputs, outputs].
Tensor winogradWeight(const Tensor& weight) {
  constexpr float kG[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  const int64_t size = weight.count() / 9;
  Tensor transformed = Tensor::zeros({DType::Float32, {16, size}});
  for (int point = 0; point < 16; ++point) {
    for (int tap = 0; tap < 9; ++tap) {
      const float factor = kG[point / 4][tap / 3] * kG[point % 4][tap % 3];
      const float* from = weight.values<float>().data() + tap * size;
      float* to = transformed.mutableValues<float>().data() + point * size;
      for (int64_t i = 0; factor != 0 && i < size; ++i) to[i] += factor * from[i];
    }
  }
  return transformed;
}

/// With few channels the transforms cost more than they save, and with few tiles the larger weight does.
bool tryWinograd(Lowering& lowering, const ConvolutionSizes& sizes) {
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kFewestTiles = 32;
  const Attributes& attributes = lowering.attributes;
  const Ints& kernel = attributes.ints("kernel");
  if (lowering.op != Op::Conv || !lowering.contentsOf(1) || kernel.size() != 2 || !allAre(kernel, 3) ||
      !allAre(attributes.ints("stride"), 1) || !allAre(attributes.ints("dilation"), 1) || sizes.groups != 1 ||
      std::min(sizes.inputs, sizes.outputs) < kFewestChannels) {
    return false;
  }
  const Shape& result = lowering.outputs[0].shape;
  const Shape tiles = {result[0], ceilDivide(result[1], 2), ceilDivide(result[2], 2)};
  const int64_t count = elementCount(tiles);
  if (count < kFewestTiles) return false;
  const int64_t perTile = 16 * (sizes.inputs + sizes.outputs);
  lowering.step.leastScratch = 6 * perTile;
  lowering.step.bestScratch =
      std::min<int64_t>(roundUp(count, 12), sizes.inputs * sizes.outputs > 4096 ? 60 : 24) * perTile;
  const std::string window = windowText(attributes.with({"kernel", Ints(2, 4)}).with({"stride", Ints(2, 2)}),
                                        lowering.inputs[0].shape, tiles);
  const RightMatrices matrices{
      sizes.inputs, sizes.outputs, {sizes.outputs, 1}, 16, sizes.inputs * sizes.outputs};
  lowering.call("winograd", "convolveByWinograd",
                {lowering.declarations.constant(
                     "Winograd", braced(window, result[1], result[2], sizes.inputs, sizes.outputs)),
                 lowering.input(0), lowering.stored(matrices.packed(winogradWeight(lowering.contentsOf(1)))),
                 epilogueText(lowering), kScratch});
  return true;
}

}  // namespace

void lowerMatMul(Lowering& lowering) {
  lowering.requireFloat32();
  const Shape& a = lowering.inputs[0].shape;
  const Shape& b = lowering.inputs[1].shape;
  const Shape& result = lowering.outputs[0].shape;
  const bool turnsA = lowering.attributes.flag("transpose_a");
  const bool turnsB = lowering.attributes.flag("transpose_b");
  int64_t rows = result.end()[-2];
  const int64_t columns = result.back();
  const int64_t depth = a.end()[turnsA ? -2 : -1];
  const RightMatrices right{depth,
                            columns,
                            {turnsB ? 1 : columns, turnsB ? depth : 1},
                            elementCount(b) / (depth * columns),
                            depth * columns};
  if (right.count == 1 && !turnsA) rows = elementCount(result) / columns;
  Ints starts;
  for (int64_t i = 0; i < elementCount(result) / (rows * columns); ++i) {
    starts.push_back(matrixFor(i, result, a) * rows * depth);
    starts.push_back(matrixFor(i, result, b));
  }
  callProducts(lowering, rows, {turnsA ? 1 : depth, turnsA ? rows : 1}, right, std::move(starts));
}

void lowerConvolution(Lowering& lowering) {
  lowering.requireFloat32();
  const ConvolutionSizes sizes(lowering, lowering.inputs[0].shape, lowering.outputs[0].shape);
  if (sizes.isDepthwise()) {
    return lowering.call("depthwise", "convolveDepthwise",
                         {lowering.declarations.constant("Window", sizes.window), message(sizes.groups),
                          lowering.input(0), lowering.input(1), epilogueText(lowering)});
  }
  if (tryWinograd(lowering, sizes)) return;
  const RightMatrices weight{sizes.taps * sizes.inputs,
                             sizes.outputs,
                             {sizes.groups * sizes.outputs, 1},
                             sizes.groups,
                             sizes.outputs};
  const Attributes& attributes = lowering.attributes;
  const bool isPointwise = sizes.taps == 1 && allAre(attributes.ints("stride"), 1) &&
                           allAre(attributes.ints("padding"), 0) &&
                           lowering.inputs[0].count() == sizes.pixels * sizes.inputs;
  if (isPointwise && sizes.groups == 1)
    return callProducts(lowering, sizes.pixels, {sizes.inputs, 1}, weight, Ints(2));
  const Tensor constant = lowering.contentsOf(1);
  lowering.call("convolution", "convolve",
                {sizes.declare(lowering, !!constant, constant ? 0 : weight.panelSize()), lowering.input(0),
                 constant ? lowering.stored(weight.packed(constant)) : lowering.input(1),
                 epilogueText(lowering), kScratch});
}

void lowerWeightGradient(Lowering& lowering) {
  lowering.requireFloat32();
  const ConvolutionSizes sizes(lowering, lowering.inputs[1].shape, lowering.inputs[0].shape);
  if (sizes.isDepthwise()) {
    return lowering.call("weight_gradient", "findDepthwiseWeightGradient",
                         {lowering.declarations.constant("Window", sizes.window), message(sizes.groups),
                          lowering.input(0), lowering.input(1), lowering.output()});
  }
  const int64_t spare = std::min<int64_t>(sizes.pixels, portable::kBlockRows) * kPanelColumns;
  lowering.call("weight_gradient", "findWeightGradient",
                {sizes.declare(lowering, false, spare), lowering.input(0), lowering.input(1),
                 lowering.output(), kScratch});
}

}  // namespace lz::cpp
