// Depthwise sums, Winograd's transforms and pooling, vectorised over the channels.
#include "backend/integer/image_loops.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/integer/image_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Ints32 = hn::ScalableTag<int32_t>;
using Ints16 = hn::Repartition<int16_t, Ints32>;
using PanelBytes = hn::Rebind<uint8_t, Ints16>;
using Sums = hn::Vec<Ints32>;
constexpr int64_t kLanes = hn::MaxLanes(Ints32{});
constexpr int64_t kPanel = 2 * kLanes;

void pairAll(const PairedRow& job, int32_t* to) {
  const PairedRow row = job;  // a copy, which the stores cannot alias
  const PanelBytes d;
  const auto store = [&](hn::Vec<PanelBytes> a, hn::Vec<PanelBytes> b) HWY_ATTR {
    hn::Store(hn::BitCast(Ints32{}, hn::PromoteTo(Ints16{}, hn::InterleaveWholeLower(d, a, b))), Ints32{},
              to);
    hn::Store(hn::BitCast(Ints32{}, hn::PromoteTo(Ints16{}, hn::InterleaveWholeUpper(d, a, b))), Ints32{},
              to + kLanes);
    to += kPanel;
  };
  const int64_t width = row.pixels ? row.width : 0;
  // A panel that is not full reads into the next pixel, except at the tensor's end.
  int64_t whole = width;
  while (whole > 0 && (whole - 1) * row.pixelStride + kPanel > row.readable) --whole;
  const auto careful = [&](int64_t x) HWY_ATTR {
    if (x < 0 || x >= width) return hn::Set(d, row.padding);
    const int64_t at = x * row.pixelStride;
    return x < whole ? hn::LoadU(d, row.pixels + at) : hn::LoadN(d, row.pixels + at, row.readable - at);
  };
  const int64_t end = row.first + row.count * row.step;
  int64_t x = row.first;
  for (; x < std::min<int64_t>(0, end); x += row.step) store(careful(x), careful(x + row.gap));
  for (const int64_t inner = std::min(end, whole - row.gap); x < inner; x += row.step) {
    const uint8_t* pixel = row.pixels + x * row.pixelStride;
    store(hn::LoadU(d, pixel), hn::LoadU(d, pixel + row.gap * row.pixelStride));
  }
  for (; x < end; x += row.step) store(careful(x), careful(x + row.gap));
}

template <int kPixels>
HWY_INLINE void sumPixels(const DepthwiseSums& job, int64_t first, const Sums (&start)[2]) {
  const Ints32 d;
  const auto words = [&](const int32_t* from) HWY_ATTR { return hn::BitCast(Ints16{}, hn::Load(d, from)); };
  Sums sums[kPixels][2];
  const int32_t* pixels[kPixels];
  HWY_UNROLL(4)
  for (int i = 0; i < kPixels; ++i) {
    pixels[i] = job.pairs + job.pixels[first + i];
    sums[i][0] = start[0];
    sums[i][1] = start[1];
  }
  const int32_t* weights = job.weights;
  for (const int64_t tap : job.taps) {
    weights += kPanel;
    HWY_UNROLL(8)
    for (int i = 0; i < 2 * kPixels; ++i) {
      const int64_t half = i % 2 * kLanes;
      Sums& sum = sums[i / 2][i % 2];
      sum =
          hn::Add(sum, hn::WidenMulPairwiseAdd(d, words(pixels[i / 2] + tap + half), words(weights + half)));
    }
  }
  HWY_UNROLL(8)
  for (int i = 0; i < 2 * kPixels; ++i)
    hn::Store(sums[i / 2][i % 2], d, job.sums + first * kPanel + i * kLanes);
}

void sumAllPixels(const DepthwiseSums& given) {
  const DepthwiseSums job = given;
  const Ints32 d;
  const Sums start[] = {hn::Mul(hn::Load(d, job.weights), hn::Set(d, -job.zero)),
                        hn::Mul(hn::Load(d, job.weights + kLanes), hn::Set(d, -job.zero))};
  int64_t pixel = 0;
  for (; pixel + 4 <= std::ssize(job.pixels); pixel += 4) sumPixels<4>(job, pixel, start);
  for (; pixel < std::ssize(job.pixels); ++pixel) sumPixels<1>(job, pixel, start);
}

