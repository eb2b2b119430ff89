// Ops that change a shape and keep or repeat the elements.
#include <algorithm>

#include "core/message.hpp"
#include "core/ops/families.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

bool hasUnknown(const Ints& values) { return std::count(values.begin(), values.end(), kUnknown) > 0; }

Types shapeOfTypes(const Signature& in) { return {{DType::Int64, {in[0].rank()}}}; }

Types reshapeTypes(const Signature& in) {
  const Ints& wanted = in.attributes.ints("shape");
  Shape shape = wanted;
  const auto inferred = std::count(shape.begin(), shape.end(), -1);
  if (inferred > 1) fail<ShapeError>("only one dimension of ", listText(wanted), " may be -1");
  std::replace(shape.begin(), shape.end(), kUnknown, kFree);
  validateShape(shape, true);
  if (hasUnknown(wanted) || !isFixed(in[0].shape)) return {{in[0].dtype, shape}};

  const int64_t count = in[0].count();
  const auto rest = std::find(shape.begin(), shape.end(), -1);
  if (rest != shape.end()) {
    *rest = 1;
    const int64_t others = elementCount(shape);
    if (others == 0) fail<ShapeError>("the -1 in ", listText(wanted), " could be any size beside a 0");
    *rest = count / others;
  }
  if (elementCount(shape) != count) {
    fail<ShapeError>("the ", count, " elements of the shape ", in[0].shape, " do not fill ",
                     listText(wanted));
  }
  return {{in[0].dtype, shape}};
}

Types flattenTypes(const Signature& in) {
  Shape shape = in[0].rank() == 0 ? Shape{1} : in[0].shape;
  const int rank = static_cast<int>(shape.size());
  const int first = normalizeAxis(in.attributes.integer("first"), rank);
  const int last = normalizeAxis(in.attributes.integer("last"), rank);
  if (first > last) fail<ShapeError>("the first axis, ", first, ", comes after the last, ", last);
  shape[first] = productOf(shape, first, last + 1);
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return {{in[0].dtype, shape}};
}

Types squeezeTypes(const Signature& in) {
  const Ints& given = in.attributes.ints("axes");
  const auto rank = in[0].rank() - static_cast<int64_t>(given.size());
  if (hasUnknown(given) && rank > 0) return {{in[0].dtype, Shape(rank, kFree)}};
  const Ints axes =
      rank == 0 && hasUnknown(given) ? allAxes(in[0].rank()) : normalizeAxes(given, in[0].rank());
  Shape shape;
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) {
      shape.push_back(in[0].shape[axis]);
    } else if (!mayEqual(in[0].shape[axis], 1)) {
      fail<ShapeError>("axis ", axis, " of the shape ", in[0].shape, " does not have size 1");
    }
  }
  return {{in[0].dtype, shape}};
}

Types unsqueezeTypes(const Signature& in) {
  const Ints& given = in.attributes.ints("axes");
  const Shape unknown(in[0].shape.size() + given.size(), kFree);
  validateShape(unknown, true);
  if (hasUnknown(given)) return {{in[0].dtype, unknown}};
  Ints axes = normalizeAxes(given, static_cast<int>(unknown.size()));
  std::sort(axes.begin(), axes.end());
  Shape shape = in[0].shape;
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return {{in[0].dtype, shape}};
}

Types transposeTypes(const Signature& in) {
  const Ints& order = in.attributes.ints("order");
  if (order.size() != in[0].shape.size() || order != normalizeAxes(order, in[0].rank())) {
    fail<ShapeError>("the order ", listText(order), " must name each axis of ", in[0].shape, " once");
  }
  return {{in[0].dtype, permuted(in[0].shape, order)}};
}

Types expandTypes(const Signature& in) {
  Shape shape = in.attributes.ints("shape");
  for (int64_t& size : shape) size = size == -1 ? 1 : size == kUnknown ? kFree : size;
  validateShape(shape, true);
  return {{in[0].dtype, broadcastShapes(in[0].shape, shape)}};
}

Types iotaTypes(const Signature& in) {
  const int64_t count = in.attributes.integer("count");
  return {{DType::Int64, {count == kUnknown ? kFree : std::max<int64_t>(count, 0)}}};
}

/// Passes its input on, unless "holds", which an operand supplies, is 0.
Types requireTypes(const Signature& in) {
  const std::string& complaint = in.attributes.text("complaint");
  if (in.attributes.integer("holds") == 0) fail<ShapeError>(complaint);
  return {in[0]};
}

Types bitCastTypes(const Signature& in) {
  const DType dtype = in.attributes.dtype("dtype");
  if (byteSize(dtype) != byteSize(in[0].dtype) || (dtype == DType::Bool && in[0].dtype != dtype)) {
    fail<TypeError>("the bits of ", in[0].dtype, " cannot be read as ", dtype);
  }
  return {{dtype, in[0].shape}};
}

}  // namespace

OpRows reshapeOps() {
  using enum OpClass;
  return {
      {Op::ShapeOf, "shapeOf", Staged, 1, 1, shapeOfTypes},
      {Op::Reshape, "reshape", View, 1, 1, reshapeTypes},
      {Op::Flatten, "flatten", View, 1, 1, flattenTypes},
      {Op::Squeeze, "squeeze", View, 1, 1, squeezeTypes},
      {Op::Unsqueeze, "unsqueeze", View, 1, 1, unsqueezeTypes},
      {Op::Transpose, "permute", Kernel, 1, 1, transposeTypes},
      {Op::Expand, "expand", Elementwise, 1, 1, expandTypes},
      {Op::Iota, "arange", Kernel, 0, 0, iotaTypes},
      {Op::Require, "require", Composite, 1, 1, requireTypes},
      {Op::BitCast, "bitCast", Kernel, 1, 1, bitCastTypes},
  };
}

}  // namespace lz
