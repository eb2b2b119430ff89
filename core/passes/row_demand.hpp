// Finds the rows of each value that can reach an output or an update.
//
// A row cannot if it only meets zeros, as under a masked mean or a padded position's gradient, if a `where`
// or a slice leaves it out, or if attention gives its key no weight. So it may hold any finite numbers.
#pragma once

#include "core/passes/row_sets.hpp"

namespace lz {

struct AttendedRows {
  RowSet queries;
  RowSet keys;
};

struct RowDemand {
  /// For each value.
  std::vector<RowSet> needed;
  /// For each value, the rows outside of which it is zero.
  std::vector<RowSet> nonzero;
  /// By the index of the instruction, forward or backward.
  std::map<size_t, AttendedRows> attention;
};

/// Masks are followed only if they have one of `rowCounts` elements, and follow cheaply from inputs of the
/// forward pass.
RowDemand findRowDemand(const Program& program, const Ints& rowCounts, RowSets& sets);

}  // namespace lz
