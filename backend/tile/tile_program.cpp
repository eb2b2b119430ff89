#include "backend/tile/tile_program.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/memory_pool.hpp"
#include "core/passes/fusion_group.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

// 4 KB of float32: a step's call is then a small part of its time, and several registers fit in L1.
constexpr int64_t kTileElements = 1024;
constexpr int64_t kLongestPlainSum = 1024;

using Kind = TileStep::Kind;

/// Whether the result of an op on a narrow dtype fits it without rounding or wrapping.
bool staysInRange(Op op) {
  constexpr std::array kExact = {Op::Expand, Op::Where, Op::Gate,       Op::Maximum,   Op::Minimum,
                                 Op::Max,    Op::Min,   Op::BitwiseAnd, Op::BitwiseOr, Op::BitwiseXor,
                                 Op::Equal,  Op::Less,  Op::NotEqual,   Op::LessEqual, Op::Sign};
  return std::find(kExact.begin(), kExact.end(), op) != kExact.end();
}

bool isFoldedWithinTile(const Type& reduced, const Shape& space) {
  return reduced.shape.back() == 1 && reduced.count() * space.back() == elementCount(space) &&
         space.back() <= kLongestFusedRow;
}

/// No comparison with NaN holds, so not even an infinite value reaches a missing bound.
void takeBounds(TileStep& step, const Instruction& instruction) {
  const double low = instruction.attributes.real("low");
  const double high = instruction.attributes.real("high");
  step.low = low == -HUGE_VAL ? NAN : low;
  step.high = high == HUGE_VAL ? NAN : high;
}

/// Makes `second` compute `first` too, if there is a loop for the two.
bool absorb(TileStep& second, const TileStep& first) {
  TileStep pair = second;
  const bool commutes = pair.op == Op::Add || pair.op == Op::Multiply || pair.op == Op::MulAdd;
  if (commutes && pair.operands[1] == first.result) std::swap(pair.operands[0], pair.operands[1]);
  std::vector<int> operands(first.operands.begin(), first.operands.begin() + arityOf(first.op));
  unsigned fed = 0;
  for (int i = 0; i < arityOf(pair.op); ++i) {
    if (pair.operands[i] == first.result) {
      fed |= 1U << i;
    } else {
      operands.push_back(pair.operands[i]);
    }
  }
  pair.map = pairKernel(first.op, pair.op, fed);
  if (pair.map == nullptr) return false;
  operands.resize(kMostMapOperands, operands[0]);
  std::copy(operands.begin(), operands.end(), pair.operands.begin());
  if (first.op == Op::Clamp) std::tie(pair.low, pair.high) = std::pair(first.low, first.high);
  pair.op = Op::Fused;
  second = pair;
  return true;
}

/// The absorbed steps are left dead.
void pairCheapSteps(TileProgram& program, size_t slots) {
  std::vector<int> readers(slots);
  for (const TileTransfer& store : program.stores) ++readers[store.slot];
  for (const TileStep& step : program.steps) {
    const std::span<const int> reads = program.readsOf(step);
    for (auto at = reads.begin(); at != reads.end(); ++at)
      readers[*at] += std::find(reads.begin(), at, *at) == at ? 1 : 0;
  }
  std::vector<const TileStep*> producers(slots);
  for (TileStep& step : program.steps) {
    if (step.kind != Kind::Map || step.lane != DType::Float32) continue;
    for (const int operand : step.operands) {
      if (producers[operand] != nullptr && readers[operand] == 1 && absorb(step, *producers[operand])) break;
    }
    producers[step.result] = &step;
  }
}

class Builder {
 public:
  Builder(TileProgram& program, const Program& body)
      : program_(program), body_(body), forms_(body.values.size()) {}