/// One side of the input's transform, at the points 0, 1, -1, for tiles of 4 also 2 and -2, and infinity.
template <int kTile, typename V>
HWY_INLINE void lineToPoints(const V* x, V* y) {
  if constexpr (kTile == 2) {
    y[0] = hn::Sub(x[0], x[2]);
    y[1] = hn::Add(x[1], x[2]);
    y[2] = hn::Sub(x[2], x[1]);
    y[3] = hn::Sub(x[1], x[3]);
  } else {
    const V evenAtOne = hn::Sub(x[4], hn::ShiftLeft<2>(x[2]));
    const V oddAtOne = hn::Sub(x[3], hn::ShiftLeft<2>(x[1]));
    const V evenAtTwo = hn::Sub(x[4], x[2]);
    const V oddStep = hn::Sub(x[3], x[1]);
    const V oddAtTwo = hn::Add(oddStep, oddStep);
    y[0] = hn::Add(hn::ShiftLeft<2>(hn::Sub(x[0], x[2])), evenAtTwo);
    y[1] = hn::Add(evenAtOne, oddAtOne);
    y[2] = hn::Sub(evenAtOne, oddAtOne);
    y[3] = hn::Add(evenAtTwo, oddAtTwo);
    y[4] = hn::Sub(evenAtTwo, oddAtTwo);
    y[5] = hn::Sub(hn::Sub(x[5], x[3]), hn::ShiftLeft<2>(oddStep));
  }
}

template <int kTile, typename V>
HWY_INLINE void pointsToLine(const V* x, V* y) {
  const V evenAtOne = hn::Add(x[1], x[2]);
  const V oddAtOne = hn::Sub(x[1], x[2]);
  if constexpr (kTile == 2) {
    y[0] = hn::Add(x[0], evenAtOne);
    y[1] = hn::Sub(oddAtOne, x[3]);
  } else {
    const V evenAtTwo = hn::Add(x[3], x[4]);
    const V oddAtTwo = hn::ShiftLeft<1>(hn::Sub(x[3], x[4]));
    y[0] = hn::Add(hn::Add(x[0], evenAtOne), evenAtTwo);
    y[1] = hn::Add(oddAtOne, oddAtTwo);
    y[2] = hn::Add(evenAtOne, hn::ShiftLeft<2>(evenAtTwo));
    // The weights at infinity lack a factor of 4, with which they would not fit 16 bits.
    y[3] = hn::Add(oddAtOne, hn::ShiftLeft<2>(hn::Add(oddAtTwo, x[5])));
  }
}

/// Applies `line` down the columns of the square that `load(row, column)` gives, then along the rows.
template <int kFrom, int kTo, typename V, typename Line, typename Load, typename Store>
HWY_INLINE void transformSquare(const Line& line, const Load& load, const Store& store) {
  V half[kTo][kFrom];
  V result[kTo];
  HWY_UNROLL(1)
  for (int x = 0; x < kFrom; ++x) {
    V column[kFrom];
    HWY_UNROLL(6)
    for (int y = 0; y < kFrom; ++y) column[y] = load(y, x);
    line(column, result);
    HWY_UNROLL(6)
    for (int y = 0; y < kTo; ++y) half[y][x] = result[y];
  }
  HWY_UNROLL(1)
  for (int y = 0; y < kTo; ++y) {
    line(half[y], result);
    HWY_UNROLL(6)
    for (int x = 0; x < kTo; ++x) store(y, x, result[x]);
  }
}

