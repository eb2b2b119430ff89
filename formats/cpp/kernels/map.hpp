// The loops that apply a function to each element of a tile, and the simplest functions.
#pragma once

#include <cmath>
#include <type_traits>
#include <utility>

#include "formats/cpp/kernels/pass.hpp"

namespace lz::portable {

/// Leaves out what the result is broadcast along, and makes the rows as long as the strides allow.
inline void lengthenRows(Tile& tile) {
  if (tile.blocks[0].rowStride == 0) tile.rows = 1;
  const bool isColumn = tile.blocks[0].step == 0;
  for (Block& block : tile.blocks) {
    if (isColumn) block.step = block.rowStride;
    if (!isColumn && block.rowStride != block.step * tile.columns) return;
  }
  tile.columns = isColumn ? tile.rows : tile.rows * tile.columns;
  tile.rows = 1;
}

template <const auto& kFunction, typename Result, typename... Operands, std::size_t... kAt>
void mapElements(const Tile tile, std::index_sequence<kAt...>) {
  for (Size i = 0; i < tile.rows; ++i) {
    for (Size j = 0; j < tile.columns; ++j) {
      tile.blocks[0].row<Result>(i)[j] = static_cast<Result>(
          kFunction(tile.blocks[kAt + 1].template row<Operands>(i)[j * tile.blocks[kAt + 1].step]...));
    }
  }
}

template <const auto& kFunction, typename Result, typename... Operands>
void map(Tile& tile) {
  lengthenRows(tile);
  mapElements<kFunction, Result, Operands...>(tile, std::index_sequence_for<Operands...>());
}

/// Gives an operand's row as whole vectors, also where it is broadcast and where it ends.
class RowReader {
 public:
  RowReader(const Block& block, Size row, float* spare)
      : data_(block.row<float>(row)), step_(block.step), spare_(spare) {
    if (step_ != 0) return;
    store(splat(*data_), spare);
    data_ = spare;
  }

  Floats whole(Size column) const { return load(data_ + column * step_); }
  Floats part(Size column, Size count) const {
    if (step_ != 0) {
      store(Floats{}, spare_);
      std::memcpy(spare_, data_ + column, count * sizeof(float));
    }
    return load(spare_);
  }

 private:
  const float* data_;
  Size step_;
  float* spare_;
};

template <const auto& kFunction, std::size_t... kAt>
void mapVectors(const Tile& tile, std::index_sequence<kAt...>) {
  const Size rest = tile.columns % kLanes;
  const Size whole = tile.columns - rest;
  float spare[sizeof...(kAt)][kLanes];
  for (Size i = 0; i < tile.rows; ++i) {
    const RowReader operands[] = {RowReader(tile.blocks[kAt + 1], i, spare[kAt])...};
    auto* result = tile.blocks[0].row<float>(i);
    for (Size j = 0; j < whole; j += kLanes) store(kFunction(operands[kAt].whole(j)...), result + j);
    if (rest == 0) continue;
    const Floats last = kFunction(operands[kAt].part(whole, rest)...);
    std::memcpy(result + whole, &last, rest * sizeof(float));
  }
}

/// For a function that takes `Floats`.
template <const auto& kFunction, std::size_t kOperands>
void mapFloats(Tile& tile) {
  lengthenRows(tile);
  mapVectors<kFunction>(tile, std::make_index_sequence<kOperands>());
}

/// Integers overflow without harm as unsigned ones.
template <typename T>
auto wrapping(T x) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>>(x);
}

// These take floats, vectors of them and integers. A NaN wins.
inline constexpr auto kSame = [](auto a) { return a; };
inline constexpr auto kNegative = [](auto a) { return -wrapping(a); };
inline constexpr auto kAdd = [](auto a, auto b) { return wrapping(a) + wrapping(b); };
inline constexpr auto kSubtract = [](auto a, auto b) { return wrapping(a) - wrapping(b); };
inline constexpr auto kMultiply = [](auto a, auto b) { return wrapping(a) * wrapping(b); };
inline constexpr auto kDivide = [](auto a, auto b) { return a / b; };
inline constexpr auto kMulAdd = [](auto a, auto b, auto c) { return a * b + c; };
inline constexpr auto kMaximum = [](auto a, auto b) { return a > b ? a : a <= b ? b : a + b; };
inline constexpr auto kMinimum = [](auto a, auto b) { return a < b ? a : a >= b ? b : a + b; };
inline constexpr auto kClamp = [](auto a, auto low, auto high) { return clamped(a, low, high); };
inline constexpr auto kGate = [](auto a, auto b, auto low, auto high) {
  const auto above = b <= low ? decltype(a){} : a;
  return b >= high ? decltype(a){} : above;
};

}  // namespace lz::portable
