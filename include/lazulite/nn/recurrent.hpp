// Stacked recurrent layers, in one or both directions.
#pragma once

#include "lazulite/module.hpp"
#include "lazulite/ops/recurrent.hpp"

namespace lz {

struct RecurrentLayerOptions {
  int64_t layers = 1;
  bool bias = true;
  bool batchFirst = false;
  /// Applied between layers.
  double dropout = 0;
  bool bidirectional = false;
};

/// Inputs: the sequence [time, batch, features], or [time, features]; then, each optional and possibly empty,
/// the first hidden state, an LSTM's first cell state, and the lengths [batch].
/// Outputs: the last layer's sequence, the last hidden state, and an LSTM's last cell state.
/// States are [layers * directions, batch, hidden].
class Recurrent : public Module {
 public:
  Recurrent(RecurrentCell cell, int64_t inputSize, int64_t hiddenSize,
            const RecurrentLayerOptions& options = {});
  LZ_CLONABLE(Recurrent)
  VARPS onForward(const VARPS& inputs) override;
  std::string settings() const override;
  const RecurrentLayerOptions& options() const { return options_; }

 private:
  struct Direction {
    Weight input;
    Weight hidden;
    Weight inputBias;
    Weight hiddenBias;
  };

  VARPS runBatch(VARP sequence, const VARPS& firstStates, const VARP& lengths, bool batchFirst) const;

  RecurrentCell cell_;
  RecurrentLayerOptions options_;
  std::vector<Direction> directions_;
};

template <RecurrentCell Cell>
struct RecurrentOf : Recurrent {
  RecurrentOf(int64_t inputSize, int64_t hiddenSize, const RecurrentLayerOptions& options = {})
      : Recurrent(Cell, inputSize, hiddenSize, options) {}
  LZ_CLONABLE(RecurrentOf)
};

using LSTM = RecurrentOf<RecurrentCell::Lstm>;
using GRU = RecurrentOf<RecurrentCell::Gru>;
using RNN = RecurrentOf<RecurrentCell::Tanh>;

}  // namespace lz
