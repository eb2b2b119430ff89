// Element types, and plain numbers that take the type of the tensor they meet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace lz {

enum class DType : uint8_t {
  Float32,
  Float64,
  BFloat16,
  Float16,
  Int64,
  Int32,
  Int16,
  Int8,
  UInt64,
  UInt32,
  UInt16,
  UInt8,
  Bool,
};

/// How matmuls and convolutions on float32 tensors compute.
enum class Precision : uint8_t {
  Float32,
  /// Operands are rounded to bfloat16 where the CPU has instructions for it; sums stay float32.
  BFloat16,
};

/// The upper half of a float32.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;
  uint16_t bits;
};

/// An IEEE 754 half-precision number.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;
  uint16_t bits;
};

size_t byteSize(DType dtype);
/// NumPy's name, such as "float32".
std::string_view nameOf(DType dtype);
DType dtypeNamed(std::string_view name);
constexpr bool isFloating(DType dtype) { return dtype <= DType::Float16; }
constexpr bool isInteger(DType dtype) { return !isFloating(dtype) && dtype != DType::Bool; }
constexpr bool isUnsigned(DType dtype) { return dtype >= DType::UInt64 && dtype <= DType::UInt8; }
/// The dtype of an arithmetic op on the two, by PyTorch's rules.
DType promote(DType a, DType b);

template <typename T>
consteval DType dtypeOf() {
  using enum DType;
  if constexpr (std::is_same_v<T, bool>) {
    return Bool;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return sizeof(T) == 8 ? Int64 : sizeof(T) == 4 ? Int32 : sizeof(T) == 2 ? Int16 : Int8;
  } else if constexpr (std::is_integral_v<T>) {
    return sizeof(T) == 8 ? UInt64 : sizeof(T) == 4 ? UInt32 : sizeof(T) == 2 ? UInt16 : UInt8;
  } else if constexpr (std::is_same_v<T, lz::BFloat16>) {
    return BFloat16;
  } else if constexpr (std::is_same_v<T, lz::Float16>) {
    return Float16;
  } else {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>, "not an element type");
    return sizeof(T) == 4 ? Float32 : Float64;
  }
}

/// A bool, an integer or a real number, kept exactly.
class Scalar {
 public:
  template <typename T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : real_(static_cast<double>(value)) {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_integral_v<T>) {
      integer_ = static_cast<int64_t>(+value);
      dtype_ = std::is_same_v<T, bool> ? DType::Bool : DType::Int64;
    }
  }

  /// The dtype that it has on its own: bool, int64 or float32.
  DType dtype() const { return dtype_; }
  double real() const { return real_; }
  /// Only meaningful when `dtype()` is not floating.
  int64_t integer() const { return integer_; }

 private:
  double real_;
  int64_t integer_ = 0;
  DType dtype_ = DType::Float32;
};

}  // namespace lz
