// Shape rules of the ops that depend on the order along an axis.
#include "core/message.hpp"
#include "core/ops/array_rows.hpp"

namespace lz {
namespace {

Types argMaxRule(const Signature& in) {
  requireWidened(in[0], "the input");
  const int axis = axisOf(in.attributes, in[0]);
  Shape shape = in[0].shape;
  if (shape[axis] == 0) fail<ShapeError>("axis ", axis, " of shape ", shape, " has no element to choose");
  shape[axis] = 1;
  if (!in.attributes.flag("keep_dims")) shape.erase(shape.begin() + axis);
  return {{DType::Int64, shape}};
}

Types argSortRule(const Signature& in) {
  requireWidened(in[0], "the input");
  const int axis = axisOf(in.attributes, in[0]);
  Shape shape = in[0].shape;
  if (in.attributes.has("k")) {
    const int64_t k = in.attributes.integer("k");
    if (k != kUnknown && (k < 0 || (shape[axis] != kFree && k > shape[axis]))) {
      fail<ShapeError>("cannot take ", k, " elements from axis ", axis, " of shape ", shape);
    }
    shape[axis] = k == kUnknown ? kFree : k;
  }
  return {{DType::Int64, shape}};
}

Types cumulativeRule(const Signature& in) {
  requireWidened(in[0], "the input");
  axisOf(in.attributes, in[0]);
  return {in[0]};
}

Types linearScanRule(const Signature& in) {
  requireFloating(in[0], "the factors");
  requireSameDType(in[0], in[1]);
  if (!mayEqual(in[0].shape, in[1].shape)) {
    fail<ShapeError>("the factors have shape ", in[0].shape, " but the terms ", in[1].shape);
  }
  return cumulativeRule(in);
}

}  // namespace

OpRows orderingOps() {
  using enum OpClass;
  return {
      {Op::ArgMax, "argmax", Kernel, 1, 1, argMaxRule},
      {Op::ArgSort, "argsort", Kernel, 1, 1, argSortRule},
      {Op::Cumulative, "cumulative", Kernel, 1, 1, cumulativeRule},
      {Op::LinearScan, "linearScan", Kernel, 2, 2, linearScanRule},
  };
}

}  // namespace lz
