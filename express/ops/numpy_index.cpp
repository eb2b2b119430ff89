// NumPy's indexing, for reading and for writing, as a slice followed by one lookup.
#include <algorithm>

#include "core/ops/array_rows.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "express/ops/array_rules.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

/// The attribute "entries". The variables among the entries are appended to `operands`.
Ints encode(const std::vector<IndexEntry>& entries, VARPS& operands) {
  Ints numbers;
  numbers.reserve(4 * entries.size());
  const auto append = [&numbers](EntryKind kind, int64_t first = 0, int64_t second = 0, int64_t third = 0) {
    numbers.insert(numbers.end(), {static_cast<int64_t>(kind), first, second, third});
  };
  for (const IndexEntry& entry : entries) {
    if (const auto* position = std::get_if<int64_t>(&entry)) {
      append(EntryKind::Integer, *position);
    } else if (const auto* range = std::get_if<Slice>(&entry)) {
      const bool descends = range->step < 0;
      append(EntryKind::Slice, range->start.value_or(descends ? -1 : 0),
             range->stop.value_or(descends ? kBeforeFirst : kPastLast), range->step);
    } else if (const auto* variable = std::get_if<VARP>(&entry)) {
      const bool isMask = variable->dtype() == DType::Bool;
      append(isMask ? EntryKind::Mask : EntryKind::Indices);
      operands.push_back(asIndices(*variable));
      if (isMask) operands.push_back(flatten(nonzero(flatten(*variable))));
    } else {
      append(std::holds_alternative<NewAxis>(entry) ? EntryKind::NewAxis : EntryKind::Ellipsis);
    }
  }
  return numbers;
}

/// An index on one variable, with the axes that it looks up joined into one.
class Selection {
 public:
  Selection(const VARP& x, const Attributes& attributes, std::span<const VARP> operands) : x_(x) {
    std::vector<const Type*> types;
    for (const VARP& operand : operands) types.push_back(&declaredType(operand));
    index_ = resolveIndex(attributes.ints("entries"), x.shape(), types);
    sliced_ = index_.axes.empty() ? x : apply(Op::Slice, {x}, sliceAttributes());
    if (index_.lookupAxes.empty()) return;

    const Ints& axes = index_.lookupAxes;
    order_ = allAxes(static_cast<int>(index_.view.size()));
    std::erase_if(order_,
                  [&](int64_t axis) { return std::find(axes.begin(), axes.end(), axis) != axes.end(); });
    order_.insert(order_.begin() + index_.lookupPosition, axes.begin(), axes.end());
    table_ = flatten(permute(reshape(sliced_, index_.view), order_), index_.lookupPosition,
                     index_.lookupPosition + std::ssize(axes) - 1);
    for (size_t i = 0; i < axes.size(); ++i) {
      const int64_t size = index_.view[axes[i]];
      VARP indices = operands[index_.lookupOperands[i]];
      // The lookup itself can only check the joined index.
      if (axes.size() > 1) indices = apply(Op::CheckIndex, {indices}, {{"size", size}, {"wrap", true}});
      rows_ = i == 0 ? indices : rows_ * size + indices;
    }
  }

  VARP read() const {
    return rows_ ? take(table_, rows_, index_.lookupPosition) : reshape(sliced_, index_.result);
  }

  VARP write(const VARP& given, bool accumulate) const {
    Shape shape = given.shape();
    if (shape.size() > index_.result.size())
      shape.erase(shape.begin(), shape.end() - std::ssize(index_.result));
    VARP values = expand(reshape(given, shape), index_.result);
    if (rows_) {
      const int axis = index_.lookupPosition;
      const VARP table =
          accumulate ? indexAdd(table_, axis, rows_, values)
                     : apply(Op::Put, {table_, rows_, values}, {{"axis", axis}, {"accumulate", false}});
      values = permute(reshape(table, permuted(index_.view, order_)), inversePermutation(order_));
    } else if (accumulate) {
      values = read() + values;
    }
    values = reshape(values, sliced_.shape());
    return index_.axes.empty() ? values : apply(Op::PutSlice, {x_, values}, sliceAttributes());
  }

 private:
  Attributes sliceAttributes() const {
    return {
        {"starts", index_.starts}, {"stops", index_.stops}, {"axes", index_.axes}, {"steps", index_.steps}};
  }

  VARP x_;
  ResolvedIndex index_;
  VARP sliced_;
  Ints order_;
  VARP table_;
  VARP rows_;
};

VARPS decomposeIndex(const VARPS& inputs, const Attributes& attributes) {
  return {Selection(inputs[0], attributes, std::span(inputs).subspan(1)).read()};
}

VARPS decomposeIndexPut(const VARPS& inputs, const Attributes& attributes) {
  return {Selection(inputs[0], attributes, std::span(inputs).subspan(2))
              .write(inputs[1], attributes.flag("accumulate"))};
}

}  // namespace

VARP index(const VARP& x, const std::vector<IndexEntry>& entries) {
  VARPS operands{x};
  const Attributes attributes{{"entries", encode(entries, operands)}};
  return apply(Op::Index, operands, attributes);
}

VARP indexPut(const VARP& x, const std::vector<IndexEntry>& entries, const Operand& values, bool accumulate) {
  const VARP updates = variableOf(values, x.dtype());
  // One value under a whole mask needs no positions, so the mask stays lazy.
  const VARP* mask = entries.size() == 1 ? std::get_if<VARP>(entries.data()) : nullptr;
  if (mask != nullptr && mask->dtype() == DType::Bool && rankOf(updates) == 0 &&
      declaredType(*mask).shape == declaredType(x).shape) {
    return where(*mask, accumulate ? x + updates : updates, x);
  }
  VARPS operands{x, updates};
  const Attributes attributes{{"entries", encode(entries, operands)}, {"accumulate", accumulate}};
  return apply(Op::IndexPut, operands, attributes);
}

VARP select(const VARP& x, int64_t axis, int64_t index) {
  std::vector<IndexEntry> entries(axisFor("select", x, axis), Slice{});
  entries.emplace_back(index);
  return lz::index(x, entries);
}

RuleRows numpyIndexRules() {
  return {{Op::Index, nullptr, decomposeIndex}, {Op::IndexPut, nullptr, decomposeIndexPut}};
}

}  // namespace lz
