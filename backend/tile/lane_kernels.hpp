// The precompiled loops that a fused op is put together from. Each runs over one tile.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "core/element_types.hpp"
#include "core/op.hpp"
#include "lazulite/dtype.hpp"

namespace lz {

/// Tiles hold float32, float64, int64 or uint64. Bools are 0 and 1 in whichever of those is at hand.
constexpr DType laneOf(DType dtype) {
  if (dtype == DType::Float64 || dtype == DType::UInt64) return dtype;
  return isInteger(dtype) ? DType::Int64 : DType::Float32;
}

/// Four vectors of the widest kind.
inline constexpr int64_t kPeriodUnit = 64;

/// A tile that repeats after `period` elements, a multiple of `kPeriodUnit`. So a scalar or a short row of
/// channels takes little cache.
struct TileOperand {
  void* data = nullptr;
  int64_t period = INT64_MAX;
  /// Where its rows lie apart, which only chains allow.
  int64_t rowStride = 0;
};

inline constexpr int kMostMapOperands = 4;

struct MapArguments {
  void* result;
  std::array<TileOperand, kMostMapOperands> operands;
  int64_t count;
  /// For the ops that have bounds.
  double low;
  double high;
  /// Memory that the next tile needs, as much as the result has. Fetching it meanwhile keeps the memory bus
  /// busy while a step works within the cache.
  const void* upcoming;
  /// A register has room for whole vectors, which spares a slow masked store.
  bool resultIsRegister;
};

using MapKernel = void (*)(const MapArguments&);

/// Both fold a dense tile into `totals`, which has one entry for each row or each column.
struct FoldKernels {
  void (*rows)(const void* tile, int64_t rows, int64_t columns, void* totals) = nullptr;
  void (*columns)(const void* tile, int64_t rows, int64_t columns, void* totals) = nullptr;
};

/// What a reduction of no elements gives.
template <typename T>
constexpr T identityOf(Op op) {
  using Limits = std::numeric_limits<T>;
  if (op == Op::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (op == Op::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return op == Op::Prod ? 1 : 0;
}

/// Calls `visit(T{})` with a lane's element type.
template <typename Visitor>
auto visitLane(DType lane, Visitor visit) {
  if (lane == DType::Float32) return visit(float{});
  if (lane == DType::Float64) return visit(double{});
  return lane == DType::Int64 ? visit(int64_t{}) : visit(uint64_t{});
}

MapKernel mapKernel(Op op, DType lane);
/// The loop for two float32 ops, or null. Bit i of `fed` is set if the first op's result is operand i of the
/// second. It takes the first's operands, then the second's other ones.
MapKernel pairKernel(Op first, Op second, unsigned fed);
/// Of the ops that can be in a pair.
constexpr int arityOf(Op op) { return op == Op::MulAdd || op == Op::Where ? 3 : op == Op::Clamp ? 1 : 2; }
FoldKernels foldKernels(Op op, DType lane);
/// As `converter`, with vector code between float32 and the 16-bit floats.
Converter tileConverter(DType from, DType to);
/// Fills each of `rows` rows with one of `values`, whose elements have 4 or 8 bytes.
void spreadRows(const void* values, int64_t rows, int64_t columns, size_t elementBytes, void* tile);

}  // namespace lz
