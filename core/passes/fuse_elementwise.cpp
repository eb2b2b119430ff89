// Element-wise fusion. A group stays open, and takes in more ops, until something needs one of its results
// in memory. Open groups never depend on each other, so joining two cannot make a cycle.
#include <algorithm>
#include <deque>

#include <variant>

#include "core/passes/fusion_group.hpp"
#include "core/passes/passes.hpp"

namespace lz {
namespace {

// These keep a group's registers in cache, and the pass linear.
constexpr size_t kMostItems = 96;
constexpr size_t kMostOpenGroups = 16;
constexpr size_t kMostRecomputedOps = 6;

bool isCheap(Op op) {
  constexpr std::array kCheap = {Op::Add,       Op::Subtract, Op::Multiply, Op::MulAdd, Op::Negative,
                                 Op::Clamp,     Op::Gate,     Op::Where,    Op::Expand, Op::Cast,
                                 Op::Abs,       Op::Maximum,  Op::Minimum,  Op::Less,   Op::Equal,
                                 Op::LessEqual, Op::NotEqual};
  return std::find(kCheap.begin(), kCheap.end(), op) != kCheap.end();
}

struct Use {
  ValueId value;
  Pattern pattern;
};

class Fuser {
 public:
  Fuser(Program& program, bool join)
      : program_(program),
        join_(join),
        memoryOf_(memoryUnderReshapes(program)),
        home_(program.values.size()),
        stored_(program.values.size()),
        isTemporary_(program.values.size()) {}

  void run() {
    findStoredValues();
    for (Instruction& instruction : program_.instructions) {
      if (instruction.op == Op::Reshape) {
        views_.push_back(std::move(instruction));
      } else if (isFusible(instruction)) {
        fuse(instruction);
      } else {
        closeAll();

        sequence_.emplace_back(std::move(instruction));
      }
    }
    closeAll();
    emit();
  }

 private:
  /// The shape that the op runs over.
  const Type& spaceOf(const Instruction& instruction) const {
    const bool reduces = infoOf(instruction.op).opClass == OpClass::Reduction;
    return program_.typeOf(reduces ? instruction.inputs[0] : instruction.outputs[0]);
  }

  bool isFusible(const Instruction& instruction) const {
    const OpClass opClass = infoOf(instruction.op).opClass;
    return (opClass == OpClass::Elementwise || opClass == OpClass::Reduction) &&
           spaceOf(instruction).count() > 0;
  }

  void findStoredValues() {
    std::vector<int> readers(memoryOf_.size());
    for (const Instruction& instruction : program_.instructions) {
      for (const ValueId input : instruction.inputs)
        readers[memoryOf_[input]] += instruction.op != Op::Reshape ? 1 : 0;
    }
    for (const Instruction& instruction : program_.instructions) {
      if (instruction.op != Op::Reshape && !isFusible(instruction)) {
        for (const ValueId output : instruction.outputs) isTemporary_[output] = readers[output] == 1;
        for (const ValueId input : instruction.inputs) stored_[memoryOf_[input]] = true;
      }
    }
    for (const ValueId output : program_.outputs) stored_[memoryOf_[output]] = true;
    for (const Update& update : program_.updates) stored_[memoryOf_[update.value]] = true;
  }

  bool isOpen(const FusionGroup* group) const {
    return std::find(open_.begin(), open_.end(), group) != open_.end();
  }

  void close(FusionGroup* group) {
    if (std::erase(open_, group) > 0) sequence_.emplace_back(group);
  }

  void closeAll() {
    sequence_.insert(sequence_.end(), open_.begin(), open_.end());
    open_.clear();
    for (Instruction& view : views_) sequence_.emplace_back(std::move(view));
    views_.clear();
  }

