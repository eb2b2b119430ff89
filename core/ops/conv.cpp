// Shape rules of a convolution and of its two gradients. Each is the gradient of the other two.
#include <algorithm>

#include "core/message.hpp"
#include "core/ops/network.hpp"
#include "core/shape_math.hpp"
#include "core/window.hpp"

namespace lz {
namespace {

int64_t checkedGroups(const Signature& in, std::string_view second) {
  requireWideFloat(in[0], "the input");
  requireSameDType(in[0], in[1]);
  if (in[1].rank() < 3 || in[0].rank() != in[1].rank()) {
    fail<ShapeError>("the input (shape ", in[0].shape, ") and ", second, " (shape ", in[1].shape,
                     ") must both have two axes and then the same 1, 2 or 3 spatial ones");
  }
  const int64_t groups = in.attributes.integer("groups");
  if (groups < 1 || groups > kMaxElements)
    fail<ShapeError>("the number of groups must be positive, but is ", groups);
  return groups;
}

int64_t perGroup(int64_t channels, int64_t groups, const Type& owner) {
  if (channels == kFree) return kFree;
  if (channels % groups != 0) {
    fail<ShapeError>("the ", channels, " channels of shape ", owner.shape, " cannot form ", groups,
                     " equal groups");
  }
  return channels / groups;
}

// A free kernel size leaves the result's size free.
std::vector<WindowAxis> axesOf(const Signature& in) {
  Ints kernel(in[1].shape.begin() + 2, in[1].shape.end());
  std::replace(kernel.begin(), kernel.end(), kFree, int64_t{1});
  return windowAxes(in.attributes, kernel);
}

void requireChannels(const Signature& in, int64_t expected) {
  if (mayEqual(in[0].shape[1], expected)) return;
  fail<ShapeError>("the input has ", in[0].shape[1], " channels (shape ", in[0].shape,
                   ") but the weight expects ", expected, " (shape ", in[1].shape, ")");
}

// (x, weight)
Types convTypes(const Signature& in) {
  const int64_t groups = checkedGroups(in, "the weight");
  const Shape& weight = in[1].shape;
  perGroup(weight[0], groups, in[1]);
  requireChannels(in, elementCount({weight[1], groups}));
  Shape shape = {in[0].shape[0], weight[0]};
  for (WindowAxis axis : axesOf(in)) {
    axis.input = weight[shape.size()] == kFree ? kFree : in[0].shape[shape.size()];
    shape.push_back(axis.windowCount());
  }
  return {{in[0].dtype, std::move(shape)}};
}

// (dy, weight), which is also a transposed convolution's (x, weight).
Types inputGradientTypes(const Signature& in) {
  const int64_t groups = checkedGroups(in, "the weight");
  const Shape& weight = in[1].shape;
  perGroup(weight[0], groups, in[1]);
  requireChannels(in, weight[0]);
  const Ints& extra = in.attributes.ints("output_padding");
  if (extra.size() + 2 != weight.size())
    fail<ShapeError>("the output padding needs one value for each spatial axis");
  Shape shape = {in[0].shape[0], elementCount({weight[1], groups})};
  for (WindowAxis axis : axesOf(in)) {
    const size_t i = shape.size();
    if (extra[i - 2] < 0 || extra[i - 2] >= std::max(axis.stride, axis.dilation)) {
      fail<ShapeError>("the output padding ", listText(extra),
                       " must be smaller than the stride or the dilation");
    }
    axis.output = in[0].shape[i];
    if (axis.output == kFree || weight[i] == kFree) {
      shape.push_back(kFree);
      continue;
    }
    elementCount({axis.output, axis.stride});
    shape.push_back(axis.coveredInput() + extra[i - 2]);
    if (axis.output == 0 || shape.back() < 0) {
      fail<ShapeError>("the padding leaves no result for an input of shape ", in[0].shape);
    }
  }
  return {{in[0].dtype, std::move(shape)}};
}

// (dy, x)
Types weightGradientTypes(const Signature& in) {
  const int64_t groups = checkedGroups(in, "the convolution's input");
  const Shape& dy = in[0].shape;
  const Shape& x = in[1].shape;
  const Ints& kernel = in.attributes.ints("kernel");
  perGroup(dy[1], groups, in[0]);
  Shape shape = {dy[1], perGroup(x[1], groups, in[1])};
  bool fits = mayEqual(dy[0], x[0]) && kernel.size() + 2 == x.size();
  for (WindowAxis axis : windowAxes(in.attributes, kernel)) {
    if (!fits) break;
    axis.input = x[shape.size()];
    fits = axis.input == kFree || dy[shape.size()] <= axis.windowCount();
    shape.push_back(axis.kernel);
  }
  if (!fits) fail<ShapeError>("a gradient of shape ", dy, " does not fit an input of shape ", x);
  return {{in[0].dtype, std::move(shape)}};
}

}  // namespace

OpRows convOps() {
  return {
      {Op::Conv, "conv", OpClass::Kernel, 2, 2, convTypes, {0b1, 0b1}},
      {Op::ConvInputGradient, "conv_transpose", OpClass::Kernel, 2, 2, inputGradientTypes, {0b1, 0b1}},
      {Op::ConvWeightGradient, "conv_weight_gradient", OpClass::Kernel, 2, 2, weightGradientTypes, {0b11, 0}},
  };
}

}  // namespace lz
