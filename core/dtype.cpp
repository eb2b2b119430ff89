// Names, sizes and promotion of dtypes, and the two 16-bit floats.
#include "lazulite/dtype.hpp"

#include <array>
#include <bit>
#include <cmath>

#include "core/message.hpp"

namespace lz {
namespace {

struct DTypeRow {
  std::string_view name;
  size_t bytes;
};

constexpr std::array<DTypeRow, 13> kDTypes = {{
    {"float32", 4},
    {"float64", 8},
    {"bfloat16", 2},
    {"float16", 2},
    {"int64", 8},
    {"int32", 4},
    {"int16", 2},
    {"int8", 1},
    {"uint64", 8},
    {"uint32", 4},
    {"uint16", 2},
    {"uint8", 1},
    {"bool", 1},
}};

constexpr uint32_t kExponentBiasGap = (127 - 15) << 23;  // between float32 and float16

/// Drops the low `bits` bits, rounding halves to even.
constexpr uint32_t roundOff(uint32_t value, int bits) {
  return (value + (1U << (bits - 1)) - 1 + ((value >> bits) & 1)) >> bits;
}

}  // namespace

BFloat16::BFloat16(float value)
    : bits(std::isnan(value) ? 0x7FC0 : static_cast<uint16_t>(roundOff(std::bit_cast<uint32_t>(value), 16))) {
}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

Float16::Float16(float value) {
  const float magnitude = std::fabs(value);
  uint32_t result = 0;
  if (std::isnan(value)) {
    result = 0x7E00;
  } else if (magnitude >= 65520.0F) {
    result = 0x7C00;
  } else if (magnitude < 0x1p-14F) {
    result = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    result = roundOff(std::bit_cast<uint32_t>(magnitude) - kExponentBiasGap, 13);
  }
  bits = static_cast<uint16_t>(result | (std::signbit(value) ? 0x8000 : 0));
}

Float16::operator float() const {
  const uint32_t body = bits & 0x7FFFU;
  float magnitude = 0;
  if (body >= 0x7C00) {
    magnitude = std::bit_cast<float>((body << 13) | 0x7F800000U);
  } else if (body < 0x400) {
    magnitude = static_cast<float>(body) * 0x1p-24F;
  } else {
    magnitude = std::bit_cast<float>((body << 13) + kExponentBiasGap);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

size_t byteSize(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].bytes; }

std::string_view nameOf(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }

DType dtypeNamed(std::string_view name) {
  std::string known;
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
    known += message(i == 0 ? "" : ", ", kDTypes[i].name);
  }
  fail<TypeError>("unknown dtype \"", name, "\"; the dtypes are ", known);
}

DType promote(DType a, DType b) {
  if (a == b || b == DType::Bool) return a;
  if (a == DType::Bool) return b;
  if (isFloating(a) != isFloating(b)) return isFloating(a) ? a : b;
  if (isFloating(a)) return a == DType::Float64 || b == DType::Float64 ? DType::Float64 : DType::Float32;
  if (isUnsigned(a) == isUnsigned(b)) return byteSize(a) > byteSize(b) ? a : b;
  const DType withSign = isUnsigned(a) ? b : a;
  const size_t unsignedBytes = byteSize(isUnsigned(a) ? a : b);
  if (byteSize(withSign) > unsignedBytes) return withSign;
  return unsignedBytes == 1 ? DType::Int16 : unsignedBytes == 2 ? DType::Int32 : DType::Int64;
}

}  // namespace lz
