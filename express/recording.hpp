// Between formulas and Programs that take any shapes: the form in which models are kept and stored.
#pragma once

#include "core/program.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// For its lifetime every op on this thread gives a formula and nothing is evaluated unless it is read:
/// no random key is drawn and no running statistic moves.
class RecordingScope {
 public:
  explicit RecordingScope(bool recording = true);
  ~RecordingScope();
  RecordingScope(const RecordingScope&) = delete;
  RecordingScope& operator=(const RecordingScope&) = delete;

 private:
  bool previous_;
};

struct Recording {
  /// Its inputs are the chosen ones, then one for each of `slots`. Values keep their variables' names.
  /// It has no internal op and no random key; it may have staged ops and attributes from operands.
  Program program;
  /// The parameters and buffers under the outputs, in order of first use. Constants are in the program.
  VARPS slots;
};

/// The graph from `inputs` (input slots, or any formulas to cut at) to `outputs`.
/// Throws if the outputs need an input slot that is not listed.
Recording record(const VARPS& inputs, const VARPS& outputs);

/// Applies each instruction of a recorded program to `inputs`, which checks it, and returns the outputs.
/// Only the types of the program's inputs and constants are read. Formulas get the values' names.
VARPS replay(const Program& program, const VARPS& inputs);
/// The same, but returns a variable for every value of the program.
VARPS replayAll(const Program& program, const VARPS& inputs);

/// `program` with every op that has a "training" attribute set to that mode.
Program withMode(Program program, bool training);

}  // namespace lz