template <int kTile>
void fromInput(const int16_t* from, int64_t rowStride, int64_t channels, int16_t* to, int64_t pointStride) {
  const hn::CappedTag<int16_t, kWinogradChannels> d;
  using V = hn::Vec<decltype(d)>;
  constexpr int kSide = kTile + 2;
  for (int64_t c = 0; c < channels; c += static_cast<int64_t>(hn::MaxLanes(d))) {
    transformSquare<kSide, kSide, V>(
        [](const V* x, V* y) HWY_ATTR { lineToPoints<kTile>(x, y); },
        [&](int y, int x) HWY_ATTR { return hn::LoadU(d, from + y * rowStride + x * channels + c); },
        [&](int y, int x, V point)
            HWY_ATTR { hn::StoreU(point, d, to + (y * kSide + x) * pointStride + c); });
  }
}

/// The sums are 4 or 576 times too large, and have wrapped. Modulo 2^32, a factor of 9 can be multiplied
/// away.
template <int kTile>
HWY_INLINE Sums withoutFactor(Sums sums) {
  constexpr int32_t kInverseOfNine = 0x38E38E39;
  if constexpr (kTile == 2) return hn::ShiftRight<2>(sums);
  return hn::ShiftRight<6>(hn::Mul(sums, hn::Set(Ints32{}, kInverseOfNine)));
}

template <int kTile>
void toOutput(const WinogradTile job) {
  const Ints32 d;
  constexpr int kSide = kTile + 2;
  for (int64_t c = 0; c < kPanel; c += kLanes) {
    transformSquare<kSide, kTile, Sums>(
        [](const Sums* x, Sums* y) HWY_ATTR { pointsToLine<kTile>(x, y); },
        [&](int y, int x)
            HWY_ATTR { return hn::Load(d, job.points + (y * kSide + x) * job.pointStride + c); },
        [&](int y, int x, Sums scaled) HWY_ATTR {
          if (y >= job.rows || x >= job.columns) return;
          int32_t* to = job.sums + y * job.rowStride + x * kPanel + c;
          const Sums sums = withoutFactor<kTile>(scaled);
          hn::Store(job.accumulate ? hn::Add(sums, hn::Load(d, to)) : sums, d, to);
        });
  }
}

void fromAnyInput(int tile, const int16_t* from, int64_t rowStride, int64_t channels, int16_t* to,
                  int64_t pointStride) {
  (tile == 2 ? fromInput<2> : fromInput<4>)(from, rowStride, channels, to, pointStride);
}

void toAnyOutput(int tile, const WinogradTile& job) { tile == 2 ? toOutput<2>(job) : toOutput<4>(job); }

void takeLargest(const PixelRun& pixels, int64_t channels, const uint8_t* source, uint8_t* target) {
  const PixelRun run = pixels;
  for (int64_t i = 0; i < run.count; ++i) {
    const uint8_t* from = source + i * run.sourceStep * channels;
    uint8_t* to = target + (run.target + i * run.targetStep) * channels;
    forEachVector<uint8_t>(channels, [&](auto access, int64_t c) HWY_ATTR {
      auto largest = hn::Zero(hn::ScalableTag<uint8_t>{});
      for (const Tap& tap : run.taps)
        largest = hn::Max(largest, access.load(from + tap.source * channels + c));
      access.store(largest, to + c);
    });
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(pairAll);
HWY_EXPORT(sumAllPixels);
HWY_EXPORT(fromAnyInput);
HWY_EXPORT(toAnyOutput);
HWY_EXPORT(takeLargest);

void pairPixels(const PairedRow& row, int32_t* to) { HWY_DYNAMIC_DISPATCH(pairAll)(row, to); }

void sumDepthwise(const DepthwiseSums& job) { HWY_DYNAMIC_DISPATCH(sumAllPixels)(job); }

void winogradFromInput(int tile, const int16_t* from, int64_t rowStride, int64_t channels, int16_t* to,
                       int64_t pointStride) {
  HWY_DYNAMIC_DISPATCH(fromAnyInput)(tile, from, rowStride, channels, to, pointStride);
}

void winogradToOutput(int tile, const WinogradTile& job) { HWY_DYNAMIC_DISPATCH(toAnyOutput)(tile, job); }

void takeLargestBytes(const PixelRun& run, int64_t channels, const uint8_t* source, uint8_t* target) {
  HWY_DYNAMIC_DISPATCH(takeLargest)(run, channels, source, target);
}

}  // namespace lz
#endif
