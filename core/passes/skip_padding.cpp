// A matrix product of which only some rows are needed opens a group, and the row-wise ops after it join.
#include "core/passes/skip_padding.hpp"

#include <algorithm>
#include <set>

#include "core/ops/fused_attention.hpp"
#include "core/passes/memory_uses.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"
#include "core/passes/row_demand.hpp"
#include "core/passes/row_wise.hpp"

namespace lz {
namespace {

// With fewer rows for each, threads do better to share out the weights.
constexpr int64_t kLeastRowsPerThread = 96;
// Under this, a row's product costs no more than moving the row.
constexpr int64_t kLeastRowWeights = 1024;
// A weight that changes is packed once in each run, in scratch memory, up to this size.
constexpr size_t kMostBytesToPackAhead = 16 << 20;
// Chunks of rows that grow more, as into scores for a vocabulary, take memory that only a large batch repays.
constexpr int64_t kMostCheapGrowth = 8;

/// Whether finite operands give finite results, but for overflow of large ones.
bool keepsFinite(Op op) {
  constexpr std::array kFinite = {
      Op::Add,   Op::Subtract, Op::Multiply, Op::MulAdd, Op::Negative, Op::Abs, Op::Maximum, Op::Minimum,
      Op::Clamp, Op::Gate,     Op::Where,    Op::Expand, Op::Cast,     Op::Erf, Op::Tanh,    Op::Sigmoid};
  return infoOf(op).opClass != OpClass::Elementwise || std::ranges::count(kFinite, op) > 0;
}

/// The row counts of the products that are worth skipping rows of. Those are positions of sequences: a plain
/// batch could have ignored labels too, but seldom does.
Ints skippableRowCounts(const Program& program, int threads) {
  const bool attends = std::ranges::count(program.instructions, Op::FusedAttention, &Instruction::op) > 0;
  Ints counts;
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op == Op::Pause) break;
    if (!isRowProduct(program, instruction)) continue;
    const Type& result = program.typeOf(instruction.outputs[0]);
    if (program.typeOf(instruction.inputs[1]).count() < kLeastRowWeights || (result.rank() < 3 && !attends))
      continue;
    const int64_t rows = result.count() / result.shape.back();
    if (rows >= kLeastRowsPerThread * threads && std::ranges::count(counts, rows) == 0)
      counts.push_back(rows);
  }
  return counts;
}

/// The same rank, with all rows on the first axis.
Shape withRowsFirst(Shape shape, int64_t rows) {
  std::fill_n(shape.begin(), axesOfRows(shape, rows), 1);
  shape[0] = rows;
  return shape;
}

class PaddingSkipper {
 public:
  PaddingSkipper(Program& program, const Ints& rowCounts, int threads)
      : program_(program),
        rowCounts_(rowCounts),
        threads_(threads),
        sets_(program),
        demand_(findRowDemand(program, rowCounts, sets_)),
        producers_(producersOf(program)),
        memoryOf_(memoryUnderReshapes(program)),
        uses_(memoryUseCountsOf(program, memoryOf_)),
        inGroup_(program.values.size()),
        hasGaps_(program.values.size()) {}

  void run() {
    if (std::ranges::none_of(demand_.needed, [&](const RowSet& set) { return sets_.dependsOnData(set); }))
      return;
    old_ = std::move(program_.instructions);
    program_.instructions.clear();
    isPlaced_.resize(old_.size());
    for (size_t index = 0; index < old_.size(); ++index) {
      if (!isPlaced_[index]) place(index);
    }
    closeGroup();
  }

 private:
  bool readsGroup(const Instruction& instruction) const {
    return std::ranges::any_of(instruction.inputs, [&](ValueId id) { return inGroup_[memoryOf_[id]]; });
  }

  /// The mask of a loss or a mean is computed late, and moves up.
  ValueId flagsOf(const RowSet& set) {
    std::set<int> late;
    for (ValueIds pending = sets_.masksOf(set); !pending.empty();) {
      const int producer = producers_[pending.back()];
      pending.pop_back();
      if (producer < 0 || isPlaced_[producer] || !late.insert(producer).second) continue;
      pending.insert(pending.end(), old_[producer].inputs.begin(), old_[producer].inputs.end());
    }
    for (const int index : late) {
      isPlaced_[index] = true;
      program_.instructions.push_back(old_[index]);
    }
    return sets_.append(set);
  }

