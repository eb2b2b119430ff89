// Shape rules of pooling. The windows slide ("kernel") or adapt to the result's "size".
#include <limits>

#include "core/message.hpp"
#include "core/ops/network.hpp"
#include "core/shape_math.hpp"
#include "core/window.hpp"

namespace lz {
namespace {

Type pooledType(const Type& x, const Attributes& attributes) {
  requireWideFloat(x, "the input");
  const bool adaptive = attributes.has("size");
  const Ints& sizes = attributes.ints(adaptive ? "size" : "kernel");
  if (sizes.empty() || sizes.size() > kMaxWindowAxes || x.shape.size() != sizes.size() + 2) {
    fail<ShapeError>("pooling takes 1, 2 or 3 axes after the batch and the channels, but got ", sizes.size(),
                     " for an input of shape ", x.shape);
  }
  const int64_t pixels = productOf(x.shape, 2, x.rank());
  if (pixels == 0 || pixels > std::numeric_limits<int32_t>::max()) {
    fail<ShapeError>("the pooled axes of shape ", x.shape, " must have between 1 and 2^31 - 1 elements");
  }
  Type result = x;
  size_t i = 2;
  if (adaptive) {
    for (const int64_t size : sizes) {
      if (size != kUnknown && (size < -1 || size > std::numeric_limits<int32_t>::max())) {
        fail<ShapeError>("the size ", listText(sizes), " is not valid");
      }
      if (size != -1) result.shape[i] = size == kUnknown ? kFree : size;
      ++i;
    }
    return result;
  }
  for (WindowAxis axis : windowAxes(attributes, sizes)) {
    if (axis.before >= axis.extent() || axis.after >= axis.extent()) {
      fail<ShapeError>("the padding ", listText(attributes.ints("padding")),
                       " must be smaller than the kernel ", listText(sizes));
    }
    axis.input = x.shape[i];
    result.shape[i++] = axis.windowCount(attributes.flag("ceil_mode"));
  }
  return result;
}

// As wide as the values, so that one vector of each covers the same channels.
Type positionsOf(const Type& values) {
  return {values.dtype == DType::Float32 ? DType::Int32 : DType::Int64, values.shape};
}

Types maxPoolTypes(const Signature& in) {
  const Type values = pooledType(in[0], in.attributes);
  return {values, positionsOf(values)};
}

Types averagePoolTypes(const Signature& in) { return {pooledType(in[0], in.attributes)}; }

// (dy), and for a maximum its positions.
Types poolGradientTypes(const Signature& in) {
  const Type x{in[0].dtype, in.attributes.ints("input_shape")};
  validateShape(x.shape, false);
  requireType(in[0], pooledType(x, in.attributes), "the gradient");
  if (in.size() > 1) requireType(in[1], positionsOf(pooledType(x, in.attributes)), "the positions");
  return {x};
}

}  // namespace

OpRows poolOps() {
  return {
      {Op::MaxPool, "max_pool", OpClass::Kernel, 1, 1, maxPoolTypes, {0b1, 0b11}},
      {Op::MaxPoolGradient, "max_pool_gradient", OpClass::Kernel, 2, 2, poolGradientTypes, {0b11, 0b1}},
      {Op::AveragePool, "average_pool", OpClass::Kernel, 1, 1, averagePoolTypes, {0b1, 0b1}},
      {Op::AveragePoolGradient,
       "average_pool_gradient",
       OpClass::Kernel,
       1,
       1,
       poolGradientTypes,
       {0b1, 0b1}},
  };
}

}  // namespace lz
