// Follows the elements of small tensors through the ops that shapes are computed with.
#include "formats/import/known_values.hpp"

#include <algorithm>
#include <map>

#include "core/message.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/graph/node.hpp"
#include "express/recording.hpp"

namespace lz {
namespace {

using Elements = std::vector<KnownInteger>;

constexpr int64_t kMostFollowedElements = 64;
constexpr int64_t kMostComputedElements = 4096;
/// A search gives up after this many nodes, which also bounds its depth.
constexpr size_t kMostVisits = 256;

struct Facts {
  Tensor contents = {};
  /// Only for an integer or bool tensor of few elements.
  std::optional<Elements> elements = {};
};

bool hasAtMost(const Type& type, int64_t count) { return isFixed(type.shape) && type.count() <= count; }

bool isFollowed(const Type& type) {
  const DType dtype = type.dtype;
  return (dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool) &&
         hasAtMost(type, kMostFollowedElements);
}

KnownInteger exactly(int64_t value) { return {value, value >= 0}; }

Elements elementsOf(const Tensor& contents) {
  Elements elements;
  for (const int64_t value : contents.toVector<int64_t>()) elements.push_back(exactly(value));
  return elements;
}

Facts factsOf(const Tensor& contents) {
  return isFollowed(contents.type()) ? Facts{contents, elementsOf(contents)} : Facts{contents};
}

Tensor contentsOf(const Elements& elements, const Type& type) {
  Ints values;
  for (const KnownInteger& element : elements) {
    if (!element.value) return {};
    values.push_back(*element.value);
  }
  return Tensor::from(values, type.shape).to(type.dtype);
}

KnownInteger combined(Op op, const KnownInteger& a, const KnownInteger& b) {
  const auto isNegative = [](const KnownInteger& x) { return x.value && *x.value < 0; };
  if (op == Op::Equal) {
    if (a.value && b.value) return exactly(*a.value == *b.value ? 1 : 0);
    return (a.isSize && isNegative(b)) || (b.isSize && isNegative(a)) ? exactly(0) : KnownInteger{};
  }
  // Within these bounds no result overflows.
  const auto isSmall = [](const KnownInteger& x) { return x.value && *x.value == int32_t(*x.value); };
  if (isSmall(a) && isSmall(b) && op != Op::Divide) {
    return exactly(op == Op::Add        ? *a.value + *b.value
                   : op == Op::Subtract ? *a.value - *b.value
                                        : *a.value * *b.value);
  }
  if (op == Op::Divide && a.value && b.value > 0) return exactly(*a.value / *b.value);
  return {.isSize = op != Op::Subtract && a.isSize && b.isSize};
}

// NOLINTBEGIN(misc-no-recursion): at most kMostVisits deep
class Search {
 public:
  explicit Search(bool readsWeights) : readsWeights_(readsWeights) {}

  const Facts& about(const VARP& x) {
    static const Facts kNothing;
    const std::pair key(x.node().get(), x.outputIndex());
    if (const auto found = facts_.find(key); found != facts_.end()) return found->second;
    if (facts_.size() >= kMostVisits) return kNothing;
    Facts& facts = facts_[key];
    return facts = find(x);
  }

 private:
  Facts find(const VARP& x) {
    const Kind kind = x.kind();
    const Type& type = declaredType(x);
    if (kind == Kind::Input) return {};
    if (kind != Kind::Formula) {
      const bool isWeight = kind == Kind::Parameter || kind == Kind::Buffer;
      return isWeight && !readsWeights_ ? Facts{} : factsOf(x.read());
    }
    Facts facts;
    if (isFollowed(type)) facts.elements = followed(x);
    if (facts.elements) facts.contents = contentsOf(*facts.elements, type);
    if (facts.contents || !hasAtMost(type, kMostComputedElements)) return facts;
    const Tensor contents = computed(x);
    return contents ? factsOf(contents) : facts;
  }

  Tensor computed(const VARP& x) {
    const Node& node = nodeOf(x);
    const bool followsMode = node.attributes.has("training");
    if (infoOf(node.op).opClass == OpClass::Staged || isRandom(node.op, node.attributes) || followsMode ||
        node.op == Op::CustomKernel) {
      return {};
    }
    VARPS operands;
    for (const VARP& operand : x.expr().inputs()) {
      const Tensor& contents = about(operand).contents;
      if (!contents) return {};
      operands.push_back(literal(contents));
    }
    const RecordingScope computing(false);
    try {
      return applyAll(node.op, operands, node.attributes)[x.outputIndex()].read();
    } catch (const IndexError&) {
      // It may lie in a branch that never runs.
      return {};
    }
  }

  /// Empty unless `x` is a scalar or a vector that is followed.
  std::optional<Elements> listOf(const VARP& x) {
    const Type& type = declaredType(x);
    if (type.rank() > 1 || !isFollowed(type)) return {};
    return about(x).elements.value_or(Elements(type.count()));
  }