  void fuse(const Instruction& instruction) {
    const Type& space = spaceOf(instruction);
    const ValueId result = instruction.outputs[0];
    GroupItem item{.op = instruction.op,
                   .attributes = instruction.attributes,
                   .value = result,
                   .dtype = program_.typeOf(result).dtype,
                   .pattern = patternOf(program_.typeOf(result).shape, space.shape)};
    std::vector<Use> uses;
    uses.reserve(instruction.inputs.size());
    item.operands.reserve(instruction.inputs.size());
    for (const ValueId input : instruction.inputs) {
      uses.push_back({memoryOf_[input], patternOf(program_.typeOf(input).shape, space.shape)});
    }
    if (!join_) closeAll();

    FusionGroup* group = joinAsRowOp(item, uses, space.count());
    if (group == nullptr) group = joinProducer(item, uses, space.count());
    if (group == nullptr) group = joinSibling(item, uses, space.count());
    if (group == nullptr) group = openGroup(item, uses, space.count());
    for (const Use& use : uses) {
      if (home_[use.value] != group) close(home_[use.value]);
      item.operands.push_back(operandItem(*group, use));
    }
    group->add(std::move(item));
    group->partOf = instruction.partOf;
    home_[result] = group;
  }

  /// Whether the op can run in `group`, in which case the group takes the cuts that it needs.
  bool admit(FusionGroup& group, const GroupItem& item, const std::vector<Use>& uses) const {
    Cuts cuts = group.cuts;
    if (group.items.size() >= kMostItems || !cuts.add(item.pattern)) return false;
    for (const Use& use : uses) {
      if (!cuts.add(use.pattern)) return false;
      if (home_[use.value] != &group) continue;
      if (group.find(use.value, use.pattern) < 0) return false;
      if (!use.pattern.empty() && !cuts.useRows(rowLengthOf(use.pattern))) return false;
    }
    group.cuts = std::move(cuts);
    return true;
  }

  /// Arithmetic on the result of a row reduction, such as a variance's square root, stays in its pass.
  FusionGroup* joinAsRowOp(GroupItem& item, std::vector<Use>& uses, int64_t count) {
    if (infoOf(item.op).opClass == OpClass::Reduction) return nullptr;
    for (const Use& candidate : uses) {
      FusionGroup* group = home_[candidate.value];
      if (!candidate.pattern.empty() || !isOpen(group) || group->count == count) continue;
      const int64_t length = group->count / count;
      GroupItem rowItem = item;
      rowItem.pattern = spreadOverRows({}, length);
      std::vector<Use> rowUses = uses;
      for (Use& use : rowUses) use.pattern = spreadOverRows(use.pattern, length);
      if (!admit(*group, rowItem, rowUses)) continue;
      item = std::move(rowItem);
      uses = std::move(rowUses);
      return group;
    }
    return nullptr;
  }

  FusionGroup* joinProducer(const GroupItem& item, const std::vector<Use>& uses, int64_t count) {
    FusionGroup* joined = nullptr;
    for (const Use& use : uses) {
      FusionGroup* group = home_[use.value];
      if (group == joined || !isOpen(group)) continue;
      if (group->count != count || !admit(*group, item, uses)) {
        close(group);
      } else if (joined == nullptr) {
        joined = group;
      } else {
        merge(*joined, *group);
      }
    }
    return joined;
  }

  void merge(FusionGroup& into, FusionGroup& from) {
    Cuts cuts = into.cuts;
    if (into.items.size() + from.items.size() > kMostItems || !cuts.add(from.cuts)) return close(&from);
    into.cuts = std::move(cuts);
    for (const GroupItem& item : from.items) {
      if (home_[item.value] == &from) home_[item.value] = &into;
    }
    into.absorb(from);
    std::erase(open_, &from);
  }

  /// Two ops that read the same tensor read it once.
  FusionGroup* joinSibling(const GroupItem& item, const std::vector<Use>& uses, int64_t count) {
    for (FusionGroup* group : open_) {
      const bool shares = group->count == count && std::any_of(uses.begin(), uses.end(), [&](const Use& use) {
                            return use.pattern.empty() && group->find(use.value, {}) >= 0;
                          });
      if (shares && admit(*group, item, uses)) return group;
    }
    return nullptr;
  }

  FusionGroup* openGroup(const GroupItem& item, const std::vector<Use>& uses, int64_t count) {
    if (open_.size() == kMostOpenGroups) close(open_.front());
    FusionGroup& group = groups_.emplace_back(FusionGroup{count, {.strides = {count}}, {}});
    group.items.reserve(8);
    admit(group, item, uses);
    open_.push_back(&group);
    return &group;
  }

