// A range of one axis of a tensor, followed through the ops that treat its positions one by one.
#pragma once

#include <optional>

#include "core/program.hpp"

namespace lz {

/// The positions from `first` to `first + count` of `size`. A reshape may have joined them with their
/// neighbours, so `axis` may run through them several times, and have `within` elements for each.
struct TensorPart {
  int axis = 0;
  int64_t size = 0;
  int64_t within = 1;
  int64_t first = 0;
  int64_t count = 0;

  bool operator==(const TensorPart&) const = default;
  TensorPart onAxis(int other) const { return {other, size, within, first, count}; }
  Type typeIn(Type whole) const;
};

using OptionalPart = std::optional<TensorPart>;

/// What a `Slice` reads or a `SliceGradient` writes, if that is one range of one axis. Likewise for a `Take`
/// of one constant index and its gradient.
OptionalPart partNamedBy(const Program& program, const Instruction& instruction);

/// For each input, the part that is enough to compute `part` of the first output, or none if all of it is
/// needed. Empty if the op cannot compute a part alone.
std::vector<OptionalPart> operandParts(const Program& program, const Instruction& instruction,
                                       const TensorPart& part);

/// The inverse: the part of the first output that `part` of one input goes into.
OptionalPart resultPart(const Program& program, const Instruction& instruction, int input,
                        const TensorPart& part);

/// The attributes with which the instruction computes only `part` of its first output.
Attributes attributesForPart(const Program& program, const Instruction& instruction, const TensorPart& part);

ValueId appendSlice(Program& program, ValueId whole, const TensorPart& part);
/// Zeros of type `whole` around `contents`.
ValueId appendZerosAround(Program& program, ValueId contents, const TensorPart& part, const Type& whole);

}  // namespace lz
