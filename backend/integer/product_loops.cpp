// A tile of an integer product stays in registers over the whole depth.
#include "backend/integer/product_loops.hpp"

#include <algorithm>

// These loops alone gain from VNNI, so they alone are built for it.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | HWY_RVV)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/integer/product_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

using Ints32 = hn::ScalableTag<int32_t>;
using Ints16 = hn::Repartition<int16_t, Ints32>;
using Floats = hn::Rebind<float, Ints32>;
using Sums = hn::Vec<Ints32>;
constexpr int64_t kLanes = hn::MaxLanes(Ints32{});
constexpr int64_t kPanel = 2 * kLanes;
// x86's baseline emulates the sums of bytes, so that any machine can test their layout.
constexpr bool kSumsBytes = HWY_TARGET != HWY_AVX2 && HWY_TARGET != HWY_AVX3 && HWY_TARGET != HWY_NEON &&
                            HWY_TARGET != HWY_NEON_WITHOUT_AES;

enum class Weights : uint8_t { Words, Bytes, WidenedBytes };

template <Weights kWeights>
HWY_INLINE Sums loadWeights(const std::byte* from) {
  if constexpr (kWeights == Weights::WidenedBytes) {
    const auto bytes = hn::LoadU(hn::Rebind<int8_t, Ints16>{}, reinterpret_cast<const int8_t*>(from));
    return hn::BitCast(Ints32{}, hn::PromoteTo(Ints16{}, bytes));
  } else {
    return hn::LoadU(Ints32{}, reinterpret_cast<const int32_t*>(from));
  }
}

template <Weights kWeights>
HWY_INLINE Sums addProducts(Sums left, Sums right, Sums sums) {
  const Ints32 d;
  if constexpr (kWeights == Weights::Bytes) {
    return hn::SumOfMulQuadAccumulate(d, hn::BitCast(hn::Repartition<uint8_t, Ints32>{}, left),
                                      hn::BitCast(hn::Repartition<int8_t, Ints32>{}, right), sums);
  }
  const Sums products = hn::WidenMulPairwiseAdd(d, hn::BitCast(Ints16{}, left), hn::BitCast(Ints16{}, right));
#if HWY_TARGET == HWY_AVX2
  // A tile takes all 16 registers, and left to itself GCC moves half of the sums in every step.
  asm volatile("vpaddd %1, %0, %0" : "+x"(sums.raw) : "x"(products.raw));
  return sums;
#else
  return hn::Add(sums, products);
#endif
}

/// A whole tile that widens the weights also leaves them in `widened`, for the tiles after it.
template <Weights kWeights, int kRows, int kVectors>
HWY_NOINLINE void multiplyTile(const PanelProduct& p, int64_t row, const void* weights, int16_t* widened) {
  const Ints32 d;
  constexpr int64_t kVectorBytes = kLanes * (kWeights == Weights::WidenedBytes ? 2 : kStepBytes);
  Sums sums[kRows][kVectors];
  const std::byte* rows[kRows];
  HWY_UNROLL(6)
  for (int r = 0; r < kRows; ++r) {
    rows[r] = p.left + p.rows[row + r];
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v)
      sums[r][v] = p.start ? hn::LoadU(d, p.start + v * kLanes) : hn::Zero(d);
  }
  const auto* next = static_cast<const std::byte*>(weights);
  const int64_t runBytes = p.steps * kStepBytes;
  for (const int64_t run : p.runs) {
    const int64_t end = run + runBytes;
    int64_t at = run;
    do {
      Sums right[kVectors];
      HWY_UNROLL(2)
      for (int v = 0; v < kVectors; ++v) {
        right[v] = loadWeights<kWeights>(next + v * kVectorBytes);
        if constexpr (kWeights == Weights::WidenedBytes && kRows == kIntegerTileRows)
          hn::Store(hn::BitCast(Ints16{}, right[v]), Ints16{}, widened + v * kPanel);
      }
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        int32_t step = 0;
        hwy::CopyBytes<kStepBytes>(rows[r] + at, &step);
        const Sums left = hn::Set(d, step);
        HWY_UNROLL(2)
        for (int v = 0; v < kVectors; ++v) sums[r][v] = addProducts<kWeights>(left, right[v], sums[r][v]);
      }
      next += 2 * kVectorBytes;
      if constexpr (kWeights == Weights::WidenedBytes && kRows == kIntegerTileRows) widened += 2 * kPanel;
      at += kStepBytes;
    } while (at != end);
  }
  int32_t* to = p.sums + row * kPanel;
  HWY_UNROLL(12)
  for (int i = 0; i < kRows * kVectors; ++i)
    hn::Store(sums[i / kVectors][i % kVectors], d, to + i / kVectors * kPanel + i % kVectors * kLanes);
}

