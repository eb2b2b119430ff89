// Which instructions compute each row of their results from the same row of their operands, once layouts are
// fixed.
#pragma once

#include "core/program.hpp"

namespace lz {

enum class RowRole : uint8_t {
  /// It has a row for each row of the result.
  Own,
  /// Every row reads all of it.
  Shared,
  /// It is broadcast along only some of the axes that make up the rows.
  Repeated,
};

/// How many leading axes make up `rows` rows, or 0 if none do.
int axesOfRows(const Shape& shape, int64_t rows);

/// One for each input. Empty if the instruction mixes `rows` rows.
std::vector<RowRole> rowRolesOf(const Program& program, const Instruction& instruction, int64_t rows);

/// Whether it multiplies the rows of its first input by a matrix that the others hold.
bool isRowProduct(const Program& program, const Instruction& instruction);

}  // namespace lz
