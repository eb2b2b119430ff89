// The element-wise functions that take one element at a time.
#pragma once

#include "core/scalar_math.hpp"
#include "formats/cpp/kernels/map.hpp"

namespace lz::portable {

template <typename T>
auto widened(T x) {
  using Integer = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  return static_cast<std::conditional_t<std::is_integral_v<T>, Integer, T>>(x);
}

/// Defined for every real number, as the runtime's cast is.
template <typename Integer>
inline constexpr auto kToInteger = [](double x) -> Integer {
  using Limits = std::numeric_limits<Integer>;
  if (std::abs(x) < 0x1p63) return static_cast<Integer>(static_cast<std::int64_t>(x));
  if (std::is_same_v<Integer, std::uint64_t> && x > 0 && x < 0x1p64) return static_cast<Integer>(x);
  return std::isnan(x) ? 0 : x > 0 ? Limits::max() : Limits::min();
};

inline constexpr auto kWhere = [](bool condition, auto a, auto b) { return condition ? a : b; };
inline constexpr auto kEqual = [](auto a, auto b) { return a == b; };
inline constexpr auto kNotEqual = [](auto a, auto b) { return a != b; };
inline constexpr auto kLess = [](auto a, auto b) { return a < b; };
inline constexpr auto kLessEqual = [](auto a, auto b) { return a <= b; };
inline constexpr auto kBitwiseAnd = [](auto a, auto b) { return a & b; };
inline constexpr auto kBitwiseOr = [](auto a, auto b) { return a | b; };
inline constexpr auto kBitwiseXor = [](auto a, auto b) { return a ^ b; };
inline constexpr auto kSign = [](auto a) { return kLess(decltype(a){}, a) - kLess(a, decltype(a){}); };
inline constexpr auto kAbs = [](auto a) { return std::signbit(a) ? -wrapping(a) : wrapping(a); };

inline constexpr auto kDivideIntegers = [](auto a, auto b) {
  return scalar_math::divide(widened(a), widened(b));
};
inline constexpr auto kFloorDivide = [](auto a, auto b) {
  return scalar_math::floorDivide(widened(a), widened(b));
};
inline constexpr auto kRemainder = [](auto a, auto b) {
  return scalar_math::remainder(widened(a), widened(b));
};
inline constexpr auto kFmod = [](auto a, auto b) { return scalar_math::fmod(widened(a), widened(b)); };
inline constexpr auto kPow = [](auto a, auto b) { return scalar_math::pow(widened(a), widened(b)); };
inline constexpr auto kShiftLeft = [](auto a, auto b) {
  return scalar_math::shiftLeft(widened(a), widened(b));
};
inline constexpr auto kShiftRight = [](auto a, auto b) {
  return scalar_math::shiftRight(widened(a), widened(b));
};

inline constexpr auto kFloor = [](auto a) { return std::floor(a); };
inline constexpr auto kCeil = [](auto a) { return std::ceil(a); };
inline constexpr auto kRound = [](auto a) { return std::nearbyint(a); };
inline constexpr auto kTrunc = [](auto a) { return std::trunc(a); };
inline constexpr auto kSqrt = [](auto a) { return std::sqrt(a); };
inline constexpr auto kAtan2 = [](auto a, auto b) { return std::atan2(a, b); };
inline constexpr auto kSigmoidOfDouble = [](double a) { return 1 / (1 + std::exp(-a)); };

}  // namespace lz::portable
