// Stacks the recurrent op into layers and directions.
#include "lazulite/nn/recurrent.hpp"

#include <cmath>

#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/nn/layer_checks.hpp"

namespace lz {

Recurrent::Recurrent(RecurrentCell cell, int64_t inputSize, int64_t hiddenSize,
                     const RecurrentLayerOptions& options)
    : Module(cell == RecurrentCell::Lstm  ? "LSTM"
             : cell == RecurrentCell::Gru ? "GRU"
                                          : "RNN"),
      cell_(cell),
      options_(options) {
  requireAtLeast(1, type(), "the input's size", inputSize);
  requireAtLeast(1, type(), "the hidden size", hiddenSize);
  requireAtLeast(1, type(), "the number of layers", options.layers);
  requireProbability(type(), options.dropout);
  const int64_t rows = hiddenSize * (cell == RecurrentCell::Lstm ? 4 : cell == RecurrentCell::Gru ? 3 : 1);
  const int64_t ways = options.bidirectional ? 2 : 1;
  const double bound = 1 / std::sqrt(hiddenSize);
  for (int64_t i = 0; i < options.layers * ways; ++i) {
    const auto add = [&](std::string_view name, const Shape& shape) {
      return addParameter(message(name, "_l", i / ways, i % ways == 1 ? "_reverse" : ""),
                          randomUniform(shape, -bound, bound));
    };
    Direction& direction = directions_.emplace_back();
    direction.input = add("weight_ih", {rows, i < ways ? inputSize : hiddenSize * ways});
    direction.hidden = add("weight_hh", {rows, hiddenSize});
    if (!options.bias) continue;
    direction.inputBias = add("bias_ih", {rows});
    direction.hiddenBias = add("bias_hh", {rows});
  }
}

VARPS Recurrent::onForward(const VARPS& inputs) {
  const size_t stateCount = cell_ == RecurrentCell::Lstm ? 2 : 1;
  requireInputs(inputs, 1, stateCount + 2);
  VARPS states(inputs.begin() + 1, inputs.end());
  states.resize(stateCount + 1);
  const VARP lengths = states.back();
  states.pop_back();

  const VARP& sequence = inputs[0];
  for (const VARP& state : states) {
    if (state && (state.rank() != sequence.rank() || state.size(0) != std::ssize(directions_))) {
      fail<ShapeError>(type(), ": a first state has shape ", state.shape(),
                       " but needs the input's rank, and ", directions_.size(),
                       " (layers * directions) on its first axis");
    }
  }
  if (sequence.rank() != 2) return runBatch(sequence, states, lengths, options_.batchFirst);

  for (VARP& state : states) {
    if (state) state = unsqueeze(state, {1});
  }
  VARPS outputs = runBatch(unsqueeze(sequence, {1}), states, lengths, false);
  for (VARP& output : outputs) output = squeeze(output, {1});
  return outputs;
}

VARPS Recurrent::runBatch(VARP sequence, const VARPS& firstStates, const VARP& lengths,
                          bool batchFirst) const {
  const int64_t ways = options_.bidirectional ? 2 : 1;
  VARPS hiddens;
  VARPS cells;
  for (int64_t layer = 0; layer < options_.layers; ++layer) {
    if (layer > 0 && options_.dropout > 0) sequence = dropout(sequence, options_.dropout, getIsTraining());
    VARPS outputs;
    for (int64_t i = layer * ways; i < (layer + 1) * ways; ++i) {
      const auto first = [&](size_t which) {
        return which < firstStates.size() && firstStates[which] ? select(firstStates[which], 0, i) : VARP();
      };
      const Direction& own = directions_[i];
      const RecurrentResult result =
          recurrent(cell_, sequence, {own.input, own.hidden, own.inputBias, own.hiddenBias},
                    {first(0), first(1), lengths, i % ways == 1, batchFirst});
      outputs.push_back(result.output);
      hiddens.push_back(result.hidden);
      cells.push_back(result.cell);
    }
    sequence = ways == 1 ? outputs[0] : concat(outputs, -1);
  }
  VARPS results{sequence, stack(hiddens)};
  if (cell_ == RecurrentCell::Lstm) results.push_back(stack(cells));
  return results;
}

std::string Recurrent::settings() const {
  return message(directions_[0].input.size(1), ", ", directions_[0].hidden.size(1),
                 ", layers=", options_.layers, options_.bidirectional ? ", bidirectional" : "",
                 options_.batchFirst ? ", batch first" : "");
}

}  // namespace lz
