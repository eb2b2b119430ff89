// Vectors of floats as wide as the target's, in the extension that GCC and Clang share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

namespace lz::portable {

using Size = std::ptrdiff_t;

#if defined(__AVX512F__)
inline constexpr Size kLanes = 16;
#elif defined(__AVX__)
inline constexpr Size kLanes = 8;
#else
inline constexpr Size kLanes = 4;
#endif

using Floats [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using Words [[gnu::vector_size(kLanes * sizeof(float))]] = std::int32_t;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr int kMostAxes = 16;

/// Memory that is one kernel's while it runs.
struct Scratch {
  float* data;
  Size count;
};

template <typename T>
T* at(unsigned char* memory, Size offset) {
  return reinterpret_cast<T*>(memory + offset);
}

template <typename T>
const T* at(const unsigned char* memory, Size offset) {
  return reinterpret_cast<const T*>(memory + offset);
}

inline Size lesser(Size a, Size b) { return a < b ? a : b; }

// In these, `V` is `Floats` or `float`.
template <typename V = Floats>
V load(const float* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <typename V>
void store(V value, float* to) {
  std::memcpy(to, &value, sizeof(V));
}

template <typename V = Floats>
V splat(float value) {
  return value - V{};
}

/// NaN stays.
template <typename V>
V clamped(V x, V low, V high) {
  const V raised = low > x ? low : x;
  return high < raised ? high : raised;
}

/// Calls `visit(V{}, index)` with whole vectors, and then with single floats.
template <typename Visit>
void forEachVector(Size count, Visit visit) {
  const Size whole = count - count % kLanes;
  for (Size i = 0; i < whole; i += kLanes) visit(Floats{}, i);
  for (Size i = whole; i < count; ++i) visit(0.0F, i);
}

}  // namespace lz::portable