  void build() {
    program_.space = spaceOf(body_);
    program_.count = elementCount(program_.space);
    std::vector<bool> absorbed;
    const std::vector<ChainMatch> matches = findChains(body_, absorbed);
    for (size_t i = 0; i < matches.size(); ++i) {
      const Instruction& instruction = body_.instructions[i];
      program_.cost += elementwiseCost(instruction.op);
      if (matches[i].chain != nullptr) chain(matches[i]);
      if (absorbed[i]) continue;
      if (infoOf(instruction.op).opClass == OpClass::Reduction) {
        reduce(instruction);
      } else if (instruction.op == Op::Cast) {
        cast(instruction);
      } else {
        map(instruction);
      }
    }
    for (int output = 0; output < std::ssize(body_.outputs); ++output) {
      const ValueId id = body_.outputs[output];
      if (forms_[id].empty()) continue;
      const auto ready = std::find_if(forms_[id].begin(), forms_[id].end(), [&](const Form& form) {
        return form.lane == dtypeOf(id) && form.perRow == isPerRow(id);
      });
      program_.stores.push_back(
          transfer(output, id, ready != forms_[id].end() ? *ready : forms_[id][0], true));
    }
    removeDeadSteps();
    pairCheapSteps(program_, slotBytes_.size());
    removeDeadSteps();
    leaveChainOperandsInPlace();
    program_.capacity = std::min(program_.count, capacity());
    assignRegisters();
  }

 private:
  /// A slot that holds a value.
  struct Form {
    int slot;
    DType lane;
    bool perRow;
  };

  const Shape& shapeOf(ValueId id) const { return body_.typeOf(id).shape; }
  DType dtypeOf(ValueId id) const { return body_.typeOf(id).dtype; }
  bool isPerRow(ValueId id) const { return body_.typeOf(id).count() != program_.count; }

