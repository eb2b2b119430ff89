// Winograd's transforms: each multiplies a square by a constant matrix from both sides.
#include "backend/conv/winograd_transform.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/conv/winograd_transform.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#ifndef LAZULITE_WINOGRAD_MATRICES
#define LAZULITE_WINOGRAD_MATRICES
namespace lz {
namespace {

struct Coefficients {
  int rows = 0;
  int columns = 0;
  double at[6][6] = {};
};

// The Toom-Cook matrices, which evaluate polynomials at `tile + 1` points and at infinity.
consteval Coefficients coefficientsOf(WinogradStep step, int tile) {
  // In float32 these round several times less than the usual 1 and 2.
  const double points[] = {0, tile == 2 ? 1 : 0.625, tile == 2 ? -1 : -0.625, 1.5, -1.5};
  const int finite = tile + 1;
  const bool weights = step == WinogradStep::FromWeights || step == WinogradStep::ToWeights;
  Coefficients m{tile + 2, step == WinogradStep::FromInput ? tile + 2 : weights ? 3 : tile};
  for (int i = 0; i <= finite; ++i) {
    double* row = m.at[i];
    if (step == WinogradStep::FromInput) {
      // The polynomial whose roots are all the other points.
      row[0] = 1;
      for (int j = 0; j < finite; ++j) {
        for (int k = finite; k >= 0 && j != i; --k) row[k] = (k > 0 ? row[k - 1] : 0) - points[j] * row[k];
      }
    } else if (i == finite) {
      row[m.columns - 1] = 1;
    } else {
      row[0] = 1;
      for (int j = 0; j < finite && weights; ++j) row[0] /= j == i ? 1 : points[i] - points[j];
      for (int k = 1; k < m.columns; ++k) row[k] = row[k - 1] * points[i];
    }
  }
  if (step != WinogradStep::ToWeights && step != WinogradStep::ToOutput) return m;
  Coefficients transposed{m.columns, m.rows};
  for (int i = 0; i < m.rows * m.columns; ++i)
    transposed.at[i % m.columns][i / m.columns] = m.at[i / m.columns][i % m.columns];
  return transposed;
}

}  // namespace
}  // namespace lz
#endif

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

// Once the loops are unrolled the coefficients are constants, and the zeros among them cost nothing.
template <WinogradStep Step, int Tile>
HWY_INLINE Vector combine(int row, const Vector* values) {
  static constexpr Coefficients kMatrix = coefficientsOf(Step, Tile);
  Vector sum = hn::Zero(Floats{});
  bool empty = true;
  HWY_UNROLL(6)
  for (int k = kMatrix.columns - 1; k >= 0; --k) {
    const auto factor = static_cast<float>(kMatrix.at[row][k]);
    if (factor == 0) continue;
    if (factor == 1) {
      sum = empty ? values[k] : hn::Add(sum, values[k]);
    } else {
      const Vector scale = hn::Set(Floats{}, factor);
      sum = empty ? hn::Mul(scale, values[k]) : hn::MulAdd(scale, values[k], sum);
    }
    empty = false;
  }
  return sum;
}

template <WinogradStep Step, int Tile>
void transform(const WinogradSquares& squares, int64_t count) {
  constexpr int kFrom = coefficientsOf(Step, Tile).columns;
  constexpr int kTo = coefficientsOf(Step, Tile).rows;
  constexpr int64_t kLanes = hn::MaxLanes(Floats{});
  const Floats d;
  for (int64_t i = 0; i < count; i += kLanes) {
    Vector half[kTo][kFrom];
    HWY_UNROLL(1)
    for (int x = 0; x < kFrom; ++x) {
      Vector column[kFrom];
      HWY_UNROLL(6)
      for (int y = 0; y < kFrom; ++y) column[y] = hn::LoadU(d, squares.from[y * kFrom + x] + i);
      HWY_UNROLL(6)
      for (int y = 0; y < kTo; ++y) half[y][x] = combine<Step, Tile>(y, column);
    }
    HWY_UNROLL(1)
    for (int y = 0; y < kTo; ++y) {
      Vector row[kFrom];
      HWY_UNROLL(6)
      for (int x = 0; x < kFrom; ++x) row[x] = half[y][x];
      HWY_UNROLL(6)
      for (int x = 0; x < kTo; ++x) hn::StoreU(combine<Step, Tile>(x, row), d, squares.to[y * kTo + x] + i);
    }
  }
}

template <int Tile>
WinogradTransform transformOf(WinogradStep step) {
  using enum WinogradStep;
  constexpr WinogradTransform kByStep[] = {transform<FromInput, Tile>, transform<FromWeights, Tile>,
                                           transform<FromOutput, Tile>, transform<ToWeights, Tile>,
                                           transform<ToOutput, Tile>};
  return kByStep[static_cast<int>(step)];
}

WinogradTransform findTransform(WinogradStep step, int tile) {
  return tile == 2 ? transformOf<2>(step) : transformOf<4>(step);
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(findTransform);

WinogradTransform winogradTransform(WinogradStep step, int tile) {
  return HWY_DYNAMIC_DISPATCH(findTransform)(step, tile);
}

}  // namespace lz
#endif
