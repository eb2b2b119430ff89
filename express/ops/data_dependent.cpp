// Ops whose shapes depend on their data. Each reads its operands and gives indices.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/ops/array_rules.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

VARP vectorOf(const Ints& values) {
  return literal(Tensor::copyOf({DType::Int64, {std::ssize(values)}}, values.data()));
}

VARPS decomposeNonZero(const VARPS& inputs, const Attributes& /*attributes*/) {
  const Tensor mask = cast(inputs[0], DType::Bool).read();
  const std::span<const uint8_t> flags(static_cast<const uint8_t*>(mask.data()), mask.count());
  const Shape& shape = mask.shape();
  const int64_t rank = std::ssize(shape);
  // A bool from a file may hold any byte.
  const int64_t count = std::ssize(flags) - std::ranges::count(flags, 0);
  Tensor coordinates(DType::Int64, {count, rank});
  if (rank == 0) return {literal(coordinates)};

  // Every element writes a row and only a true one keeps it, because a branch on random flags is slower.
  int64_t* row = coordinates.mutableValues<int64_t>().data();
  const int64_t* const end = row + count * rank;
  const int64_t columns = shape.back();
  Ints outer(rank - 1, 0);
  for (const uint8_t* line = flags.data(); row != end; line += columns) {
    int64_t* const lineStart = row;
    for (int64_t column = 0; column < columns && row != end; ++column) {
      row[rank - 1] = column;
      row += static_cast<int64_t>(line[column] != 0) * rank;
    }
    for (int64_t axis = 0; axis < rank - 1; ++axis) {
      const int64_t position = outer[axis];
      for (int64_t* kept = lineStart; kept != row; kept += rank) kept[axis] = position;
    }
    for (int64_t axis = rank - 2; axis >= 0 && ++outer[axis] == shape[axis]; --axis) outer[axis] = 0;
  }
  return {literal(coordinates)};
}

/// Equal items, found by sorting.
struct Groups {
  /// For each group its first item and its size, and for each item its group.
  Ints firsts;
  Ints counts;
  Ints groupOf;
};

/// `order` is a stable sort of the items; `differs(i)` compares its entry `i` with the one before.
template <typename Differs>
Groups groupsOf(std::span<const int64_t> order, const Differs& differs) {
  Groups groups{.groupOf = Ints(order.size())};
  for (size_t i = 0; i < order.size(); ++i) {
    if (i == 0 || differs(i)) {
      groups.firsts.push_back(order[i]);
      groups.counts.push_back(0);
    }
    ++groups.counts.back();
    groups.groupOf[order[i]] = std::ssize(groups.firsts) - 1;
  }
  return groups;
}

Groups groupElements(const VARP& vector) {
  const auto [sorted, order] = sort(vector);
  const std::vector<Tensor> results = read({order, notEqual(sorted, roll(sorted, {1}, {0}))});
  return groupsOf(results[0].values<int64_t>(),
                  [differs = results[1].values<bool>()](size_t i) { return differs[i]; });
}

/// Rows compare as the ranks of their elements do, whatever the dtype.
Groups groupRows(const VARP& x) {
  Groups elements = groupElements(flatten(x));
  if (x.rank() == 1) return elements;
  const int64_t width = productOf(x.shape(), 1, x.rank());
  const auto isBefore = [ranks = elements.groupOf.data(), width](int64_t a, int64_t b) {
    return std::lexicographical_compare(ranks + a * width, ranks + (a + 1) * width, ranks + b * width,
                                        ranks + (b + 1) * width);
  };
  // Rows without elements may be countless.
  Tensor positions(DType::Int64, {x.size(0)});
  const std::span order = positions.mutableValues<int64_t>();
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), isBefore);
  return groupsOf(order, [&](size_t i) { return isBefore(order[i - 1], order[i]); });
}

VARPS decomposeUnique(const VARPS& inputs, const Attributes& attributes) {
  const Groups groups = groupRows(moveAxis(stopGradient(inputs[0]), attributes.integer("axis"), 0));
  const VARP firsts = vectorOf(groups.firsts);
  const VARP inverse = vectorOf(groups.groupOf);
  const VARP counts = vectorOf(groups.counts);
  if (attributes.flag("sorted")) return {firsts, inverse, counts};
  const VARP order = argsort(firsts);
  return {take(firsts, order), take(argsort(order), inverse), take(counts, order)};
}

template <typename T>
struct Rectangle {
  explicit Rectangle(const T* corners)
      : left(std::min(corners[0], corners[2])),
        top(std::min(corners[1], corners[3])),
        right(std::max(corners[0], corners[2])),
        bottom(std::max(corners[1], corners[3])),
        area((right - left) * (bottom - top)) {}

