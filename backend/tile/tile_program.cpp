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

int64_t costOf(Op op) {
  return op >= Op::Sqrt && op <= Op::Sigmoid ? 12 : op >= Op::Divide && op <= Op::Atan2 ? 6 : 1;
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
    for (auto at = step.operands.begin(); at != step.operands.end(); ++at) {
      readers[*at] += std::find(step.operands.begin(), at, *at) == at ? 1 : 0;
    }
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
  Builder(TileProgram& program, const Program& body, int64_t columns)
      : program_(program), body_(body), columns_(columns), forms_(body.values.size()) {}

  void build() {
    program_.space = reshaped(spaceOf(body_));
    program_.count = elementCount(program_.space);
    for (const Instruction& instruction : body_.instructions) {
      program_.cost += costOf(instruction.op);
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

  Shape reshaped(Shape shape) const {
    if (columns_ == 0 || spaceOf(body_).back() == columns_) return shape;
    shape.push_back(shape.back() == 1 ? 1 : columns_);
    shape[shape.size() - 2] /= shape.back();
    return shape;
  }

  Shape shapeOf(ValueId id) const { return reshaped(body_.typeOf(id).shape); }
  DType dtypeOf(ValueId id) const { return body_.typeOf(id).dtype; }
  bool isPerRow(ValueId id) const { return body_.typeOf(id).count() != program_.count; }

  Ints stridesIn(ValueId id) const {
    const Shape shape = shapeOf(id);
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
    if (step.op == Op::Clamp || step.op == Op::Gate) {
      // No comparison with NaN holds, so not even an infinite value reaches a missing bound.
      const double low = instruction.attributes.real("low");
      const double high = instruction.attributes.real("high");
      step.low = low == -HUGE_VAL ? NAN : low;
      step.high = high == HUGE_VAL ? NAN : high;
    }
    const ValueIds& inputs = instruction.inputs;
    define(instruction, mapped(step, inputs, laneFor(inputs.back()), isPerRow(instruction.outputs[0])));
  }

  void cast(const Instruction& instruction) {
    const ValueId source = instruction.inputs[0];
    const ValueId result = instruction.outputs[0];
    const DType dtype = dtypeOf(result);
    const DType lane = laneOf(dtype);
    const bool perRow = isPerRow(result);
    if (dtype == lane && (forms_[source].empty() || laneFor(source) == lane)) {
      // Loading converts it.
      forms_[result].push_back(mapped({.op = Op::Expand}, {source}, lane, perRow));
      return;
    }
    const Form form = formOf(source, laneFor(source), perRow);
    if (dtype != lane) return defineNarrowed(result, form, lane);
    forms_[result].push_back(converted(form, lane));
  }

  void reduce(const Instruction& instruction) {
    const ValueId result = instruction.outputs[0];
    const DType lane = laneFor(instruction.inputs[0]);
    const Form operand = formOf(instruction.inputs[0], lane, false);
    const FoldKernels fold = foldKernels(instruction.op, lane);
    const int64_t count = body_.typeOf(result).count();
    const int64_t length = program_.count / count;
    if (shapeOf(result).back() == 1 && length == program_.columns() && length <= kLongestFusedRow) {
      program_.needsWholeRows = true;
      return define(instruction,
                    emit({.kind = Kind::FoldRows, .op = instruction.op, .fold = fold}, operand, lane, true));
    }
    const auto output = std::find(body_.outputs.begin(), body_.outputs.end(), result) - body_.outputs.begin();
    const bool cascades = instruction.op == Op::Sum && lane == DType::Float32 && length > kLongestPlainSum;
    program_.steps.push_back({.kind = Kind::Accumulate,
                              .result = static_cast<int>(program_.reductions.size()),
                              .operands = {operand.slot, operand.slot, operand.slot, operand.slot}});
    program_.reductions.push_back({static_cast<int>(output), instruction.op, stridesIn(result), count,
                                   dtypeOf(result), lane, fold, cascades});
  }

  void removeDeadSteps() {
    std::vector<bool> live(slotBytes_.size());
    for (const TileTransfer& store : program_.stores) live[store.slot] = true;
    const auto isDead = [&](const TileStep& step) {
      return step.kind != Kind::Accumulate && !live[step.result];
    };
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
      if (isDead(*step)) continue;
      for (const int operand : step->operands) live[operand] = true;
    }
    std::erase_if(program_.steps, isDead);
  }

  int64_t capacity() const {
    // A single step that works where its operands lie passes nothing through a register.
    const auto inPlace = [](const TileTransfer& transfer) {
      return transfer.dtype == transfer.lane && (transfer.isFull || transfer.perRow ||
                                                 std::count(transfer.strides.begin(), transfer.strides.end(),
                                                            0) == std::ssize(transfer.strides));
    };
    if (program_.steps.size() == 1 && std::all_of(program_.loads.begin(), program_.loads.end(), inPlace))
      return 8 * kTileElements;
    return program_.needsWholeRows ? std::max(program_.columns(), kTileElements) : kTileElements;
  }

  void assignRegisters() {
    const size_t end = program_.steps.size();
    std::vector<size_t> lastUse(slotBytes_.size());
    for (size_t i = 0; i < end; ++i) {
      for (const int operand : program_.steps[i].operands) lastUse[operand] = i;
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
      if (step.kind != Kind::Map && step.kind != Kind::Accumulate) assign(step.result);
      for (const int operand : step.operands) {
        if (lastUse[operand] != i) continue;
        idle.push_back(program_.registerOffsets[operand]);
        lastUse[operand] = end;
      }
      if (step.kind == Kind::Map) assign(step.result);
    }
  }

  TileProgram& program_;
  const Program& body_;
  int64_t columns_;
  std::vector<std::vector<Form>> forms_;
  std::vector<size_t> slotBytes_;
};

}  // namespace

Shape spaceOf(const Program& body) {
  return std::max_element(body.values.begin(), body.values.end(),
                          [](const Value& a, const Value& b) { return a.type.count() < b.type.count(); })
      ->type.shape;
}

TileProgram::TileProgram(const Program& body, int64_t columns) { Builder(*this, body, columns).build(); }

bool TileProgram::canOverwrite(int output, int input) const {
  const auto store = std::find_if(stores.begin(), stores.end(),
                                  [&](const TileTransfer& at) { return at.operand == output; });
  if (store == stores.end() || store->perRow) return false;
  const auto write = std::find_if(steps.begin(), steps.end(), [&](const TileStep& step) {
    return step.kind != Kind::Accumulate && step.result == store->slot;
  });
  return std::all_of(loads.begin(), loads.end(), [&](const TileTransfer& load) {
    if (load.operand != input) return true;
    const auto reads = [&](const TileStep& step) {
      return std::find(step.operands.begin(), step.operands.end(), load.slot) != step.operands.end();
    };
    return load.strides == store->strides && byteSize(load.dtype) == byteSize(store->dtype) &&
           std::none_of(write + (write->kind == Kind::Map ? 1 : 0), steps.end(), reads);
  });
}

}  // namespace lz
