// Turns tensors into attributes where they are known, and into operands that supply them where not.
#include "formats/import/sized_ops.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "core/supplied_attributes.hpp"
#include "express/apply.hpp"
#include "formats/import/known_values.hpp"
#include "lazulite/control_flow.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

Ints numbersOf(const std::vector<KnownInteger>& elements) {
  Ints values;
  for (const KnownInteger& element : elements) values.push_back(element.value.value_or(kUnknown));
  return values;
}

int64_t countOf(const Ints& values, int64_t value) { return std::count(values.begin(), values.end(), value); }

/// What the -1 of `shape` stands for, if every unknown size beside it is one of `x` itself; otherwise -1.
int64_t sizeLeftOver(const VARP& x, const std::vector<KnownInteger>& shape) {
  Shape rest = declaredType(x).shape;
  Shape given;
  for (const KnownInteger& size : shape) {
    if (size.value) {
      if (*size.value != -1) given.push_back(*size.value);
    } else if (size.isSizeOf(x, size.axis) && rest[size.axis] == kFree) {
      rest[size.axis] = 1;
    } else {
      return -1;
    }
  }
  validateShape(given, false);
  return isFixed(rest) && elementCount(given) > 0 ? elementCount(rest) / elementCount(given) : -1;
}

}  // namespace

OpCall::OpCall(Op op, VARPS operands, std::vector<Attribute> attributes)
    : op_(op), operands_(std::move(operands)), attributes_(std::move(attributes)) {}

OpCall& OpCall::supply(std::string_view name, const VARP& operand) {
  attributes_.emplace_back(name, FromOperand{static_cast<int>(operands_.size())});
  operands_.push_back(operand);
  return *this;
}

OpCall& OpCall::list(std::string_view name, const VARP& integers) {
  const Ints values = numbersOf(knownElements(integers));
  const int64_t unknown = countOf(values, kUnknown);
  if (unknown == 0) {
    attributes_.emplace_back(name, values);
    return *this;
  }
  if (unknown < std::ssize(values)) attributes_.emplace_back(knownPartOf(name), values);
  return supply(name, SizePart(integers).vector);
}

OpCall& OpCall::integer(std::string_view name, const VARP& number) {
  const VARP value = cast(asScalar(number), DType::Int64);
  const std::optional<Ints> known = knownIntegers(value);
  if (!known) return supply(name, value);
  attributes_.emplace_back(name, known->front());
  return *this;
}

OpCall& OpCall::real(std::string_view name, const VARP& number) {
  const VARP value = cast(asScalar(number), DType::Float64);
  const std::optional<double> known = knownNumber(value);
  if (!known) return supply(name, value);
  attributes_.emplace_back(name, *known);
  return *this;
}

VARPS OpCall::outputs() const { return applyAll(op_, operands_, Attributes(attributes_)); }

VARPS splitBySizes(const VARP& x, int64_t axis, const VARP& sizes, int64_t outputs) {
  const Type given = declaredType(sizes);
  if (given.count() != outputs) fail<ShapeError>("it has ", outputs, " outputs, but their sizes are ", given);
  return OpCall(Op::Split, {x}, {{"axis", axis}}).list("sizes", sizes).outputs();
}

int64_t extentOf(const VARP& x, int64_t axis) { return declaredType(x).shape[normalizeAxis(axis, x.rank())]; }

int64_t fixedExtentOf(const VARP& x, int64_t axis, std::string_view role) {
  const int64_t size = extentOf(x, axis);
  if (size == kFree) fail(role, " must be fixed, but is free in ", declaredType(x));
  return size;
}

VARP integers(const Ints& values) { return literal(Tensor::from(values, {std::ssize(values)})); }

VARP sizesOf(const VARP& x, int64_t first, int64_t last) {
  return folded(first == 0 && last >= x.rank() ? shapeOf(x) : slice(shapeOf(x), 0, first, last));
}

VARP sizeOf(const VARP& x, int64_t axis) {
  const int64_t size = extentOf(x, axis);
  return size == kFree ? take(shapeOf(x), scalar(axis)) : scalar(size);
}

VARP asScalar(const VARP& x) { return x.rank() == 0 ? x : reshape(x, {}); }

SizePart::SizePart(int64_t size) : vector(integers({size})) {}

SizePart::SizePart(const VARP& sizes)
    : vector(cast(sizes.rank() == 1 ? sizes : flatten(sizes), DType::Int64)) {}

VARP joined(const SizeParts& parts) {
  VARPS vectors;
  for (const SizePart& part : parts) vectors.push_back(part.vector);
  return vectors.size() == 1 ? vectors[0] : concat(vectors);
}

VARP reshaped(const VARP& x, const SizeParts& shape) {
  const VARP sizes = joined(shape);
  const std::vector<KnownInteger> elements = knownElements(sizes);
  Ints values = numbersOf(elements);
  if (countOf(values, kUnknown) == 0) return reshape(x, values);
  if (countOf(values, -1) == 1)
    std::replace(values.begin(), values.end(), int64_t{-1}, sizeLeftOver(x, elements));
  // A single unknown size follows from the number of elements.
  if (countOf(values, kUnknown) == 1 && countOf(values, -1) == 0 && countOf(values, 0) == 0) {
    std::replace(values.begin(), values.end(), kUnknown, int64_t{-1});
    return reshape(x, values);
  }
  return apply(Op::Reshape, {x, sizes}, {{"shape", FromOperand{1}}, {knownPartOf("shape"), values}});
}

VARP expanded(const VARP& x, const SizeParts& shape) {
  return OpCall(Op::Expand, {x}).list("shape", joined(shape)).output();
}

VARP sliced(const VARP& x, int64_t axis, const SizePart& start, const SizePart& stop) {
  return OpCall(Op::Slice, {x}, {{"axes", Ints{axis}}, {"steps", Ints{1}}})
      .list("starts", start.vector)
      .list("stops", stop.vector)
      .output();
}

VARP countTo(const VARP& count) { return OpCall(Op::Iota, {}).integer("count", count).output(); }

VARP positionsAlong(const VARP& x, int64_t axis, int64_t trailing) {
  return withTrailingAxes(countTo(sizeOf(x, axis)), trailing);
}

VARP withTrailingAxes(const VARP& x, int64_t count) {
  Ints axes;
  for (int64_t i = 0; i < count; ++i) axes.push_back(x.rank() + i);
  return axes.empty() ? x : unsqueeze(x, axes);
}

VARP required(const VARP& x, const VARP& condition, const std::string& complaint) {
  if (knownNumber(condition) == 1) return x;
  return OpCall(Op::Require, {x}, {{"complaint", complaint}}).integer("holds", condition).output();
}

VARP forAxis(const VARP& axis, int rank, const std::function<VARP(int64_t)>& build) {
  if (const std::optional<Ints> known = knownIntegers(asScalar(axis))) {
    return build(normalizeAxis(known->front(), rank));
  }
  const VARP given = cast(asScalar(axis), DType::Int64);
  const VARP position =
      required(where(given < 0, given + rank, given), logicalAnd(given >= -rank, given < rank),
               message("the axis must lie between ", -rank, " and ", rank - 1));
  const std::function<VARP(int64_t)> from = [&](int64_t first) {
    if (first + 1 >= rank) return build(first);
    return cond(
        equal(position, first), [&] { return VARPS{build(first)}; },
        [&] { return VARPS{from(first + 1)}; })[0];
  };
  return rank > 1 ? from(0) : required(build(0), equal(position, 0), "there is only one axis");
}

}  // namespace lz