  bool isWorthSkipping(const Instruction& instruction, const RowSet& rows) const {
    if (!isRowProduct(program_, instruction) || std::ranges::count(rowCounts_, rows.rows) == 0) return false;
    const int64_t given = program_.typeOf(instruction.inputs[0]).count();
    return program_.typeOf(instruction.outputs[0]).count() <= kMostCheapGrowth * given ||
           rows.rows >= 4 * LiveRows::kMost * threads_;
  }

  /// A cheap op may compute more rows than are needed of it, if its operands have them.
  bool canJoin(const Instruction& instruction, const RowSet& rows) const {
    if (members_.empty() || !rows.isPartial() || !groupRows_.contains(rows)) return false;
    const std::vector<RowRole> roles = rowRolesOf(program_, instruction, rows.rows);
    for (size_t i = 0; i < roles.size(); ++i) {
      const ValueId memory = memoryOf_[instruction.inputs[i]];
      if (inGroup_[memory] ? roles[i] != RowRole::Own
                           : hasGaps_[memory] && !demand_.needed[memory].contains(groupRows_)) {
        return false;
      }
    }
    if (roles.empty()) return false;
    return isRowProduct(program_, instruction) ? rows == groupRows_ && isWorthSkipping(instruction, rows)
                                               : readsGroup(instruction);
  }

  void place(size_t index) {
    isPlaced_[index] = true;
    Instruction& instruction = old_[index];
    const RowSet rows = demand_.needed[instruction.outputs[0]];
    backward_ |= instruction.op == Op::Pause;
    if (instruction.op == Op::Reshape)
      return (readsGroup(instruction) ? groupViews_ : program_.instructions).push_back(instruction);
    const bool joins = canJoin(instruction, rows);
    const bool opens = !joins && !backward_ && sets_.dependsOnData(rows) &&
                       isWorthSkipping(instruction, rows) &&
                       !rowRolesOf(program_, instruction, rows.rows).empty();
    if (!joins && (opens || backward_ || readsGroup(instruction))) closeGroup();
    if (opens) groupRows_ = rows;
    if (joins || opens) {
      for (const ValueId output : instruction.outputs) inGroup_[output] = hasGaps_[output] = true;
      members_.push_back(instruction);
    } else if (const auto found = demand_.attention.find(index); found != demand_.attention.end()) {
      placeAttention(instruction, found->second);
    } else {
      placeAlone(instruction, rows);
    }
  }

  void placeAttention(Instruction& instruction, const AttendedRows& rows) {
    hasGaps_[instruction.outputs[0]] = demand_.needed[instruction.outputs[0]].isPartial();
    for (const auto& [name, set] :
         {std::pair(FusedAttention::kLiveQueries, rows.queries), {FusedAttention::kLiveKeys, rows.keys}}) {
      if (!sets_.dependsOnData(set)) continue;
      instruction.attributes = instruction.attributes.with({name, std::ssize(instruction.inputs)});
      instruction.inputs.push_back(flagsOf(set));
    }
    program_.instructions.push_back(instruction);
  }

  /// It runs on the rows that were left out too, which must stay finite.
  void placeAlone(Instruction instruction, const RowSet& rows) {
    const bool readsGaps =
        std::ranges::any_of(instruction.inputs, [&](ValueId id) { return hasGaps_[memoryOf_[id]]; });
    for (const ValueId output : instruction.outputs) hasGaps_[output] = readsGaps && rows.isPartial();
    const ValueId result = instruction.outputs[0];
    const Type type = program_.typeOf(result);
    if (!readsGaps || keepsFinite(instruction.op) || !isFloating(type.dtype))
      return program_.instructions.push_back(std::move(instruction));

    const RowSet kept = rows.isPartial() ? rows : demand_.nonzero[result];
    Shape perRow = type.shape;
    std::fill(perRow.begin() + axesOfRows(perRow, kept.rows), perRow.end(), 1);
    const ValueId flags = appendReshape(program_, flagsOf(kept), perRow);
    const ValueId raw = instruction.outputs[0] = program_.addValue({type});
    program_.instructions.push_back(std::move(instruction));
    const ValueId zero = program_.addConstant(Tensor::scalar(0, type.dtype));
    program_.instructions.push_back({Op::Where, {}, {flags, raw, zero}, {result}});
  }

  /// An operand such as the rotary angles, written out for every row.
  ValueId repeated(ValueId id, const Shape& shape) {
    const auto [entry, isNew] = repeated_.try_emplace({id, shape});
    if (isNew) entry->second = program_.appendTyped(Op::Expand, {}, {id}, {program_.typeOf(id).dtype, shape});
    return entry->second;
  }

  struct Group {
    Instruction outer{.op = Op::LiveRows};
    Program body;
    /// The body's values that have rows.
    Ints split;
    /// The body's value for a memory, with rows or shared.
    std::map<std::pair<ValueId, bool>, ValueId> inner;
  };

