#include "core/element_types.hpp"

#include <limits>

namespace lz {
namespace {

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <typename To, typename From>
To convertOne(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convertOne<To>(static_cast<float>(value));
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // Out of range the cast itself is undefined.
    if (value > -0x1p63 && value < 0x1p63) return static_cast<To>(static_cast<int64_t>(value));
    if (std::is_same_v<To, uint64_t> && value > 0 && value < 0x1p64) return static_cast<To>(value);
    return value > 0 ? std::numeric_limits<To>::max() : value < 0 ? std::numeric_limits<To>::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To>
void convertAll(const void* __restrict source, void* __restrict target, int64_t count) {
  // A bool from a file may hold any byte.
  constexpr bool kFromBool = std::is_same_v<From, bool>;
  const auto* from = static_cast<const std::conditional_t<kFromBool, uint8_t, From>*>(source);
  auto* to = static_cast<To*>(target);
  const auto convertAt = [&](int64_t i) {
    if constexpr (kFromBool) {
      to[i] = convertOne<To>(static_cast<uint8_t>(from[i] != 0));
    } else {
      to[i] = convertOne<To>(from[i]);
    }
  };
  // A count that is a known multiple lets the compiler vectorise at any optimisation level.
  const int64_t whole = count & ~int64_t{15};
  for (int64_t i = 0; i < whole; ++i) convertAt(i);
  for (int64_t i = whole; i < count; ++i) convertAt(i);
}

}  // namespace

Converter converter(DType from, DType to) {
  return visitElementType(from, [&]<typename From>(From) {
    return visitElementType(to, []<typename To>(To) -> Converter { return convertAll<From, To>; });
  });
}

}  // namespace lz