/// The rows from `row` on. Meanwhile the weights that follow the panel's are fetched.
template <Weights kWeights, int kVectors>
void multiplyRows(const PanelProduct& p, int64_t row, const void* weights, int64_t panelBytes) {
  constexpr int64_t kLine = 64;
  constexpr int64_t kMostFetchedAtOnce = 24 * kLine;
  const int64_t rows = std::ssize(p.rows);
  const int64_t share = std::min(kMostFetchedAtOnce, panelBytes * kIntegerTileRows / rows + kLine);
  const auto* upcoming = static_cast<const std::byte*>(p.weights) + panelBytes;
  for (int64_t fetched = 0; row + kIntegerTileRows <= rows; row += kIntegerTileRows) {
    for (const int64_t end = std::min(panelBytes, fetched + share); fetched < end; fetched += kLine)
      __builtin_prefetch(upcoming + fetched, 0, 2);
    multiplyTile<kWeights, kIntegerTileRows, kVectors>(p, row, weights, nullptr);
  }
  for (; row + 2 <= rows; row += 2) multiplyTile<kWeights, 2, kVectors>(p, row, weights, nullptr);
  if (row < rows) multiplyTile<kWeights, 1, kVectors>(p, row, weights, nullptr);
}

template <int kVectors>
void multiplyBytesBy(const PanelProduct& p, int16_t* widened) {
  const int64_t columnSteps = std::ssize(p.runs) * p.steps * kPanel;
  if constexpr (kSumsBytes) {
    multiplyRows<Weights::Bytes, kVectors>(p, 0, p.weights, 4 * columnSteps);
  } else if (std::ssize(p.rows) < kIntegerTileRows) {
    multiplyRows<Weights::WidenedBytes, kVectors>(p, 0, p.weights, 2 * columnSteps);
  } else {
    multiplyTile<Weights::WidenedBytes, kIntegerTileRows, kVectors>(p, 0, p.weights, widened);
    multiplyRows<Weights::Words, kVectors>(p, kIntegerTileRows, widened, 2 * columnSteps);
  }
}

void multiplyBytes(const PanelProduct& p, int16_t* widened) {
  p.columns <= kLanes ? multiplyBytesBy<1>(p, widened) : multiplyBytesBy<2>(p, widened);
}

void multiplyWords(const PanelProduct& p) {
  multiplyRows<Weights::Words, 2>(p, 0, p.weights, std::ssize(p.runs) * p.steps * kPanel * kStepBytes);
}

void centerAll(const uint8_t* from, int64_t count, int zero, int16_t* to) {
  const Ints16 d;
  const auto zeros = hn::Set(d, static_cast<int16_t>(zero));
  const auto center = [&](int64_t i) HWY_ATTR {
    hn::StoreU(hn::Sub(hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, Ints16>{}, from + i)), zeros), d,
               to + i);
  };
  if (count < kPanel) {
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<int16_t>(from[i] - zero);
    return;
  }
  for (int64_t i = 0; i + kPanel < count; i += kPanel) center(i);
  center(count - kPanel);
}

HWY_INLINE hn::Vec<Floats> loadColumns(const ColumnValues& values, int64_t first, int64_t count) {
  const Floats d;
  const auto own = !values.perColumn ? hn::Set(d, *values.data)
                   : count >= kLanes ? hn::LoadU(d, values.data + first)
                   : count > 0       ? hn::LoadN(d, values.data + first, count)
                                     : hn::Zero(d);
  return hn::Mul(own, hn::Set(d, values.factor));
}

