// From a dtype at run time to its C++ type, and conversion between element types.
#pragma once

#include <cstdint>
#include <type_traits>

#include "lazulite/dtype.hpp"

namespace lz {

/// Calls `visit(T{})` with the element type of `dtype`.
template <typename Visitor>
decltype(auto) visitElementType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::Float32:
      return visit(float{});
    case DType::Float64:
      return visit(double{});
    case DType::BFloat16:
      return visit(BFloat16{});
    case DType::Float16:
      return visit(Float16{});
    case DType::Int64:
      return visit(int64_t{});
    case DType::Int32:
      return visit(int32_t{});
    case DType::Int16:
      return visit(int16_t{});
    case DType::Int8:
      return visit(int8_t{});
    case DType::UInt64:
      return visit(uint64_t{});
    case DType::UInt32:
      return visit(uint32_t{});
    case DType::UInt16:
      return visit(uint16_t{});
    case DType::UInt8:
      return visit(uint8_t{});
    case DType::Bool:
      break;
  }
  return visit(bool{});
}

using Converter = void (*)(const void* from, void* to, int64_t count);

/// Reals become integers by truncation, and integers wrap. NaN becomes 0 and anything else nonzero is true.
Converter converter(DType from, DType to);

}  // namespace lz
