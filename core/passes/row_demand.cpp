// First forward, for where values are zero and which operands that makes needless; then backward.
#include "core/passes/row_demand.hpp"

#include <algorithm>
#include <optional>

#include "core/ops/fused_attention.hpp"
#include "core/passes/row_wise.hpp"
#include "core/passes/tensor_part.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

bool canMakeMask(Op op) {
  constexpr std::array kKernels = {Op::Transpose, Op::Iota, Op::CheckIndex, Op::Slice,  Op::Pad,
                                   Op::Concat,    Op::Roll, Op::Take,       Op::Gather, Op::Cumulative};
  const OpClass opClass = infoOf(op).opClass;
  return opClass == OpClass::Elementwise || opClass == OpClass::Reduction || opClass == OpClass::View ||
         std::ranges::count(kKernels, op) > 0;
}

class DemandFinder {
 public:
  DemandFinder(const Program& program, const Ints& rowCounts, RowSets& sets)
      : program_(program),
        rowCounts_(rowCounts),
        sets_(sets),
        producers_(producersOf(program)),
        memoryOf_(memoryUnderReshapes(program)),
        isEarly_(program.values.size()),
        isRead_(program.values.size()),
        enough_(program.instructions.size()),
        demand_{std::vector<RowSet>(program.values.size()), std::vector<RowSet>(program.values.size()), {}} {}

  RowDemand run() {
    findEarlyValues();
    for (size_t index = 0; index < enough_.size(); ++index) findZeros(index);
    for (const ValueId output : program_.outputs) need(output, {});
    for (const Update& update : program_.updates) need(update.value, {});
    for (size_t index = enough_.size(); index-- > 0;) findNeeds(index);
    return std::move(demand_);
  }

 private:
  const Shape& shapeOf(ValueId id) const { return program_.typeOf(id).shape; }

  /// Those that can be computed before anything else. A step gets the optimizer's inputs only at its pause.
  void findEarlyValues() {
    bool backward = false;
    for (const Instruction& instruction : program_.instructions) {
      backward |= instruction.op == Op::Pause;
      bool early = canMakeMask(instruction.op);
      for (const ValueId input : instruction.inputs) {
        if (producers_[input] < 0 && (!backward || program_.values[input].constant)) isEarly_[input] = true;
        early = early && isEarly_[input];
      }
      for (const ValueId output : instruction.outputs) isEarly_[output] = early;
    }
  }

  bool isMask(ValueId id) const {
    return isEarly_[id] && std::ranges::count(rowCounts_, program_.typeOf(id).count()) > 0;
  }

  bool isZeroConstant(ValueId id) const {
    const Tensor& constant = program_.values[memoryOf_[id]].constant;
    return constant && constant.count() == 1 && constant.item<double>() == 0;
  }

  /// `set` if the input has those rows of the result, or else the whole.
  RowSet ifOwn(const Instruction& instruction, size_t input, const RowSet& set) const {
    if (!set.isPartial() || instruction.op == Op::Reshape) return set;
    const std::vector<RowRole> roles = rowRolesOf(program_, instruction, set.rows);
    return !roles.empty() && roles[input] == RowRole::Own ? set : RowSet{};
  }

  RowSet nonzeroOf(ValueId id) {
    return isMask(id) ? sets_.whereNonzero(memoryOf_[id]) : demand_.nonzero[id];
  }

  RowSet nonzeroInput(const Instruction& instruction, size_t input) {
    return ifOwn(instruction, input, nonzeroOf(instruction.inputs[input]));
  }

  /// Where any of these inputs is not zero.
  RowSet nonzeroInputs(const Instruction& instruction, const Ints& inputs) {
    std::optional<RowSet> all;
    for (const int64_t input : inputs) {
      if (isZeroConstant(instruction.inputs[input])) continue;
      const RowSet own = nonzeroInput(instruction, input);
      if (!own.isPartial()) return {};
      all = all ? *all | own : own;
    }
    return all.value_or(RowSet{});
  }