  Ints stridesIn(ValueId id) const {
    const Shape& shape = shapeOf(id);
    Ints strides = stridesOf(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      strides[axis] *= shape[axis] == program_.space[axis] ? 1 : 0;
    return strides;
  }

  TileTransfer transfer(int operand, ValueId id, const Form& form, bool stores) const {
    const DType dtype = dtypeOf(id);
    const Converter convert = stores ? tileConverter(form.lane, dtype) : tileConverter(dtype, form.lane);
    return {operand,   form.slot, form.perRow,     stridesIn(id),       dtype,
            form.lane, convert,   byteSize(dtype), byteSize(form.lane), !isPerRow(id)};
  }

  Form newForm(DType lane, bool perRow) {
    slotBytes_.push_back(byteSize(lane));
    return {static_cast<int>(slotBytes_.size() - 1), lane, perRow};
  }

  Form emit(TileStep step, const Form& operand, DType lane, bool perRow) {
    const Form result = newForm(lane, perRow);
    step.result = result.slot;
    step.lane = lane;
    step.perRow = perRow;
    if (step.kind != Kind::Map) step.operands.fill(operand.slot);
    program_.steps.push_back(step);
    return result;
  }

  Form converted(const Form& form, DType dtype) {
    return emit({.kind = Kind::Convert, .convert = tileConverter(form.lane, dtype)}, form, dtype,
                form.perRow);
  }

  /// Rounds or wraps as a tensor of `dtype` would, so that fusing changes no result.
  void defineNarrowed(ValueId id, const Form& form, DType lane) {
    const Form narrow = converted(form, dtypeOf(id));
    forms_[id] = {converted(narrow, lane), narrow};
  }

  Form formOf(ValueId id, DType lane, bool perRow) {
    for (const Form& form : forms_[id]) {
      if (form.lane == lane && form.perRow == perRow) return form;
    }
    const auto input = std::find(body_.inputs.begin(), body_.inputs.end(), id);
    Form form = input != body_.inputs.end() ? newForm(lane, perRow) : forms_[id][0];
    if (input != body_.inputs.end()) {
      program_.loads.push_back(transfer(static_cast<int>(input - body_.inputs.begin()), id, form, false));
    }
    if (form.lane != lane) form = converted(form, lane);
    if (form.perRow != perRow) form = emit({.kind = Kind::Spread}, form, lane, false);
    forms_[id].push_back(form);
    return form;
  }

  /// A bool stays in the lane in which it was made.
  DType laneFor(ValueId id) const { return forms_[id].empty() ? laneOf(dtypeOf(id)) : forms_[id][0].lane; }

  void define(const Instruction& instruction, Form form) {
    const DType dtype = dtypeOf(instruction.outputs[0]);
    if (dtype != form.lane && !staysInRange(instruction.op))
      return defineNarrowed(instruction.outputs[0], form, form.lane);
    forms_[instruction.outputs[0]].push_back(form);
  }

  Form mapped(TileStep step, const ValueIds& inputs, DType lane, bool perRow) {
    for (size_t i = 0; i < step.operands.size(); ++i) {
      step.operands[i] = formOf(inputs[std::min(i, inputs.size() - 1)], lane, perRow).slot;
    }
    step.map = mapKernel(step.op, lane);
    return emit(step, {}, lane, perRow);
  }

  void map(const Instruction& instruction) {
    TileStep step{.op = instruction.op};
    if (step.op == Op::Clamp || step.op == Op::Gate) takeBounds(step, instruction);
    const ValueIds& inputs = instruction.inputs;
    if (step.op == Op::Quantize) {
      step.low = instruction.attributes.real("low");
      step.high = instruction.attributes.real("high");
    }
    define(instruction, mapped(step, inputs, laneFor(inputs.back()), isPerRow(instruction.outputs[0])));
  }

  void cast(const Instruction& instruction) {
    const ValueId source = instruction.inputs[0];
    const ValueId result = instruction.outputs[0];
    const DType dtype = dtypeOf(result);
    const DType lane = laneOf(dtype);
    const bool perRow = isPerRow(result);
    const auto input = std::ranges::find(body_.inputs, source);
    if (dtype == lane && input != body_.inputs.end()) {
      // Loading converts it. The source's other readers keep its own lane.
      Form form = newForm(lane, perRow);
      program_.loads.push_back(transfer(static_cast<int>(input - body_.inputs.begin()), source, form, false));
      // Only a step writes to an output.
      if (std::ranges::count(body_.outputs, result) > 0) {
        TileStep copy{.op = Op::Expand, .map = mapKernel(Op::Expand, lane)};
        copy.operands.fill(form.slot);
        form = emit(copy, form, lane, perRow);
      }
      return forms_[result].push_back(form);
    }
    if (dtype == lane && laneFor(source) == lane)
      return forms_[result].push_back(mapped({.op = Op::Expand}, {source}, lane, perRow));
    // Bytes go straight to floats.
    const auto bytes = std::ranges::find(forms_[source], DType::UInt8, &Form::lane);
    if (dtype == DType::Float32 && bytes != forms_[source].end() && bytes->perRow == perRow)
      return forms_[result].push_back(converted(*bytes, lane));
    const Form form = formOf(source, laneFor(source), perRow);
    if (dtype != lane) return defineNarrowed(result, form, lane);
    forms_[result].push_back(converted(form, lane));
  }

  void reduce(const Instruction& instruction) {
    const ValueId result = instruction.outputs[0];
    const DType lane = laneFor(instruction.inputs[0]);
    const Form operand = formOf(instruction.inputs[0], lane, false);
    if (isFoldedWithinTile(body_.typeOf(result), program_.space)) {
      program_.needsWholeRows = true;
      return define(
          instruction,
          emit({.kind = Kind::FoldRows, .op = instruction.op, .fold = foldKernels(instruction.op, lane)},
               operand, lane, true));
    }
    program_.steps.push_back({.kind = Kind::Accumulate,
                              .result = addReduction(instruction.op, result, lane),
                              .operands = {operand.slot, operand.slot, operand.slot, operand.slot}});
  }

  int addReduction(Op op, ValueId result, DType lane) {
    const auto output = std::find(body_.outputs.begin(), body_.outputs.end(), result) - body_.outputs.begin();
    const int64_t count = body_.typeOf(result).count();
    const bool cascades =
        op == Op::Sum && lane == DType::Float32 && program_.count / count > kLongestPlainSum;
    program_.reductions.push_back({static_cast<int>(output), op, stridesIn(result), count, dtypeOf(result),
                                   lane, foldKernels(op, lane), cascades});
    return static_cast<int>(program_.reductions.size() - 1);
  }

  void chain(const ChainMatch& match) {
    const std::vector<Chain::Node>& nodes = match.chain->nodes;
    TileStep step{.kind = Kind::Chain, .result = static_cast<int>(program_.chains.size())};
    TileChain chain{match.chain};
    const auto countOf = [&](Op op) {
      return static_cast<size_t>(std::ranges::count(nodes, op, &Chain::Node::op));
    };
    chain.streams = countOf(Op::Placeholder);
    chain.isScalar.resize(countOf(Op::Literal));
    chain.operands.resize(chain.streams + chain.isScalar.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      const ValueId id = match.values[i];
      const size_t number = nodes[i].operands[0];
      if (nodes[i].op == Op::Literal) chain.isScalar[number] = shapeOf(id).back() == 1;
      if (nodes[i].isOperand())
        chain.operands[number + (nodes[i].op == Op::Literal ? chain.streams : 0)] =
            formOf(id, DType::Float32, false).slot;
      if (nodes[i].op == Op::Clamp || nodes[i].op == Op::Gate)
        takeBounds(step, body_.instructions[producersOf(body_)[id]]);
    }
    for (const int node : match.chain->results) {
      forms_[match.values[node]] = {newForm(DType::Float32, false)};
      chain.results.push_back(forms_[match.values[node]][0].slot);
    }
    for (const int node : match.chain->totals)
      chain.reductions.push_back(addReduction(Op::Sum, match.values[node], dtypeOf(match.values[node])));
    program_.chains.push_back(std::move(chain));
    program_.steps.push_back(step);
  }

  void leaveChainOperandsInPlace() {
    std::vector<bool> needsRegister(slotBytes_.size());
    for (const TileStep& step : program_.steps) {
      if (step.kind == Kind::Chain) continue;
      for (const int slot : program_.readsOf(step)) needsRegister[slot] = true;
      for (const int slot : program_.writesOf(step)) needsRegister[slot] = true;
    }
    for (auto* transfers : {&program_.loads, &program_.stores}) {
      for (TileTransfer& transfer : *transfers) {
        transfer.staysInPlace =
            !needsRegister[transfer.slot] && transfer.dtype == transfer.lane && transfer.strides.back() == 1;
      }
    }
  }

  void removeDeadSteps() {
    std::vector<bool> live(slotBytes_.size());
    for (const TileTransfer& store : program_.stores) live[store.slot] = true;
    const auto isDead = [&](const TileStep& step) {
      const bool reduces = step.kind == Kind::Accumulate ||
                           (step.kind == Kind::Chain && !program_.chains[step.result].reductions.empty());
      return !reduces && std::ranges::none_of(program_.writesOf(step), [&](int slot) { return live[slot]; });
    };
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
      if (isDead(*step)) continue;
      for (const int operand : program_.readsOf(*step)) live[operand] = true;
    }
    std::erase_if(program_.steps, isDead);
    std::erase_if(program_.loads, [&](const TileTransfer& load) { return !live[load.slot]; });
  }