  T intersectionOverUnion(const Rectangle& other) const {
    const T width = std::min(right, other.right) - std::max(left, other.left);
    const T height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const T shared = std::max<T>(width, 0) * std::max<T>(height, 0);
    return shared / (area + other.area - shared);
  }

  T left, top, right, bottom, area;
};

template <typename T>
Ints survivorsOf(const T* corners, std::span<const int64_t> order, const Attributes& attributes) {
  const double threshold = attributes.real("threshold");
  const int64_t limit = attributes.integer("limit");
  std::vector<Rectangle<T>> kept;
  Ints survivors;
  for (const int64_t candidate : order) {
    if (std::ssize(survivors) == limit) break;
    const Rectangle<T> box(corners + 4 * candidate);
    const auto overlaps = [&](const Rectangle<T>& better) {
      return better.intersectionOverUnion(box) > threshold;
    };
    if (std::any_of(kept.begin(), kept.end(), overlaps)) continue;
    kept.push_back(box);
    survivors.push_back(candidate);
  }
  return survivors;
}

/// All classes in one stage: a detector has about a hundred, and most have no score above the floor.
template <typename T>
VARP groupedSurvivors(const Tensor& boxes, const Tensor& scores, const Attributes& attributes) {
  const bool hasFloor = attributes.has("floor");
  const double floor = hasFloor ? attributes.real("floor") : 0;
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  Ints rows;
  Ints order;
  for (int64_t group = 0; group * count < scores.count(); ++group) {
    const T* ranking = scores.values<T>().data() + group * count;
    order.clear();
    for (int64_t box = 0; box < count; ++box) {
      if (!hasFloor || ranking[box] > floor) order.push_back(box);
    }
    // NaN comes first, as in a descending sort.
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return !(ranking[a] <= ranking[b]) && !std::isnan(ranking[b]);
    });
    for (const int64_t box :
         survivorsOf(boxes.values<T>().data() + group / classes * count * 4, order, attributes)) {
      for (const int64_t index : {group / classes, group % classes, box}) rows.push_back(index);
    }
  }
  return literal(Tensor::from(rows, {std::ssize(rows) / 3, 3}));
}

VARPS decomposeNonMaxSuppression(const VARPS& inputs, const Attributes& attributes) {
  const bool isGrouped = inputs[1].rank() == 3;
  const std::vector<Tensor> results =
      read({widen(inputs[0]), isGrouped ? widen(inputs[1]) : argsort(inputs[1], 0, true)});
  const Tensor& boxes = results[0];
  const bool isSingle = boxes.dtype() == DType::Float32;
  if (isGrouped)
    return {(isSingle ? groupedSurvivors<float>
                      : groupedSurvivors<double>)(boxes, results[1].to(boxes.dtype()), attributes)};
  const std::span<const int64_t> order = results[1].values<int64_t>();
  return {vectorOf(isSingle ? survivorsOf(boxes.values<float>().data(), order, attributes)
                            : survivorsOf(boxes.values<double>().data(), order, attributes))};
}

}  // namespace

VARP nonzero(const VARP& x) { return apply(Op::NonZero, {x}); }

VARP maskedSelect(const VARP& x, const VARP& mask) {
  if (mask.dtype() != DType::Bool)
    fail<TypeError>("maskedSelect: the mask must be bool, not ", declaredType(mask));
  if (declaredType(x).shape == declaredType(mask).shape) return index(x, {mask});
  return index(expandTo(x, shapeOf(mask)), {expandTo(mask, shapeOf(x))});
}

UniqueResult unique(const VARP& x, std::optional<int64_t> axis, bool sorted) {
  const VARP items = axis ? x : flatten(x);
  const VARPS found = applyAll(Op::Unique, {items}, {{"axis", axis.value_or(0)}, {"sorted", sorted}});
  return {take(items, found[0], axis.value_or(0)), found[0], found[1], found[2]};
}

VARP nms(const VARP& boxes, const VARP& scores, double iouThreshold, std::optional<int64_t> limit) {
  if (scores.rank() != 1)
    fail<ShapeError>("nms: boxes and scores must be [N, 4] and [N], not ", declaredType(boxes).shape, " and ",
                     declaredType(scores).shape);
  return apply(Op::NonMaxSuppression, {boxes, scores},
               {{"threshold", iouThreshold}, {"limit", limit.value_or(kMaxElements)}});
}

RuleRows dataDependentRules() {
  return {{Op::NonZero, nullptr, decomposeNonZero},
          {Op::Unique, nullptr, decomposeUnique},
          {Op::NonMaxSuppression, nullptr, decomposeNonMaxSuppression}};
}

}  // namespace lz