  /// Of two factors with zeros, the later one is the gradient.
  RowSet nonzeroProduct(size_t index) {
    const Instruction& instruction = program_.instructions[index];
    const auto rank = [&](int input) {
      const ValueId id = instruction.inputs[input];
      return isEarly_[id] ? -1 : producers_[memoryOf_[id]];
    };
    const int later = rank(1) > rank(0) ? 1 : 0;
    for (const int factor : {later, 1 - later}) {
      const RowSet set = instruction.op == Op::MatMul ? nonzeroOf(instruction.inputs[factor])
                                                      : nonzeroInput(instruction, factor);
      if (set.isPartial()) return enough_[index][1 - factor] = set;
    }
    return {};
  }

  RowSet rowsWhereFalse(ValueId condition) {
    const int producer = producers_[memoryOf_[condition]];
    if (!isMask(condition) && producer >= 0 && program_.instructions[producer].op == Op::Expand) {
      const Instruction& expansion = program_.instructions[producer];
      const ValueId source = expansion.inputs[0];
      return isMask(source) ? ifOwn(expansion, 0, sets_.whereZero(memoryOf_[source])) : RowSet{};
    }
    return isMask(condition) ? sets_.whereZero(memoryOf_[condition]) : RowSet{};
  }

  RowSet nonzeroChoice(size_t index) {
    const Instruction& instruction = program_.instructions[index];
    std::vector<RowSet>& enough = enough_[index];
    enough[0] = nonzeroInputs(instruction, {1, 2});
    enough[1] = nonzeroInput(instruction, 0);
    enough[2] = ifOwn(instruction, 0, rowsWhereFalse(instruction.inputs[0]));
    if (enough[0].isPartial()) {
      // The condition can go without the rows only if the branches have their zeros there.
      enough[1] = enough[2] = {};
      return enough[0];
    }
    if (isZeroConstant(instruction.inputs[2])) return enough[1];
    return isZeroConstant(instruction.inputs[1]) ? enough[2] : RowSet{};
  }

  /// The rows of the whole that a slice's rows `within` are.
  RowSet slicedRows(const Instruction& instruction, ValueId whole, const RowSet& within) {
    const OptionalPart part = partNamedBy(program_, instruction);
    if (!part) return {};
    const int64_t rows = productOf(shapeOf(whole), 0, part->axis + 1);
    if (std::ranges::count(rowCounts_, rows) == 0) return {};
    return sets_.sliced(rows, {part->size, part->first, part->count}, within);
  }

  /// Rows are positions only in operands that lie as [sequences, positions, heads, size].
  AttendedRows attendedRows(const Instruction& instruction, RowSet queries) {
    const Attributes& attributes = instruction.attributes;
    const auto liesByPosition = [&](int input) {
      return shapeOf(instruction.inputs[input]).size() == 4 && attributes.has(FusedAttention::kHeadsInside) &&
             ((attributes.integer(FusedAttention::kHeadsInside) >> input) & 1) != 0;
    };
    const Shape& query = shapeOf(instruction.inputs[FusedAttention::kQuery]);
    if (!liesByPosition(FusedAttention::kQuery) || queries.rows != query[0] * query[1] ||
        (instruction.op == Op::AttentionGradient && !liesByPosition(FusedAttention::kGradient))) {
      queries = {};
    }
    if (!liesByPosition(FusedAttention::kKey) || !liesByPosition(FusedAttention::kValue))
      return {queries, {}};
    const Shape& key = shapeOf(instruction.inputs[FusedAttention::kKey]);
    const FusedAttention form(instruction.op, attributes, instruction.inputs.size());
    ValueId mask = form.hasMask ? instruction.inputs[form.mask] : kNoValue;
    if (form.hasMask) {
      const int64_t sequences = shapeOf(mask).size() == 4 ? shapeOf(mask)[0] : 1;
      mask = isEarly_[mask] && sequences == key[0] ? memoryOf_[mask] : kNoValue;
    }
    const RowSet counted = attributes.has(FusedAttention::kFirstQuery) ? RowSet{} : queries;
    return {queries, sets_.seenKeys(key[0], key[1], mask, attributes.flag("causal"), counted)};
  }

  void attend(size_t index, const RowSet& queries) {
    const AttendedRows rows = demand_.attention[index] = attendedRows(program_.instructions[index], queries);
    enough_[index][FusedAttention::kQuery] = rows.queries;
    enough_[index][FusedAttention::kKey] = enough_[index][FusedAttention::kValue] = rows.keys;
  }

