// Ops whose sizes and settings come from tensors. Whatever is known of those is fixed in the graph.
#pragma once

#include <string_view>
#include <vector>

#include "core/op_table.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// One use of an op, put together from operands, attributes and tensors that stand for attributes.
class OpCall {
 public:
  OpCall(Op op, VARPS operands, std::vector<Attribute> attributes = {});

  OpCall& list(std::string_view name, const VARP& integers);
  OpCall& integer(std::string_view name, const VARP& number);
  OpCall& real(std::string_view name, const VARP& number);

  VARPS outputs() const;
  VARP output() const { return outputs()[0]; }

 private:
  OpCall& supply(std::string_view name, const VARP& operand);

  Op op_;
  VARPS operands_;
  std::vector<Attribute> attributes_;
};

/// The declared size along `axis`, which may be `kFree`.
int64_t extentOf(const VARP& x, int64_t axis);
/// The same where it must be fixed. `role` names the size in the error.
int64_t fixedExtentOf(const VARP& x, int64_t axis, std::string_view role);
/// For a node with `outputs` results. Throws before it makes any part unless `sizes` has as many.
VARPS splitBySizes(const VARP& x, int64_t axis, const VARP& sizes, int64_t outputs);

/// An int64 vector.
VARP integers(const Ints& values);
/// The sizes of the axes from `first` up to, not including, `last`, as a vector.
VARP sizesOf(const VARP& x, int64_t first, int64_t last);
/// As a scalar.
VARP sizeOf(const VARP& x, int64_t axis);
/// The only element of `x`, as a scalar.
VARP asScalar(const VARP& x);

/// A number, or an integer scalar or vector, as part of a shape.
struct SizePart {
  // NOLINTBEGIN(google-explicit-constructor)
  SizePart(int64_t size);
  SizePart(const VARP& sizes);
  // NOLINTEND(google-explicit-constructor)
  VARP vector;
};
using SizeParts = std::vector<SizePart>;

VARP joined(const SizeParts& parts);
VARP reshaped(const VARP& x, const SizeParts& shape);
VARP expanded(const VARP& x, const SizeParts& shape);
/// The elements of `axis` from `start` up to `stop`.
VARP sliced(const VARP& x, int64_t axis, const SizePart& start, const SizePart& stop);
/// 0, 1, ..., `count` - 1.
VARP countTo(const VARP& count);
/// The positions of one axis of `x`, followed by `trailing` axes of size 1.
VARP positionsAlong(const VARP& x, int64_t axis, int64_t trailing = 0);
/// `x` followed by `count` axes of size 1.
VARP withTrailingAxes(const VARP& x, int64_t count);

/// `x`, whose use fails with `complaint` unless the bool `condition` holds.
VARP required(const VARP& x, const VARP& condition, const std::string& complaint);
/// `build(axis)` for an axis, of `rank`, that may be known only when the graph runs.
VARP forAxis(const VARP& axis, int rank, const std::function<VARP(int64_t)>& build);

}  // namespace lz
