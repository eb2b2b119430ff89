// The functions that `Op::Activation` stands for. Its attributes "alpha" and "beta" are their settings.
#pragma once

#include <cstdint>

namespace lz {

/// Files store these by number, so a new one goes at the end.
enum class ActivationKind : uint8_t {
  LeakyRelu,
  /// `x` or `alpha * expm1(x / beta)`.
  Elu,
  Gelu,
  GeluTanh,
  Silu,
  Mish,
  Softplus,
  Softsign,
  LogSigmoid,
  HardSigmoid,
  HardSwish,
  Last = HardSwish,
};

}  // namespace lz
