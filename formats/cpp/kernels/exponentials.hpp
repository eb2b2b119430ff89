// The exponential function and its relatives on vectors, which the C library would take a lane at a time.
#pragma once

#include "formats/cpp/kernels/map.hpp"

namespace lz::portable {

template <typename... Higher>
Floats polynomial([[maybe_unused]] Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(lowest);
  } else {
    return polynomial(x, higher...) * x + lowest;
  }
}

/// e^x = 2^n e^r, with r within ln(2)/2 of 0. Denormal results are 0.
inline constexpr auto kExp = [](Floats x) {
  const Floats least = splat(-87.3365F);
  const Floats most = splat(88.72283F);
  const Floats capped = x < most ? x : most;
  const Floats safe = capped > least ? capped : least;
  const Words n = __builtin_convertvector(safe * 1.44269504F + 127.5F, Words) - 127;
  const Floats whole = __builtin_convertvector(n, Floats);
  const Floats r = safe - whole * 0.693115234375F - whole * 3.19461833e-5F;
  const Floats power =
      polynomial(r, 1, 1.0F, 1 / 2.0F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F, 1 / 5040.0F);
  const auto scaled = reinterpret_cast<Floats>(reinterpret_cast<Words>(power) + n * (1 << 23));
  const Floats beyond = x + kInfinity;  // keeps a NaN
  const Floats result = x <= most ? scaled : beyond;
  return x < least ? Floats{} : result;
};

inline constexpr auto kSigmoid = [](Floats x) { return 1.0F / (1.0F + kExp(-x)); };

inline constexpr auto kTanh = [](Floats x) {
  const Floats far = 1.0F - 2.0F / (kExp(x + x) + 1.0F);
  // Near 0 that difference cancels, and the series takes over.
  const Floats near = x * polynomial(x * x, 1, -1 / 3.0F, 2 / 15.0F, -17 / 315.0F, 62 / 2835.0F);
  return x * x < 0.0625F ? near : far;
};

/// A rational fit. Past the limit, float32 cannot tell the result from 1.
inline constexpr auto kErf = [](Floats unlimited) {
  const Floats x = clamped(unlimited, splat(-3.925F), splat(3.925F));
  const Floats above = polynomial(x * x, 1.12837911F, 0.190594986F, 0.0527694635F, 0.00377260405F,
                                  0.000284844922F, 2.04602043e-6F);
  const Floats below =
      polynomial(x * x, 1, 0.502243161F, 0.114183232F, 0.0149833057F, 0.00116387114F, 3.80477759e-5F);
  const Floats fit = x * above / below;
  return clamped(x == unlimited ? fit : unlimited, splat(-1), splat(1));
};

}  // namespace lz::portable
