// Transposition, slices, padding, joining, splitting and rolling, each as a list of strided copies.
#pragma once

#include <vector>

#include "core/op_table.hpp"

namespace lz {

/// In elements. A stride may be negative, and in a source 0.
struct StridedView {
  Ints strides;
  int64_t offset = 0;
};

struct Move {
  /// Sources besides the inputs: what earlier phases wrote to the first output, and the filler.
  static constexpr int kOutput = -1;
  static constexpr int kFiller = -2;

  /// Never empty.
  Shape shape;
  int source = 0;
  StridedView from;
  int output = 0;
  StridedView to;
};

struct Moves {
  /// A phase starts once the one before it is done.
  std::vector<std::vector<Move>> phases = std::vector<std::vector<Move>>(1);
  Scalar filler = 0;
  /// The first phase only copies the first input to the output, which may have its memory.
  bool startsFromInput = false;
};

/// The ops that `movesOf` takes.
std::vector<Op> opsThatMove();
Moves movesOf(Op op, const Attributes& attributes, const Types& inputs, const Types& outputs);

}  // namespace lz
