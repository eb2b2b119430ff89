// Searches the formulas under a small tensor, computing what is known and following the sizes that are not.
#include "formats/import/known_values.hpp"

#include <algorithm>
#include <map>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/node.hpp"
#include "express/import/size_algebra.hpp"
#include "express/recording.hpp"

namespace lz {
namespace {

constexpr int64_t kMostFollowedElements = 64;
constexpr int64_t kMostComputedElements = 4096;
/// A search gives up after this many nodes, and at a node with more operands or results.
constexpr int kMostVisits = 256;
/// `folded` is asked about every node of a file, after those under it, so it need not look far.
constexpr int kDeepestFold = 24;

struct Facts {
  Tensor contents = {};
  /// Only where it holds sizes.
  std::optional<Sizes> elements = {};
};

bool hasAtMost(const Type& type, int64_t count) { return isFixed(type.shape) && type.count() <= count; }

bool isFollowed(const Type& type) { return holdsSizes(type, kMostFollowedElements); }

Facts factsOf(const Tensor& contents) {
  return isFollowed(contents.type()) ? Facts{contents, knownSizes(contents.toVector<int64_t>())}
                                     : Facts{contents};
}

// NOLINTBEGIN(misc-no-recursion): at most kMostVisits deep
class Search {
 public:
  explicit Search(bool readsWeights, int depth = kMostVisits)
      : readsWeights_(readsWeights), depthLeft_(depth) {}

  const Facts& about(const VARP& x) {
    static const Facts kNothing;
    const std::pair key(x.node().get(), x.outputIndex());
    if (const auto found = facts_.find(key); found != facts_.end()) return found->second;
    if (facts_.size() >= kMostVisits || depthLeft_ == 0) return kNothing;
    Facts& facts = facts_[key];
    --depthLeft_;
    facts = find(x);
    ++depthLeft_;
    return facts;
  }

  KnownInteger described(const Size& size) const {
    if (const auto found = freeSizes_.find(size); found != freeSizes_.end()) return found->second;
    return {size.isKnown() ? std::optional(size.factor) : std::nullopt, algebra_.isDimension(size)};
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
    if (nodeOf(x).inputs.size() > kMostVisits || nodeOf(x).outputCount > kMostVisits) return {};
    Facts facts;
    if (isFollowed(type)) facts.elements = followed(x);
    if (facts.elements && std::ranges::all_of(*facts.elements, &Size::isKnown)) {
      facts.contents = Tensor::from(numbersOf(*facts.elements, 0), type.shape).to(type.dtype);
    }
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

  std::optional<Sizes> followed(const VARP& x) {
    const Node& node = nodeOf(x);
    const VARPS operands = x.expr().inputs();
    if (node.op == Op::ShapeOf) return shapeOf(operands[0]);
    if (node.attributes.operandCount() > 0) return {};
    std::vector<Sizes> lists;
    for (const VARP& operand : operands) {
      const Type& type = declaredType(operand);
      if (!isFollowed(type)) return {};
      const std::optional<Sizes>& known = about(operand).elements;
      lists.push_back(known ? *known : algebra_.sizesOf(Ints(type.count(), kUnknown), kUnknown));
    }
    if (node.op != Op::Split) return algebra_.resultOf(node.op, node.attributes, lists, declaredType(x));
    auto first = lists[0].begin();
    for (int i = 0; i < x.outputIndex(); ++i) first += declaredType(x.expr().output(i)).count();
    return Sizes(first, first + declaredType(x).count());
  }

  Sizes shapeOf(const VARP& x) {
    Sizes sizes = algebra_.sizesOf(declaredType(x).shape, kFree);
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (!sizes[axis].isKnown()) freeSizes_[sizes[axis]] = {{}, true, x, axis};
    }
    return sizes;
  }

  bool readsWeights_;
  int depthLeft_;
  SizeAlgebra algebra_;
  std::map<std::pair<const Node*, int>, Facts> facts_;
  std::map<Size, KnownInteger> freeSizes_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

std::vector<KnownInteger> knownElements(const VARP& x) {
  const Type& type = declaredType(x);
  if (isFloating(type.dtype) || !hasAtMost(type, kAnyCount)) {
    fail<TypeError>("a list of integers of a fixed length is needed here, not ", type);
  }
  Search search(true);
  const Facts& facts = search.about(x);
  if (!facts.contents && !facts.elements) return std::vector<KnownInteger>(type.count());
  std::vector<KnownInteger> elements;
  for (const Size& size : facts.elements ? *facts.elements : knownSizes(facts.contents.toVector<int64_t>())) {
    elements.push_back(search.described(size));
  }
  return elements;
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
  const Tensor contents = Search(false, kDeepestFold).about(x).contents;
  return contents ? literal(contents) : x;
}

}  // namespace lz