  int operandItem(FusionGroup& group, const Use& use) {
    if (const int present = group.find(use.value, use.pattern); present >= 0) return present;
    const FusionGroup* home = home_[use.value];
    if (join_ && home != nullptr && use.pattern.empty() && home->count == group.count) {
      const int item = home->find(use.value, {});
      if (item >= 0 && prepareToRecompute(group, *home, item)) return recompute(group, *home, item);
    }
    return group.add({.value = use.value, .dtype = program_.typeOf(use.value).dtype, .pattern = use.pattern});
  }

  bool isWorthRecomputing(const GroupItem& item) const {
    return !item.isLoad() && !stored_[item.value] && item.pattern.empty() && isCheap(item.op);
  }

  /// A few cheap ops cost less than writing a tensor and reading it back, and the tensor needs no memory.
  bool prepareToRecompute(FusionGroup& group, const FusionGroup& home, int root) const {
    if (!isWorthRecomputing(home.items[root])) return false;
    Cuts cuts = group.cuts;
    size_t ops = 0;
    size_t bytesRead = 0;
    std::vector<int> tree = {root};
    for (size_t next = 0; next < tree.size(); ++next) {
      const GroupItem& item = home.items[tree[next]];
      if (group.find(item.value, item.pattern) >= 0) continue;
      if (!isWorthRecomputing(item)) {
        if (!cuts.add(item.pattern)) return false;
        if (!item.pattern.empty()) continue;
        // What only this tree reads need not be kept, and the root can take its memory.
        if (item.isLoad() && isTemporary_[item.value] && item.dtype == home.items[root].dtype) return false;
        bytesRead += byteSize(item.dtype);
        continue;
      }
      if (++ops > kMostRecomputedOps) return false;
      for (const int operand : item.operands) {
        if (std::find(tree.begin(), tree.end(), operand) == tree.end()) tree.push_back(operand);
      }
    }
    if (bytesRead > byteSize(home.items[root].dtype)) return false;
    group.cuts = std::move(cuts);
    return true;
  }

  // NOLINTNEXTLINE(misc-no-recursion): at most kMostRecomputedOps deep
  int recompute(FusionGroup& group, const FusionGroup& home, int index) {
    GroupItem item = home.items[index];
    if (const int present = group.find(item.value, item.pattern); present >= 0) return present;
    if (!isWorthRecomputing(item))
      return group.add({.value = item.value, .dtype = item.dtype, .pattern = item.pattern});
    for (int& operand : item.operands) operand = recompute(group, home, operand);
    item.isCopy = true;
    return group.add(std::move(item));
  }

  /// Backwards, so that each group knows which of its values anything still reads.
  void emit() {
    std::vector<bool> needed(program_.values.size());
    for (const ValueId output : program_.outputs) needed[output] = true;
    for (const Update& update : program_.updates) needed[update.value] = true;
    program_.instructions.clear();
    KnownBodies bodies;
    for (auto entry = sequence_.rbegin(); entry != sequence_.rend(); ++entry) {
      FusionGroup* const* group = std::get_if<FusionGroup*>(&*entry);
      Instruction instruction = group != nullptr ? (*group)->toInstruction(needed, bodies)
                                                 : std::move(std::get<Instruction>(*entry));
      const ValueIds& outputs = instruction.outputs;
      if (instruction.op != Op::Pause &&
          std::none_of(outputs.begin(), outputs.end(), [&](ValueId id) { return needed[id]; })) {
        continue;
      }
      for (const ValueId input : instruction.inputs) needed[input] = true;
      program_.instructions.push_back(std::move(instruction));
    }
    std::reverse(program_.instructions.begin(), program_.instructions.end());
  }

  Program& program_;
  bool join_;

  /// For a reshape's output, the value whose memory it has.
  ValueIds memoryOf_;
  /// The group that defines each value.
  std::vector<FusionGroup*> home_;
  /// Values that are in memory however they are fused.
  std::vector<bool> stored_;
  /// Results of kernels that one instruction reads.
  std::vector<bool> isTemporary_;
  std::deque<FusionGroup> groups_;
  std::vector<FusionGroup*> open_;
  /// Reshapes wait for the groups whose results they name.
  std::vector<Instruction> views_;
  std::vector<std::variant<Instruction, FusionGroup*>> sequence_;
};

}  // namespace

Program fuseElementwise(Program program, bool join) {
  Fuser(program, join).run();
  return program;
}

}  // namespace lz