  std::optional<Elements> followed(const VARP& x) {
    const Node& node = nodeOf(x);
    const VARPS operands = x.expr().inputs();
    if (node.op == Op::ShapeOf) return sizesOf(operands[0]);
    if (x.rank() > 1 || node.attributes.operandCount() > 0) return {};
    std::vector<Elements> lists;
    for (const VARP& operand : operands) {
      std::optional<Elements> list = listOf(operand);
      if (!list) return {};
      lists.push_back(std::move(*list));
    }
    return followedThrough(x, lists);
  }

  static Elements sizesOf(const VARP& x) {
    Elements sizes;
    for (const int64_t size : declaredType(x).shape) {
      sizes.push_back(size == kFree ? KnownInteger{{}, true, x, std::ssize(sizes)} : exactly(size));
    }
    return sizes;
  }

  static std::optional<Elements> followedThrough(const VARP& x, const std::vector<Elements>& lists) {
    const Node& node = nodeOf(x);
    const int64_t count = declaredType(x).count();
    const auto at = [&](size_t operand, int64_t i) {
      return lists[operand][lists[operand].size() > 1 ? i : 0];
    };
    const auto each = [&](const std::function<KnownInteger(int64_t)>& element) {
      Elements elements;
      for (int64_t i = 0; i < count; ++i) elements.push_back(element(i));
      return elements;
    };
    switch (node.op) {
      case Op::Reshape:
      case Op::Flatten:
      case Op::Squeeze:
      case Op::Unsqueeze:
      case Op::Expand:
        return each([&](int64_t i) { return at(0, i); });
      case Op::Cast:
        if (x.dtype() == DType::Bool) return {};
        return each([&](int64_t i) {
          const KnownInteger element = at(0, i);
          return element.value && x.dtype() == DType::Int32 ? exactly(int32_t(*element.value)) : element;
        });
      case Op::Concat: {
        Elements joined;
        for (const Elements& list : lists) joined.insert(joined.end(), list.begin(), list.end());
        return joined;
      }
      case Op::Slice: {
        if (x.rank() == 0) return {};
        const Progression kept = resolveSlices(node.attributes, {std::ssize(lists[0])})[0];
        return each([&](int64_t i) { return lists[0][kept.first + i * kept.step]; });
      }
      case Op::Split: {
        int64_t first = 0;
        for (int i = 0; i < x.outputIndex(); ++i) first += declaredType(x.expr().output(i)).count();
        return each([&](int64_t i) { return lists[0][first + i]; });
      }
      case Op::Take:
        return each([&](int64_t i) {
          const int64_t size = std::ssize(lists[0]);
          const int64_t index = lists[1][i].value.value_or(size);
          return index < -size || index >= size ? KnownInteger{} : lists[0][index < 0 ? index + size : index];
        });
      case Op::Add:
      case Op::Subtract:
      case Op::Multiply:
      case Op::Divide:
      case Op::Equal:
        if (node.op != Op::Equal && x.dtype() != DType::Int64) return {};
        return each([&](int64_t i) { return combined(node.op, at(0, i), at(1, i)); });
      case Op::Where:
        return each([&](int64_t i) {
          if (const auto chosen = at(0, i).value) return at(*chosen != 0 ? 1 : 2, i);
          return KnownInteger{.isSize = at(1, i).isSize && at(2, i).isSize};
        });
      default:
        return {};
    }
  }

  bool readsWeights_;
  std::map<std::pair<const Node*, int>, Facts> facts_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

std::vector<KnownInteger> knownElements(const VARP& x) {
  const Type& type = declaredType(x);
  if (isFloating(type.dtype) || !hasAtMost(type, kAnyCount)) {
    fail<TypeError>("a list of integers of a fixed length is needed here, not ", type);
  }
  const Facts facts = Search(true).about(x);
  return facts.contents ? elementsOf(facts.contents) : facts.elements.value_or(Elements(type.count()));
}

Tensor knownContents(const VARP& x) { return Search(true).about(x).contents; }

std::optional<Ints> knownIntegers(const VARP& x) {
  const Tensor contents = knownContents(x);
  return contents ? std::optional(contents.toVector<int64_t>()) : std::nullopt;
}

std::optional<double> knownNumber(const VARP& x) {
  if (declaredType(x).count() != 1) return {};
  const Tensor contents = knownContents(x);
  return contents ? std::optional(contents.item<double>()) : std::nullopt;
}

VARP folded(const VARP& x) {
  if (x.kind() != Kind::Formula || !hasAtMost(declaredType(x), kMostFollowedElements)) return x;
  const Tensor contents = Search(false).about(x).contents;
  return contents ? literal(contents) : x;
}

}  // namespace lz
