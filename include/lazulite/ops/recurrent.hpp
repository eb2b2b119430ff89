// One direction of one recurrent layer, over a whole sequence.
#pragma once

#include "lazulite/varp.hpp"

namespace lz {

enum class RecurrentCell : uint8_t { Lstm = 0, Gru = 1, Tanh = 2, Relu = 3 };

/// As in PyTorch: an LSTM's gates are input, forget, cell and output; a GRU's are reset, update and new.
struct RecurrentWeights {
  /// [gates * hidden, features]
  VARP input;
  /// [gates * hidden, hidden]
  VARP hidden;
  /// [gates * hidden] each, or empty.
  VARP inputBias = {};
  VARP hiddenBias = {};
};

struct RecurrentOptions {
  /// The first state, [batch, hidden] each. Empty means zeros. Only an LSTM has `cell`.
  VARP hidden = {};
  VARP cell = {};
  /// Integers, [batch]. From its length on, a sequence's output is 0 and its state stands still.
  VARP lengths = {};
  /// Runs from each sequence's last step to its first.
  bool reverse = false;
  /// The input and the output are [batch, time, ...].
  bool batchFirst = false;
};

struct RecurrentResult {
  /// [time, batch, hidden]
  VARP output;
  /// The last state, [batch, hidden] each. `cell` is empty but for an LSTM.
  VARP hidden;
  VARP cell;
};

/// `x` is [time, batch, features].
RecurrentResult recurrent(RecurrentCell cell, const VARP& x, const RecurrentWeights& weights,
                          const RecurrentOptions& options = {});

}  // namespace lz
