// Python's rules for slices and NumPy's for indices.
#include "core/ops/slicing.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

constexpr size_t kNumbersPerEntry = 4;

class IndexResolver {
 public:
  IndexResolver(const Ints& entries, const Shape& shape, std::span<const Type* const> operands)
      : entries_(entries), shape_(shape), operands_(operands) {}

  ResolvedIndex resolve() && {
    const int unnamedAxes = countUnnamedAxes();
    for (size_t at = 0; at < entries_.size(); at += kNumbersPerEntry) {
      const auto kind = static_cast<EntryKind>(entries_[at]);
      if (kind == EntryKind::Integer || kind >= EntryKind::Indices) noteLookup(at);
      switch (kind) {
        case EntryKind::Integer:
          addInteger(entries_[at + 1]);
          break;
        case EntryKind::Slice:
          index_.view.push_back(addSlice(entries_[at + 1], entries_[at + 2], entries_[at + 3]));
          break;
        case EntryKind::NewAxis:
          index_.view.push_back(1);
          break;
        case EntryKind::Ellipsis:
          for (int kept = 0; kept < unnamedAxes; ++kept) index_.view.push_back(shape_[axis_++]);
          break;
        case EntryKind::Indices:
          addLookup(shape_[axis_++]);
          break;
        case EntryKind::Mask:
          addMask();
          break;
      }
    }
    index_.view.insert(index_.view.end(), shape_.begin() + axis_, shape_.end());

    Shape& result = index_.result = index_.view;
    for (size_t left = index_.lookupAxes.size(); left > 0; --left) {
      result.erase(result.begin() + index_.lookupAxes[left - 1]);
    }
    result.insert(result.begin() + index_.lookupPosition, index_.lookupShape.begin(),
                  index_.lookupShape.end());
    return std::move(index_);
  }

 private:
  /// Also checks that the entries and the operands go together.
  int countUnnamedAxes() const {
    if (entries_.size() % kNumbersPerEntry != 0) fail("the list of entries is cut short");
    int64_t named = 0;
    int ellipses = 0;
    size_t operand = 0;
    for (size_t at = 0; at < entries_.size(); at += kNumbersPerEntry) {
      if (entries_[at] < 0 || entries_[at] > static_cast<int64_t>(EntryKind::Mask)) {
        fail("there is no kind of entry number ", entries_[at]);
      }
      const auto kind = static_cast<EntryKind>(entries_[at]);
      if (kind >= EntryKind::Indices) operand += kind == EntryKind::Mask ? 2 : 1;
      if (operand > operands_.size()) fail("an entry lacks its operand");
      if (kind == EntryKind::Ellipsis) {
        ++ellipses;
      } else if (kind != EntryKind::NewAxis) {
        named += kind == EntryKind::Mask ? operands_[operand - 2]->rank() : 1;
      }
    }
    if (operand != operands_.size()) fail("an operand belongs to no entry");
    if (ellipses > 1) fail<IndexError>("an index can have only one ellipsis");
    const auto rank = static_cast<int64_t>(shape_.size());
    if (named > rank) fail<IndexError>("the index names ", named, " axes, but the shape is ", shape_);
    return static_cast<int>(rank - named);
  }

  /// Lookups that stand side by side stay in their place; otherwise they move to the front.
  void noteLookup(size_t at) {
    if (!afterLookup_) index_.lookupPosition = static_cast<int>(index_.view.size());
    if (afterLookup_ && *afterLookup_ != at) index_.lookupPosition = 0;
    afterLookup_ = at + kNumbersPerEntry;
  }

  int64_t addSlice(int64_t start, int64_t stop, int64_t step) {
    if (start != 0 || stop != kPastLast || step != 1) {
      index_.starts.push_back(start);
      index_.stops.push_back(stop);
      index_.steps.push_back(step);
      index_.axes.push_back(axis_);
    }
    return resolveSlice(start, stop, step, shape_[axis_++]).count;
  }

  void addInteger(int64_t position) {
    if (position == kUnknown) {
      ++axis_;
      return;
    }
    const int64_t size = shape_[axis_] == kFree ? kMaxElements : shape_[axis_];
    if (position < -size || position >= size) {
      fail<IndexError>("index ", position, " is out of range for axis ", axis_, " of shape ", shape_);
    }
    addSlice(position, position == -1 ? kPastLast : position + 1, 1);
  }

  void addLookup(int64_t size) {
    const Type& indices = *operands_[operand_];
    requireIndices(indices, "the indices");
    index_.lookupShape = broadcastShapes(index_.lookupShape, indices.shape);
    index_.lookupAxes.push_back(static_cast<int64_t>(index_.view.size()));
    index_.lookupOperands.push_back(operand_++);
    index_.view.push_back(size);
  }

  void addMask() {
    const Type& mask = *operands_[operand_++];
    const Shape covered(shape_.begin() + axis_, shape_.begin() + axis_ + mask.rank());
    if (!mayEqual(mask.shape, covered)) {
      fail<IndexError>("a mask of shape ", mask.shape, " does not fit shape ", shape_, " from axis ", axis_);
    }
    axis_ += mask.rank();
    addLookup(elementCount(covered));
  }

  const Ints& entries_;
  const Shape& shape_;
  std::span<const Type* const> operands_;
  ResolvedIndex index_;
  int axis_ = 0;
  int operand_ = 0;
  std::optional<size_t> afterLookup_;
};

}  // namespace

Progression resolveSlice(int64_t start, int64_t stop, int64_t step, int64_t size) {
  if (step == 0) fail<ShapeError>("the step of a slice cannot be 0");
  if (size == kFree || start == kUnknown || stop == kUnknown || step == kUnknown) return {.count = kFree};
  // A step past the size selects the same as any larger one, and cannot overflow a stride.
  step = std::clamp(step, -size - 1, size + 1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](int64_t at) { return std::clamp(at < 0 ? at + size : at, lowest, lowest + size); };
  const int64_t distance = step > 0 ? bound(stop) - bound(start) : bound(start) - bound(stop);
  return {bound(start), step, ceilDivide(std::max<int64_t>(distance, 0), std::abs(step))};
}

std::vector<Progression> resolveSlices(const Attributes& attributes, const Shape& shape) {
  const Ints axes = normalizeAxes(attributes.ints("axes"), static_cast<int>(shape.size()));
  const Ints& starts = attributes.ints("starts");
  const Ints& stops = attributes.ints("stops");
  const Ints& steps = attributes.ints("steps");
  if (starts.size() != axes.size() || stops.size() != axes.size() || steps.size() != axes.size()) {
    fail<ShapeError>("there are ", starts.size(), " starts, ", stops.size(), " stops and ", steps.size(),
                     " steps for ", axes.size(), " axes");
  }
  std::vector<Progression> selected;
  selected.reserve(shape.size());
  for (const int64_t size : shape) selected.push_back({.count = size});
  for (size_t i = 0; i < axes.size(); ++i) {
    selected[axes[i]] = resolveSlice(starts[i], stops[i], steps[i], shape[axes[i]]);
  }
  return selected;
}

ResolvedIndex resolveIndex(const Ints& entries, const Shape& shape, std::span<const Type* const> operands) {
  return IndexResolver(entries, shape, operands).resolve();
}

}  // namespace lz
