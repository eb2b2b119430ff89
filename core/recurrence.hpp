// The operands and results of the recurrent ops.
#pragma once

#include "core/attributes.hpp"
#include "lazulite/ops/recurrent.hpp"

namespace lz {

struct Recurrence {
  /// `Op::FusedRecurrent` takes those up to `kLengths`, and `Op::RecurrentGradient` all of them.
  /// `Op::Recurrent` takes the first two, and then the optional ones whose flag is set.
  enum Input : uint8_t {
    /// The input's share of the gates, [time, batch, gates * hidden].
    kGates,
    kWeight,
    kBias,
    kHidden,
    kCell,
    kLengths,
    kOutputGradient,
    kHiddenGradient,
    kCellGradient,
    kStates,
    kSaved,
  };
  /// The results of `Op::FusedRecurrent`; `Op::Recurrent` has the first three. The last two serve the
  /// gradient only: the hidden state before each step, and `savedVectors` further vectors of that size.
  enum Output : uint8_t { kOutput, kLastHidden, kLastCell, kAllStates, kAllSaved };
  /// The flags of `kBias` to `kLengths`.
  static constexpr const char* kOptional[] = {"has_bias", "has_hidden", "has_cell", "has_lengths"};

  explicit Recurrence(const Attributes& attributes)
      : cell(static_cast<RecurrentCell>(attributes.integer("cell"))), reverse(attributes.flag("reverse")) {}

  int64_t gates() const { return cell == RecurrentCell::Lstm ? 4 : cell == RecurrentCell::Gru ? 3 : 1; }
  int64_t savedVectors() const {
    return cell == RecurrentCell::Lstm ? 6 : cell == RecurrentCell::Gru ? 4 : 1;
  }
  /// The time of the given step.
  int64_t timeOf(int64_t step, int64_t steps) const { return reverse ? steps - 1 - step : step; }

  RecurrentCell cell;
  bool reverse;
};

}  // namespace lz
