// The bias, residual and activation that most layers end with. They are so cheap that a pass over the result
// costs more than they do, so kernels apply them before a result leaves the registers.
#pragma once

#include <cmath>

#include "backend/kernel.hpp"

namespace lz {

/// With `x = result + bias + addend`: `clamp(x)`, or with a slope `x * clamp(x * slope + offset)`.
struct Finish {
  /// One for each column. Without it there is nothing to finish.
  const float* bias = nullptr;
  /// Optional, and laid out like the result.
  const float* addend = nullptr;
  float low = -INFINITY;
  float high = INFINITY;
  bool gates = false;
  float slope = 0;
  float offset = 0;

  explicit operator bool() const { return bias != nullptr; }

  /// For the part of the result that starts at `column` of `row`.
  Finish from(int64_t row, int64_t column, int64_t rowStride) const {
    Finish part = *this;
    if (bias != nullptr) part.bias += column;
    if (addend != nullptr) part.addend += row * rowStride + column;
    return part;
  }
};

/// A side of a `BlockKernel` whose result is float32.
class Finisher {
 public:
  virtual ~Finisher() = default;
  virtual bool canFinish() const { return true; }
  virtual void runFinished(const Buffers& buffers, const Finish& finish, BlockDone done) const = 0;
};

struct Program;

/// As `attachEpilogue`, for a fused op whose `body` is a `Finish` of its only output. Otherwise null.
KernelPtr attachFinish(const std::shared_ptr<const Kernel>& head, int headInputs, const Type& result,
                       const Program& body, int resultInput);

}  // namespace lz
