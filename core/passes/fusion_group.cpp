#include "core/passes/fusion_group.hpp"

#include <algorithm>

namespace lz {
namespace {

void appendSpan(Pattern& pattern, int64_t low, int64_t high) {
  if (!pattern.empty() && pattern.back().second == low) {
    pattern.back().second = high;
  } else {
    pattern.emplace_back(low, high);
  }
}

bool addCut(Cuts& cuts, int64_t stride) {
  const auto next = std::lower_bound(cuts.strides.begin(), cuts.strides.end(), stride);
  if (stride == 1 || (next != cuts.strides.end() && *next == stride)) return true;
  if (stride < cuts.rowLength || (next != cuts.strides.end() && *next % stride != 0) ||
      (next != cuts.strides.begin() && stride % next[-1] != 0)) {
    return false;
  }
  cuts.strides.insert(next, stride);
  return true;
}

Shape shapeIn(const Ints& strides, const Pattern& pattern) {
  Shape shape;
  for (size_t i = strides.size(); i-- > 0;) {
    const int64_t inner = i == 0 ? 1 : strides[i - 1];
    const bool broadcast = std::any_of(pattern.begin(), pattern.end(), [&](const auto& span) {
      return span.first <= inner && inner < span.second;
    });
    shape.push_back(broadcast ? 1 : strides[i] / inner);
  }
  return shape;
}

enum class Fate : uint8_t { Dead, Used, Stored };

ProgramPtr bodyOf(const FusionGroup& group, const std::vector<Fate>& fates) {
  Cuts cuts{.strides = {group.count}};
  for (size_t i = 0; i < fates.size(); ++i) {
    if (fates[i] != Fate::Dead) cuts.add(group.items[i].pattern);
  }
  auto body = std::make_shared<Program>();
  ValueIds ids(fates.size());
  for (size_t i = 0; i < fates.size(); ++i) {
    if (fates[i] == Fate::Dead) continue;
    const GroupItem& item = group.items[i];
    Type type{item.dtype, shapeIn(cuts.strides, item.pattern)};
    ValueIds operands;
    for (const int operand : item.operands) operands.push_back(ids[operand]);
    ids[i] = item.isLoad()
                 ? body->addInput(std::move(type))
                 : body->appendTyped(item.op, item.attributes, std::move(operands), std::move(type));
    if (fates[i] == Fate::Stored) body->outputs.push_back(ids[i]);
  }
  return body;
}

}  // namespace

Shape spaceOf(const Program& body) {
  return std::max_element(body.values.begin(), body.values.end(),
                          [](const Value& a, const Value& b) { return a.type.count() < b.type.count(); })
      ->type.shape;
}

int64_t elementwiseCost(Op op) {
  return op >= Op::Sqrt && op <= Op::Sigmoid ? 12 : op >= Op::Divide && op <= Op::Atan2 ? 6 : 1;
}

bool takesEpilogue(Op op) {
  return op == Op::MatMul || op == Op::PackedMatMul || op == Op::Conv || op == Op::ConvInputGradient ||
         op == Op::TakeGradient || op == Op::IntegerConv || op == Op::IntegerMatMul;
}

Pattern patternOf(const Shape& operand, const Shape& space) {
  Pattern pattern;
  int64_t stride = 1;
  for (size_t back = 1; back <= space.size(); ++back) {
    const int64_t size = space[space.size() - back];
    if (size != 1 && (back > operand.size() || operand[operand.size() - back] == 1)) {
      appendSpan(pattern, stride, stride * size);
    }
    stride *= size;
  }
  return pattern;
}

Pattern spreadOverRows(const Pattern& pattern, int64_t length) {
  Pattern spread = {{1, length}};
  for (const auto& [low, high] : pattern) appendSpan(spread, low * length, high * length);
  return spread;
}

int64_t rowLengthOf(const Pattern& pattern) {
  return pattern.size() == 1 && pattern[0].first == 1 ? pattern[0].second : 0;
}

bool Cuts::add(const Pattern& pattern) {
  return std::all_of(pattern.begin(), pattern.end(), [&](const auto& span) {
    return addCut(*this, span.first) && addCut(*this, span.second);
  });
}

bool Cuts::add(const Cuts& other) {
  return std::all_of(other.strides.begin(), other.strides.end(),
                     [&](int64_t cut) { return addCut(*this, cut); }) &&
         (other.rowLength == 0 || useRows(other.rowLength));
}

bool Cuts::useRows(int64_t length) {
  if (length == 0 || length > kLongestFusedRow || strides.empty() || strides[0] != length) return false;
  rowLength = length;
  return true;
}

int FusionGroup::find(ValueId value, const Pattern& pattern) const {
  for (size_t i = items.size(); i-- > 0;) {
    if (items[i].value == value && items[i].pattern == pattern) return static_cast<int>(i);
  }
  return -1;
}

int FusionGroup::add(GroupItem item) {
  items.push_back(std::move(item));
  return static_cast<int>(items.size() - 1);
}

void FusionGroup::absorb(FusionGroup& other) {
  std::vector<int> moved;
  for (GroupItem& item : other.items) {
    for (int& operand : item.operands) operand = moved[operand];
    const int same = item.isLoad() || item.isCopy ? find(item.value, item.pattern) : -1;
    moved.push_back(same >= 0 ? same : add(std::move(item)));
  }
  other.items.clear();
}

Instruction FusionGroup::toInstruction(const std::vector<bool>& needed, KnownBodies& known) const {
  std::vector<Fate> fates(items.size(), Fate::Dead);
  for (size_t i = items.size(); i-- > 0;) {
    if (!items[i].isLoad() && !items[i].isCopy && needed[items[i].value]) fates[i] = Fate::Stored;
    if (fates[i] == Fate::Dead) continue;
    for (const int operand : items[i].operands) fates[operand] = std::max(fates[operand], Fate::Used);
  }

  Instruction fused{.op = Op::Fused, .partOf = partOf};
  Hasher hasher;
  hasher.add(count);
  for (size_t i = 0; i < items.size(); ++i) {
    const GroupItem& item = items[i];
    if (fates[i] == Fate::Dead) continue;
    if (item.isLoad()) fused.inputs.push_back(item.value);
    if (fates[i] == Fate::Stored) fused.outputs.push_back(item.value);
    hasher.add(i, fates[i], item.op, item.attributes.hash(), item.dtype, item.pattern.size());
    for (const auto& [low, high] : item.pattern) hasher.add(low, high);
    for (const int operand : item.operands) hasher.add(operand);
  }
  if (fused.outputs.empty()) return fused;
  const auto [entry, isNew] = known.try_emplace(hasher.digest());
  if (isNew) entry->second = {{"body", bodyOf(*this, fates)}};
  fused.attributes = entry->second;
  return fused;
}

}  // namespace lz