  /// A weight's gradient sums over the rows of both operands.
  void findZeroSteps(size_t index) {
    const Instruction& instruction = program_.instructions[index];
    const Shape& a = shapeOf(instruction.inputs[0]);
    if (a.size() != 2 || shapeOf(instruction.inputs[1]).size() != 2 ||
        instruction.attributes.flag("transpose_b"))
      return;
    if (nonzeroProduct(index).rows != a[0]) std::ranges::fill(enough_[index], RowSet{});
  }

  RowSet nonzeroResult(size_t index) {
    const Instruction& instruction = program_.instructions[index];
    switch (instruction.op) {
      case Op::MatMul:
        if (instruction.attributes.flag("transpose_a")) findZeroSteps(index);
        [[fallthrough]];
      case Op::PackedMatMul:
      case Op::Reshape:
      case Op::Transpose:
      case Op::Expand:
      case Op::Cast:
      case Op::Negative:
      case Op::Sum:
      case Op::Slice:
      case Op::Split:
        return nonzeroInput(instruction, 0);
      case Op::Divide:
      case Op::Gate:
        return enough_[index][1] = nonzeroInput(instruction, 0);
      case Op::Multiply:
        return nonzeroProduct(index);
      case Op::MulAdd:
        return nonzeroProduct(index) | nonzeroInput(instruction, 2);
      case Op::Add:
      case Op::Subtract:
      case Op::Concat:
        return nonzeroInputs(instruction, allAxes(static_cast<int>(instruction.inputs.size())));
      case Op::Scatter:
        return nonzeroInputs(instruction, {0, 2});
      case Op::Where:
        return nonzeroChoice(index);
      case Op::SliceGradient:
        return slicedRows(instruction, instruction.outputs[0], nonzeroOf(instruction.inputs[0]));
      default:
        return {};
    }
  }

  void findZeros(size_t index) {
    const Instruction& instruction = program_.instructions[index];
    enough_[index].resize(instruction.inputs.size());
    if (instruction.op == Op::AttentionGradient) {
      attend(index, nonzeroOf(instruction.inputs[FusedAttention::kGradient]));
      for (size_t i = 0; i < instruction.outputs.size(); ++i)
        demand_.nonzero[instruction.outputs[i]] = enough_[index][i];
    } else if (!isMask(instruction.outputs[0])) {
      const RowSet set = nonzeroResult(index);
      for (const ValueId output : instruction.outputs) demand_.nonzero[output] = set;
    }
  }

  void need(ValueId id, RowSet set) {
    // Any integer will not do: it may be an index or a divisor.
    const DType dtype = program_.typeOf(id).dtype;
    if (!isFloating(dtype) && dtype != DType::Bool) set = {};
    demand_.needed[id] = isRead_[id] ? demand_.needed[id] | set : set;
    isRead_[id] = true;
  }

  void findNeeds(size_t index) {
    const Instruction& instruction = program_.instructions[index];
    std::optional<RowSet> wanted;
    for (const ValueId output : instruction.outputs) {
      if (isRead_[output]) wanted = wanted ? *wanted | demand_.needed[output] : demand_.needed[output];
    }
    const RowSet rows = wanted.value_or(RowSet{});
    for (const ValueId output : instruction.outputs) demand_.needed[output] = rows;
    if (instruction.op == Op::FusedAttention) attend(index, rows);
    if (instruction.op == Op::Slice && !ifOwn(instruction, 0, rows).isPartial())
      return need(instruction.inputs[0], slicedRows(instruction, instruction.inputs[0], rows));

    const bool isElementwise = infoOf(instruction.op).opClass == OpClass::Elementwise;
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const RowSet& enough = enough_[index][i];
      const RowSet passed = ifOwn(instruction, i, isElementwise && !rows.isPartial() ? enough : rows);
      need(instruction.inputs[i], isElementwise || passed.isPartial() ? passed : enough);
    }
  }

  const Program& program_;
  const Ints& rowCounts_;
  RowSets& sets_;
  std::vector<int> producers_;
  ValueIds memoryOf_;
  std::vector<bool> isEarly_;
  std::vector<bool> isRead_;
  /// For each input of each instruction, the rows from which the whole result follows.
  std::vector<std::vector<RowSet>> enough_;
  RowDemand demand_;
};

}  // namespace

RowDemand findRowDemand(const Program& program, const Ints& rowCounts, RowSets& sets) {
  return DemandFinder(program, rowCounts, sets).run();
}

}  // namespace lz
