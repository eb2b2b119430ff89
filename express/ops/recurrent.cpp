// Recurrent layers. The input's share of the gates is one matmul over the whole sequence. The steps are one
// kernel each way in float32, and are otherwise unrolled.
#include "lazulite/ops/recurrent.hpp"

#include <utility>

#include "core/message.hpp"
#include "core/recurrence.hpp"
#include "express/ops/network.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

struct State {
  VARP hidden;
  VARP cell;
};

State advance(RecurrentCell cell, const VARP& fromInput, const VARP& fromHidden, const State& state) {
  if (cell == RecurrentCell::Tanh) return {tanh(fromInput + fromHidden), state.cell};
  if (cell == RecurrentCell::Relu) return {relu(fromInput + fromHidden), state.cell};
  const int64_t size = state.hidden.size(1);
  if (cell == RecurrentCell::Lstm) {
    const VARPS gates = split(fromInput + fromHidden, Ints(4, size), 1);
    const VARP memory = sigmoid(gates[1]) * state.cell + sigmoid(gates[0]) * tanh(gates[2]);
    return {sigmoid(gates[3]) * tanh(memory), memory};
  }
  const VARPS x = split(fromInput, Ints(3, size), 1);
  const VARPS h = split(fromHidden, Ints(3, size), 1);
  const VARP fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {fresh + sigmoid(x[1] + h[1]) * (state.hidden - fresh), state.cell};
}

// The first three results of `Op::FusedRecurrent`, from other ops.
VARPS unrolled(const VARPS& inputs, const Recurrence& recurrence) {
  const Shape shape = inputs[Recurrence::kGates].shape();
  const int64_t steps = shape[0];
  State state{inputs[Recurrence::kHidden], inputs[Recurrence::kCell]};
  if (steps == 0)
    return {zeros({0, shape[1], state.hidden.size(1)}, state.hidden.dtype()), state.hidden, state.cell};
  const VARP lengths =
      unsqueeze(apply(Op::CheckIndex, {inputs[Recurrence::kLengths]}, {{"size", steps + 1}}), {1});
  // Without elements, one step stands for any number.
  const int64_t taken = elementCount(shape) == 0 ? 1 : steps;
  const VARP& allGates = inputs[Recurrence::kGates];
  const VARPS gates = unbind(taken == steps ? allGates : slice(allGates, 0, 0, taken));
  VARPS outputs(taken);
  for (int64_t step = 0; step < taken; ++step) {
    const int64_t time = recurrence.timeOf(step, taken);
    const VARP active = lengths > time;
    const VARP fromHidden = linear(state.hidden, inputs[Recurrence::kWeight], inputs[Recurrence::kBias]);
    const State next = advance(recurrence.cell, where(active, gates[time], 0), fromHidden, state);
    outputs[time] = where(active, next.hidden, 0);
    state = {where(active, next.hidden, state.hidden), where(active, next.cell, state.cell)};
  }
  return {taken == steps ? stack(outputs) : expand(stack(outputs), {steps, 1, 1}), state.hidden, state.cell};
}

VARPS decomposeRecurrent(const VARPS& inputs, const Attributes& attributes) {
  const Type gates = inputs[0].type();
  const VARP blank = zeros({gates.shape[1], inputs[1].size(1)}, gates.dtype);
  const VARP noBias = zeros({gates.shape[2]}, gates.dtype);
  VARPS operands = {inputs[0], inputs[1], noBias, blank, blank, full({gates.shape[1]}, gates.shape[0])};
  for (size_t i = 0, next = 2; i < std::size(Recurrence::kOptional); ++i) {
    if (attributes.flag(Recurrence::kOptional[i])) operands[Recurrence::kBias + i] = inputs[next++];
  }
  if (Recurrence(attributes).cell != RecurrentCell::Gru && attributes.flag(Recurrence::kOptional[0])) {
    // It joins the other bias in the matmul's epilogue, and the two share one gradient.
    operands[Recurrence::kGates] = inputs[0] + std::exchange(operands[Recurrence::kBias], noBias);
  }
  if (gates.dtype != DType::Float32 || gates.count() == 0) return unrolled(operands, Recurrence(attributes));
  VARPS results = applyAll(Op::FusedRecurrent, operands, attributes);
  results.resize(Recurrence::kAllStates);
  return results;
}

Gradients fusedGradient(const Expr& node, const VARPS& dys) {
  VARPS operands = node.inputs();
  for (int i = 0; i < Recurrence::kAllStates; ++i)
    operands.push_back(dys[i] ? dys[i] : zerosLike(node.output(i)));
  operands.push_back(stopGradient(node.output(Recurrence::kAllStates)));
  operands.push_back(stopGradient(node.output(Recurrence::kAllSaved)));
  return applyAll(Op::RecurrentGradient, operands, node.attributes());
}

// For gradients of the gradient. It starts from the layer's operands, and has no use for what was saved.
VARPS decomposeRecurrentGradient(const VARPS& inputs, const Attributes& attributes) {
  const auto layer = [&](VARPS operands) {
    operands.push_back(inputs[Recurrence::kLengths]);
    return unrolled(operands, Recurrence(attributes));
  };
  return pullBack(layer, {inputs.begin(), inputs.begin() + Recurrence::kLengths},
                  {inputs.begin() + Recurrence::kOutputGradient, inputs.begin() + Recurrence::kStates});
}

}  // namespace

RecurrentResult recurrent(RecurrentCell cell, const VARP& x, const RecurrentWeights& weights,
                          const RecurrentOptions& options) {
  if (x.rank() != 3) {
    fail<ShapeError>("recurrent: the input must have a time, a batch and a feature axis, but has shape ",
                     declaredType(x).shape);
  }
  if (options.cell && cell != RecurrentCell::Lstm) fail("recurrent: only an LSTM has a cell state");
  if (options.lengths && !isInteger(options.lengths.dtype())) {
    fail<TypeError>("recurrent: the lengths must be integers, but are ", options.lengths.dtype());
  }
  const DType dtype = promote(x.dtype(), weights.input.dtype());
  const auto wide = [&](const VARP& each) { return each ? cast(each, widened(dtype)) : each; };
  const auto timeFirst = [&](const VARP& each) { return options.batchFirst ? transpose(each, 0, 1) : each; };

  VARPS operands = {linear(timeFirst(wide(x)), wide(weights.input), wide(weights.inputBias)),
                    wide(weights.hidden)};
  std::vector<Attribute> attributes = {{"cell", cell}, {"reverse", options.reverse}};
  const VARP optional[] = {wide(weights.hiddenBias), wide(options.hidden), wide(options.cell),
                           options.lengths ? cast(options.lengths, DType::Int64) : VARP()};
  for (size_t i = 0; i < std::size(optional); ++i) {
    if (!optional[i]) continue;
    operands.push_back(optional[i]);
    attributes.emplace_back(Recurrence::kOptional[i], true);
  }
  const VARPS results = applyAll(Op::Recurrent, operands, Attributes(std::move(attributes)));
  return {cast(timeFirst(results[0]), dtype), cast(results[1], dtype),
          cell == RecurrentCell::Lstm ? cast(results[2], dtype) : VARP()};
}

RuleRows recurrentRules() {
  return {
      {Op::Recurrent, nullptr, decomposeRecurrent},
      {Op::FusedRecurrent, nullptr, nullptr, fusedGradient},
      {Op::RecurrentGradient, nullptr, decomposeRecurrentGradient},
  };
}

}  // namespace lz
