// Shape rules of the ops that read and replace elements by index, and of those whose shapes depend on data.
#include "lazulite/ops/indexing.hpp"

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "core/supplied_attributes.hpp"

namespace lz {
namespace {

int64_t sizeAttribute(const Attributes& attributes) {
  const int64_t size = attributes.integer("size");
  if (size < 0 || size > kMaxElements) fail<ShapeError>("an axis cannot have the size ", size);
  return size;
}

Types checkIndexRule(const Signature& in) {
  requireIndices(in[0], "the indices");
  sizeAttribute(in.attributes);
  if (in.attributes.has("ignore")) in.attributes.integer("ignore");
  return {in[0]};
}

Shape takenShape(const Attributes& attributes, const Type& x, const Type& indices) {
  requireIndices(indices, "the indices");
  Shape shape = x.shape;
  const auto place = shape.erase(shape.begin() + axisOf(attributes, x));
  shape.insert(place, indices.shape.begin(), indices.shape.end());
  return shape;
}

Types takeRule(const Signature& in) {
  if (in.attributes.has("frozen")) in.attributes.integer("frozen");
  return {{in[0].dtype, takenShape(in.attributes, in[0], in[1])}};
}

void requireFitsTake(const Attributes& attributes, const Type& x, const Type& indices, const Type& updates) {
  const Shape taken = takenShape(attributes, x, indices);
  if (!mayEqual(taken, updates.shape)) {
    fail<ShapeError>("the updates have shape ", updates.shape, " but the indices select ", taken);
  }
}

Types takeGradientRule(const Signature& in) {
  requireWidened(in[0], "the gradient");
  const int axis = normalizeAxis(in.attributes.integer("axis"), in[0].rank() - in[1].rank() + 1);
  Type table = in[0];
  const auto place = table.shape.begin() + axis;
  table.shape.insert(table.shape.erase(place, place + in[1].rank()), sizeAttribute(in.attributes));
  requireFitsTake(in.attributes, table, in[1], in[0]);
  if (in.attributes.has("frozen")) in.attributes.integer("frozen");
  return {table};
}

Types putRule(const Signature& in) {
  requireSameDType(in[0], in[2]);
  if (in.attributes.flag("accumulate")) requireWidened(in[0], "the input");
  requireFitsTake(in.attributes, in[0], in[1], in[2]);
  return {in[0]};
}

/// `other` has the rank of `indices` and is at least as large, except along `freeAxis`.
void requireCovers(const Type& other, std::string_view role, const Type& indices, int freeAxis) {
  bool covers = other.rank() == indices.rank();
  for (int axis = 0; covers && axis < other.rank(); ++axis) {
    covers = axis == freeAxis || other.shape[axis] == kFree || other.shape[axis] >= indices.shape[axis];
  }
  if (!covers) {
    fail<ShapeError>("the indices (shape ", indices.shape, ") must have the rank of ", role, " (shape ",
                     other.shape, ") and be no larger", freeAxis < 0 ? "" : " along the other axes");
  }
}

Types gatherRule(const Signature& in) {
  requireIndices(in[1], "the indices");
  requireCovers(in[0], "the input", in[1], axisOf(in.attributes, in[0]));
  return {{in[0].dtype, in[1].shape}};
}

Types scatterRule(const Signature& in) {
  gatherRule(in);
  requireSameDType(in[0], in[2]);
  if (in[2].rank() > 0) requireCovers(in[2], "the updates", in[1], -1);
  if (choiceOf(in.attributes, "reduction", ScatterReduction::Min) != ScatterReduction::Replace) {
    requireWidened(in[0], "the input");
  }
  return {in[0]};
}

Types indexRule(const Signature& in) {
  return {
      {in[0].dtype, resolveIndex(in.attributes.ints("entries"), in[0].shape, in.inputs.subspan(1)).result}};
}

Types indexPutRule(const Signature& in) {
  requireSameDType(in[0], in[1]);
  const Shape target = resolveIndex(in.attributes.ints("entries"), in[0].shape, in.inputs.subspan(2)).result;
  const Shape& values = in[1].shape;
  for (size_t back = 1; back <= values.size(); ++back) {
    const int64_t size = values[values.size() - back];
    if (size != 1 && !mayEqual(size, back <= target.size() ? target[target.size() - back] : 1)) {
      fail<ShapeError>("values of shape ", values, " do not broadcast to the indexed shape ", target);
    }
  }
  return {in[0]};
}

Types nonZeroRule(const Signature& in) { return {{DType::Int64, {kFree, in[0].rank()}}}; }

Types uniqueRule(const Signature& in) {
  const Type distinct{DType::Int64, {kFree}};
  return {distinct, {DType::Int64, {in[0].shape[axisOf(in.attributes, in[0])]}}, distinct};
}

/// With [images, N, 4] and [images, classes, N] it suppresses within each class of each image, among the
/// scores above "floor" if there is one, and gives rows of (image, class, box).
Types nonMaxSuppressionRule(const Signature& in) {
  requireFloating(in[0], "the boxes");
  requireFloating(in[1], "the scores");
  const bool isGrouped = in[1].rank() == 3;
  if (isGrouped && !mayEqual(in[0].shape, {in[1].shape[0], in[1].shape[2], 4})) {
    fail<ShapeError>("boxes and scores must be [images, N, 4] and [images, classes, N], not ", in[0].shape,
                     " and ", in[1].shape);
  }
  if (!isGrouped && (in[1].rank() != 1 || !mayEqual(in[0].shape, {in[1].shape[0], 4}))) {
    fail<ShapeError>("boxes and scores must be [N, 4] and [N], not ", in[0].shape, " and ", in[1].shape);
  }
  if (!isUnknown(in.attributes, "threshold")) in.attributes.real("threshold");
  if (in.attributes.integer("limit") < 0 && !isUnknown(in.attributes, "limit"))
    fail("the limit cannot be negative");
  if (in.attributes.has("floor") && !isUnknown(in.attributes, "floor")) in.attributes.real("floor");
  return {{DType::Int64, isGrouped ? Shape{kFree, 3} : Shape{kFree}}};
}

}  // namespace

OpRows indexingOps() {
  using enum OpClass;
  return {
      {Op::CheckIndex, "checkIndex", Kernel, 1, 1, checkIndexRule},
      {Op::Take, "take", Kernel, 2, 2, takeRule},
      {Op::TakeGradient, "takeGradient", Kernel, 2, 2, takeGradientRule},
      {Op::Put, "put", Kernel, 3, 3, putRule},
      {Op::Gather, "gather", Kernel, 2, 2, gatherRule},
      {Op::Scatter, "scatter", Kernel, 3, 3, scatterRule},
      {Op::Index, "index", Composite, 1, kAnyCount, indexRule},
      {Op::IndexPut, "indexPut", Composite, 2, kAnyCount, indexPutRule},
      {Op::NonZero, "nonzero", Staged, 1, 1, nonZeroRule},
      {Op::Unique, "unique", Staged, 1, 1, uniqueRule},
      {Op::NonMaxSuppression, "nms", Staged, 2, 2, nonMaxSuppressionRule},
  };
}

}  // namespace lz
