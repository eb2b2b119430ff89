// A fused op's body as steps over registers, each of which holds one tile and stays in the L1 cache.
//
// The index space is seen as rows of its last axis. A tile is some neighbouring rows, or part of one.
#pragma once

#include <vector>

#include "backend/tile/chain.hpp"
#include "backend/tile/lane_kernels.hpp"
#include "core/element_types.hpp"
#include "core/program.hpp"

namespace lz {

/// Moves a tensor's part of the tile between memory and a register, unless it can be used where it lies.
struct TileTransfer {
  /// Among the kernel's inputs or outputs.
  int operand = 0;
  int slot = 0;
  /// One value for each row, instead of one for each element.
  bool perRow = false;
  /// For each axis of the space; 0 where it is broadcast.
  Ints strides;
  DType dtype = DType::Float32;
  DType lane = DType::Float32;
  /// In the direction of the transfer.
  Converter convert = nullptr;
  /// Of one element, in memory and in the register.
  size_t bytes = 0;
  size_t laneBytes = 0;
  /// Whether it has an element for each one of the space.
  bool isFull = false;
  /// Only chains touch it, and they take rows that lie apart, so it never needs its register.
  bool staysInPlace = false;
};

/// A reduction whose result is complete only after the last tile.
struct TileReduction {
  int output = 0;
  Op op = Op::Sum;
  Ints strides;
  int64_t count = 0;
  DType dtype = DType::Float32;
  DType lane = DType::Float32;
  FoldKernels fold;
  /// A long float32 sum moves its partial sums into float64 now and then.
  bool cascades = false;
};

struct TileStep {
  enum class Kind : uint8_t { Map, Convert, Spread, FoldRows, Accumulate, Chain };
  Kind kind = Kind::Map;
  bool perRow = false;
  Op op = Op::Count;
  DType lane = DType::Float32;
  /// A slot; for `Accumulate`, a reduction; for `Chain`, a chain.
  int result = 0;
  /// Slots. Those that it does not need repeat one that it does.
  std::array<int, kMostMapOperands> operands = {};
  MapKernel map = nullptr;
  Converter convert = nullptr;
  FoldKernels fold = {};
  double low = 0;
  double high = 0;
};

struct TileChain {
  const Chain* chain = nullptr;
  /// Slots: the streams, then the per-column operands.
  std::vector<int> operands;
  size_t streams = 0;
  std::vector<bool> isScalar;
  std::vector<int> results;
  std::vector<int> reductions;
};

/// Whether a fused op's body reduces each row within a tile, which must then hold the whole row.
bool reducesWholeRows(const Program& body);

struct TileProgram {
  /// `columns`, unless it is 0, must divide the last axis, which is split so that rows have that length.
  TileProgram(const Program& body, int64_t columns);

  int64_t columns() const { return space.back(); }
  bool canOverwrite(int output, int input) const;
  /// Slots.
  std::span<const int> readsOf(const TileStep& step) const;
  std::span<const int> writesOf(const TileStep& step) const;

  Shape space;
  int64_t count = 0;
  /// The most elements in a tile.
  int64_t capacity = 0;
  bool needsWholeRows = false;
  /// In simple vector ops for each element.
  int64_t cost = 0;
  std::vector<TileTransfer> loads;
  std::vector<TileStep> steps;
  std::vector<TileTransfer> stores;
  std::vector<TileReduction> reductions;
  std::vector<TileChain> chains;
  /// Where each slot's register lies. Slots that are never in use together share one.
  std::vector<size_t> registerOffsets;
  size_t registerBytes = 0;
};

}  // namespace lz
