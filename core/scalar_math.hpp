// Division, powers and shifts that have no vector instruction. None traps, whatever the operands.
// Generated code contains this file, so it keeps to C++17.
#pragma once

#include <cmath>
#include <type_traits>

namespace lz::scalar_math {

/// An integer divided by 0 gives 0, as in NumPy.
template <typename T>
T divide(T a, T b) {
  if (std::is_signed_v<T> && b == T(-1)) return static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a));
  return b == 0 ? 0 : a / b;
}

template <typename T>
T fmod(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
  }
}

/// Whether truncated and floored division differ, given the truncated remainder.
template <typename T>
bool roundsDown(T rest, T b) {
  if constexpr (std::is_signed_v<T>) return rest != 0 && (rest < 0) != (b < 0);
  return false;
}

template <typename T>
T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return roundsDown(rest, b) ? rest + b : rest;
}

template <typename T>
T floorDivide(T a, T b) {
  const T rest = fmod(a, b);
  const T correction = roundsDown(rest, b) ? 1 : 0;
  if constexpr (std::is_floating_point_v<T>) {
    return b == 0 ? a / b : std::nearbyint((a - rest) / b) - correction;
  } else {
    return divide(a, b) - correction;
  }
}

template <typename T>
T pow(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if constexpr (std::is_signed_v<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
    }
    using Unsigned = std::make_unsigned_t<T>;
    Unsigned result = 1;
    auto factor = static_cast<Unsigned>(base);
    for (auto left = static_cast<Unsigned>(exponent); left != 0; left >>= 1U, factor *= factor) {
      if ((left & 1U) != 0) result *= factor;
    }
    return static_cast<T>(result);
  }
}

template <typename T>
T shiftLeft(T a, T bits) {
  return static_cast<std::make_unsigned_t<T>>(bits) < 64 ? a << bits : 0;
}

template <typename T>
T shiftRight(T a, T bits) {
  return static_cast<std::make_unsigned_t<T>>(bits) < 64 ? a >> bits : (a >> 63) >> 1;
}

}  // namespace lz::scalar_math