  int64_t capacity() const {
    // A single step that works where its operands lie passes nothing through a register.
    const auto inPlace = [](const TileTransfer& transfer) {
      return transfer.dtype == transfer.lane && (transfer.isFull || transfer.perRow ||
                                                 std::count(transfer.strides.begin(), transfer.strides.end(),
                                                            0) == std::ssize(transfer.strides));
    };
    const bool hasChain = std::ranges::count(program_.steps, Kind::Chain, &TileStep::kind) > 0;
    if (program_.steps.size() == 1 && (hasChain || std::ranges::all_of(program_.loads, inPlace)))
      return 8 * kTileElements;
    if (hasChain && program_.space.size() > 1)
      return std::clamp(kChainRows * program_.columns(), kTileElements, 4 * kTileElements);
    return program_.needsWholeRows ? std::max(program_.columns(), kTileElements) : kTileElements;
  }

  void assignRegisters() {
    const size_t end = program_.steps.size();
    std::vector<size_t> lastUse(slotBytes_.size());
    for (size_t i = 0; i < end; ++i) {
      for (const int operand : program_.readsOf(program_.steps[i])) lastUse[operand] = i;
    }
    for (const TileTransfer& store : program_.stores) lastUse[store.slot] = end;
    // A spread value may repeat within the tile, so nothing can be computed over it in place.
    for (const TileStep& step : program_.steps) {
      if (step.kind == Kind::Spread) lastUse[step.result] = end;
    }

    // The gap keeps registers from competing for the same cache sets.
    const size_t widest = *std::max_element(slotBytes_.begin(), slotBytes_.end());
    const size_t size = roundUp(program_.capacity, kPeriodUnit) * widest + 5 * kAlignment;
    std::vector<size_t> idle;
    program_.registerOffsets.resize(slotBytes_.size());
    const auto assign = [&](int slot) {
      if (idle.empty()) idle.push_back(std::exchange(program_.registerBytes, program_.registerBytes + size));
      program_.registerOffsets[slot] = idle.back();
      idle.pop_back();
    };
    // A load's register lasts from tile to tile.
    for (const TileTransfer& load : program_.loads) {
      lastUse[load.slot] = end;
      assign(load.slot);
    }
    for (size_t i = 0; i < end; ++i) {
      const TileStep& step = program_.steps[i];
      // Only a map can work in place.
      if (step.kind != Kind::Map) std::ranges::for_each(program_.writesOf(step), assign);
      for (const int operand : program_.readsOf(step)) {
        if (lastUse[operand] != i) continue;
        idle.push_back(program_.registerOffsets[operand]);
        lastUse[operand] = end;
      }
      if (step.kind == Kind::Map) assign(step.result);
    }
  }