/// Stores `rowOf(sums)` for each row: a vector of `count` or more elements.
template <typename D, typename RowOf>
HWY_INLINE void storeRows(D d, const int32_t* sums, int64_t rows, int64_t count, hn::TFromD<D>* to,
                          int64_t stride, const RowOf& rowOf) {
  const int32_t* end = sums + rows * kPanel;
  if (count >= static_cast<int64_t>(hn::MaxLanes(d))) {
    for (; sums < end; sums += kPanel, to += stride) hn::StoreU(rowOf(sums), d, to);
  } else if (count > 0) {
    for (; sums < end; sums += kPanel, to += stride) hn::StoreN(rowOf(sums), d, to, count);
  }
}

void scaleAll(const int32_t* sums, int64_t rows, int64_t first, int64_t columns, const SumScaling& scaling,
              void* to, int64_t stride) {
  const Ints32 di;
  const Floats d;
  const hn::Vec<Floats> scales[] = {loadColumns(scaling.scale, first, columns),
                                    loadColumns(scaling.scale, first + kLanes, columns - kLanes)};
  const hn::Vec<Floats> biases[] = {loadColumns(scaling.bias, first, columns),
                                    loadColumns(scaling.bias, first + kLanes, columns - kLanes)};
  const auto real = [&](const int32_t* row, int v) HWY_ATTR {
    return hn::MulAdd(hn::ConvertTo(d, hn::Load(di, row + v * kLanes)), scales[v], biases[v]);
  };
  if (scaling.dtype != DType::UInt8) {
    for (int v = 0; v < 2; ++v) {
      const int64_t skipped = v * kLanes;
      if (scaling.dtype == DType::Float32) {
        storeRows(d, sums, rows, columns - skipped, static_cast<float*>(to) + first + skipped, stride,
                  [&](const int32_t* row) HWY_ATTR { return real(row, v); });
      } else {
        storeRows(di, sums, rows, columns - skipped, static_cast<int32_t*>(to) + first + skipped, stride,
                  [&](const int32_t* row) HWY_ATTR { return hn::Load(di, row + skipped); });
      }
    }
    return;
  }
  // Adding 1.5 * 2^23 rounds to even, and leaves the integer in the low bits.
  const auto rounder = hn::Set(d, 0x1.8p23F);
  const Sums origin = hn::BitCast(di, hn::Sub(rounder, hn::Set(d, scaling.zero)));
  const auto low = hn::Set(d, scaling.low - scaling.zero);
  const auto high = hn::Set(d, scaling.high - scaling.zero);
  const auto codes = [&](const int32_t* row, int v) HWY_ATTR {
    return hn::Sub(hn::BitCast(di, hn::Add(hn::Min(hn::Max(real(row, v), low), high), rounder)), origin);
  };
  const hn::Rebind<uint8_t, Ints16> bytes;
  storeRows(bytes, sums, rows, columns, static_cast<uint8_t*>(to) + first, stride,
            [&](const int32_t* row) HWY_ATTR {
              return hn::DemoteTo(bytes, hn::OrderedDemote2To(Ints16{}, codes(row, 0), codes(row, 1)));
            });
}

IntegerFormat formatOfTarget() { return {kPanel, kSumsBytes ? 4 : 2}; }

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(formatOfTarget);
HWY_EXPORT(multiplyBytes);
HWY_EXPORT(multiplyWords);
HWY_EXPORT(centerAll);
HWY_EXPORT(scaleAll);

IntegerFormat integerFormat() { return HWY_DYNAMIC_DISPATCH(formatOfTarget)(); }

void multiplyBytePanel(const PanelProduct& product, int16_t* widened) {
  HWY_DYNAMIC_DISPATCH(multiplyBytes)(product, widened);
}

void multiplyWordPanel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(multiplyWords)(product); }

void centerBytes(const uint8_t* from, int64_t count, int zero, int16_t* to) {
  HWY_DYNAMIC_DISPATCH(centerAll)(from, count, zero, to);
}

void scaleSums(const int32_t* sums, int64_t rows, int64_t firstColumn, int64_t columns,
               const SumScaling& scaling, void* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(scaleAll)(sums, rows, firstColumn, columns, scaling, to, stride);
}

}  // namespace lz
#endif