  ValueId sharedOperand(Group& group, ValueId id, bool isWeight) {
    // Each product gets its weight as an input of its own, which can then come packed.
    const auto [entry, isNew] = group.inner.try_emplace({id, false});
    if (!isNew && !isWeight) return entry->second;
    const Value& value = program_.values[memoryOf_[id]];
    const ValueId input = group.body.addInput(program_.typeOf(id));
    group.body.values[input].stable =
        isWeight && (value.stable || value.constant || value.type.bytes() <= kMostBytesToPackAhead);
    group.outer.inputs.push_back(id);
    if (!isWeight) return entry->second = input;
    if (isNew) group.inner.erase(entry);
    return input;
  }

  ValueId rowOperand(Group& group, ValueId id, const Shape& shape) {
    const Type type{program_.typeOf(id).dtype, withRowsFirst(shape, groupRows_.rows)};
    const auto [entry, isNew] = group.inner.try_emplace({id, true});
    if (isNew) {
      group.split.push_back(entry->second = group.body.addInput(type));
      group.outer.inputs.push_back(id);
    }
    const ValueId view = appendReshape(group.body, entry->second, type.shape);
    if (view != entry->second) group.split.push_back(view);
    return view;
  }

  void addMember(Group& group, Instruction member) {
    const std::vector<RowRole> roles = rowRolesOf(program_, member, groupRows_.rows);
    const Shape result = program_.typeOf(member.outputs[0]).shape;
    for (size_t i = 0; i < roles.size(); ++i) {
      ValueId& input = member.inputs[i];
      if (roles[i] == RowRole::Shared) {
        input = sharedOperand(group, input, isRowProduct(program_, member));
        continue;
      }
      Shape shape = program_.typeOf(input).shape;
      shape.insert(shape.begin(), result.size() - shape.size(), 1);
      std::copy_n(result.begin(), axesOfRows(result, groupRows_.rows), shape.begin());
      input = rowOperand(group, roles[i] == RowRole::Own ? memoryOf_[input] : repeated(input, shape), shape);
    }
    for (ValueId& output : member.outputs) {
      const ValueId whole = output;
      const Type& type = program_.typeOf(whole);
      output = group.inner[{whole, true}] =
          group.body.addValue({{type.dtype, withRowsFirst(type.shape, groupRows_.rows)}});
      group.split.push_back(output);
      inGroup_[whole] = false;
      if (uses_[whole] == 0) continue;
      group.body.outputs.push_back(output);
      group.outer.outputs.push_back(whole);
    }
    group.body.instructions.push_back(std::move(member));
  }

  void closeGroup() {
    if (members_.empty()) return;
    for (const Instruction& member : members_) {
      for (const ValueId input : member.inputs) --uses_[memoryOf_[input]];
    }
    Group group;
    for (Instruction& member : members_) addMember(group, std::move(member));
    members_.clear();
    group.outer.inputs.push_back(flagsOf(groupRows_));
    auto body = std::make_shared<Program>(placeEpilogues(fuseElementwise(std::move(group.body), true)));
    group.outer.attributes = {{"body", ProgramPtr(body)},
                              {"split", group.split},
                              {"units", groupRows_.rows},
                              {"threads", threads_}};
    program_.instructions.push_back(std::move(group.outer));
    program_.instructions.insert(program_.instructions.end(), groupViews_.begin(), groupViews_.end());
    groupViews_.clear();
  }

  Program& program_;
  const Ints& rowCounts_;
  int threads_;
  RowSets sets_;
  RowDemand demand_;
  std::vector<int> producers_;
  ValueIds memoryOf_;
  /// Of each value's memory, outside the groups so far.
  std::vector<int> uses_;
  std::vector<bool> inGroup_;
  /// Whether the rows that are not needed may differ from what they would have been.
  std::vector<bool> hasGaps_;
  std::vector<Instruction> old_;
  std::vector<bool> isPlaced_;
  bool backward_ = false;
  RowSet groupRows_;
  std::vector<Instruction> members_;
  /// Reshapes of the group's results, which follow it.
  std::vector<Instruction> groupViews_;
  std::map<std::pair<ValueId, Shape>, ValueId> repeated_;
};

}  // namespace

Program skipPadding(Program program, int threads) {
  const Ints rowCounts = skippableRowCounts(program, threads);
  if (rowCounts.empty()) return program;
  PaddingSkipper(program, rowCounts, threads).run();
  return removeDeadCode(std::move(program));  // the reshapes of values that no longer leave a group
}

}  // namespace lz