  TileProgram& program_;
  const Program& body_;

  std::vector<std::vector<Form>> forms_;
  std::vector<size_t> slotBytes_;
};

}  // namespace

bool reducesWholeRows(const Program& body) {
  const Shape space = spaceOf(body);
  return std::ranges::any_of(body.instructions, [&](const Instruction& instruction) {
    return infoOf(instruction.op).opClass == OpClass::Reduction &&
           isFoldedWithinTile(body.typeOf(instruction.outputs[0]), space);
  });
}

TileProgram::TileProgram(const Program& body, int64_t columns) {
  if (columns == 0 || spaceOf(body).back() == columns) {
    Builder(*this, body).build();
    return;
  }
  Program split = body;
  for (Value& value : split.values) {
    Shape& shape = value.type.shape;
    shape.push_back(shape.back() == 1 ? 1 : columns);
    shape[shape.size() - 2] /= shape.back();
  }
  Builder(*this, split).build();
}

std::span<const int> TileProgram::readsOf(const TileStep& step) const {
  if (step.kind == Kind::Chain) return chains[step.result].operands;
  return step.operands;
}

std::span<const int> TileProgram::writesOf(const TileStep& step) const {
  if (step.kind == Kind::Chain) return chains[step.result].results;
  return {&step.result, step.kind == Kind::Accumulate ? 0U : 1U};
}

bool TileProgram::canOverwrite(int output, int input) const {
  const auto store = std::find_if(stores.begin(), stores.end(),
                                  [&](const TileTransfer& at) { return at.operand == output; });
  if (store == stores.end() || store->perRow) return false;
  const auto write = std::find_if(steps.begin(), steps.end(), [&](const TileStep& step) {
    return std::ranges::count(writesOf(step), store->slot) > 0;
  });
  return std::all_of(loads.begin(), loads.end(), [&](const TileTransfer& load) {
    if (load.operand != input) return true;
    const auto reads = [&](const TileStep& step) { return std::ranges::count(readsOf(step), load.slot) > 0; };
    return load.strides == store->strides && byteSize(load.dtype) == byteSize(store->dtype) &&
           std::none_of(write + (write->kind == Kind::Map || write->kind == Kind::Chain ? 1 : 0), steps.end(),
                        reads);
  });
}

}  // namespace lz
