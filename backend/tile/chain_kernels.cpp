// The chains. Each is a formula that runs on node numbers to give its pattern, and on vectors as its loop.
#include <algorithm>

#include "backend/tile/chain.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/tile/chain_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/tile/map_loop-inl.hpp"
#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using enum Op;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

struct Node {
  Chain* chain;
  int index;
};

template <Op kOp, typename... Others>
Node op(Node first, Others... others) {
  first.chain->nodes.push_back({kOp, {first.index, others.index...}});
  return {first.chain, static_cast<int>(first.chain->nodes.size() - 1)};
}

template <Op kOp>
HWY_INLINE Vector op(Vector a, Vector b = hn::Zero(Floats()), Vector c = hn::Zero(Floats())) {
  if constexpr (kOp == Sqrt) {
    return hn::Sqrt(a);
  } else if constexpr (kOp == Divide) {
    return hn::Div(a, b);
  } else {
    return tile::cheap<kOp>(a, b, c, a, a);
  }
}

struct Pattern {
  Chain chain;

  Node stream(int number) { return op<Placeholder>(Node{&chain, number}); }
  Node column(int number) { return op<Literal>(Node{&chain, number}); }
  static Node clamp(Node x) { return op<Clamp>(x); }
  static Node gate(Node dy, Node y) { return op<Gate>(dy, y); }
  void store(int /*number*/, Node value) { chain.results.push_back(value.index); }
  void sum(int /*number*/, Node value) { chain.totals.push_back(op<Sum>(value).index); }
  void sumWideMoments(Node value) {
    const Node wide = op<Cast>(value);
    sum(0, wide);
    sum(1, op<Multiply>(wide, wide));
  }
};

/// One vector of columns, over some rows.
template <typename Access>
struct Lanes {
  using Doubles = hn::Repartition<double, Floats>;

  const ChainArguments& tile;
  Access access;
  int64_t first;
  int64_t row = 0;
  int streams = 0;
  int sums = 0;
  bool isWide = false;
  Vector perColumn[std::tuple_size_v<decltype(tile.perColumn)>] = {};
  Vector totals[2] = {};
  hn::Vec<Doubles> wideTotals[2][2] = {};

  HWY_INLINE float* at(const ChainArguments::Rows& rows) const {
    return rows.data + row * rows.stride + first;
  }
  HWY_INLINE Vector stream(int number) {
    streams = std::max(streams, number + 1);
    return access.load(at(tile.streams[number]));
  }
  HWY_INLINE Vector column(int number) {
    if (row == 0)
      perColumn[number] = access.load(tile.perColumn[number].data + (first & tile.perColumn[number].mask));
    return perColumn[number];
  }
  HWY_INLINE Vector clamp(Vector x) const { return bounded<Clamp>(x, x); }
  HWY_INLINE Vector gate(Vector dy, Vector y) const { return bounded<Gate>(dy, y); }
  template <Op kOp>
  HWY_INLINE Vector bounded(Vector a, Vector b) const {
    return tile::cheap<kOp>(a, b, b, hn::Set(Floats(), tile.low), hn::Set(Floats(), tile.high));
  }
  HWY_INLINE void store(int number, Vector value) const { access.store(value, at(tile.results[number])); }
  HWY_INLINE void sum(int number, Vector value) {
    totals[number] = row == 0 ? value : hn::Add(totals[number], value);
    sums = number + 1;
  }
  HWY_INLINE void sumWideMoments(Vector value) {
    isWide = true;
    const hn::Vec<Doubles> halves[] = {hn::PromoteLowerTo(Doubles(), value),
                                       hn::PromoteUpperTo(Doubles(), value)};
    HWY_UNROLL(2)
    for (int i = 0; i < 2; ++i) {
      wideTotals[0][i] = row == 0 ? halves[i] : hn::Add(wideTotals[0][i], halves[i]);
      wideTotals[1][i] =
          row == 0 ? hn::Mul(halves[i], halves[i]) : hn::MulAdd(halves[i], halves[i], wideTotals[1][i]);
    }
  }

  template <typename T, typename Part>
  static HWY_INLINE void addTo(T* to, hn::Vec<hn::ScalableTag<T>> value, Part part) {
    part.store(hn::Add(part.load(to), value), to);
  }

  HWY_INLINE void addToTotals() const {
    constexpr size_t kHalf = hn::MaxLanes(Doubles());
    HWY_UNROLL(2)
    for (int i = 0; i < 2; ++i) {
      if (i < sums) addTo(static_cast<float*>(tile.totals[i]) + first, totals[i], access);
      if (!isWide) continue;
      double* to = static_cast<double*>(tile.totals[i]) + first;
      addTo(to, wideTotals[i][0], access);
      if constexpr (std::is_same_v<Access, WholeVector>) {
        addTo(to + kHalf, wideTotals[i][1], access);
      } else if (access.count > kHalf) {
        addTo(to + kHalf, wideTotals[i][1], PartialVector{access.count - kHalf});
      }
    }
  }
};

template <typename Formula, int kRows, typename Access>
HWY_INLINE void runLanes(const ChainArguments& tile, Access access, int64_t first) {
  constexpr int64_t kLine = 16;
  constexpr int64_t kAhead = 1024;
  Lanes<Access> lanes{tile, access, first};
  HWY_UNROLL(4)
  for (lanes.row = 0; lanes.row < kRows; ++lanes.row) Formula::run(lanes);
  lanes.addToTotals();
  // The rows are walked side by side, but those to come are fetched in the order in which they lie.
  HWY_UNROLL(4)
  for (int i = 0; i < lanes.streams; ++i) {
    const float* next =
        tile.streams[i].data + (kRows > 1 ? kRows * tile.streams[i].stride : 0) + kAhead + first * kRows;
    for (int64_t line = 0; line < kRows * static_cast<int64_t>(hn::Lanes(Floats())); line += kLine)
      __builtin_prefetch(next + line);
  }
}

template <typename Formula, int kRows>
HWY_INLINE void runRows(ChainArguments& tile) {
  constexpr int64_t kLanes = hn::MaxLanes(Floats());
  for (; tile.rows >= kRows; tile.rows -= kRows) {
    int64_t first = 0;
    for (; first + kLanes <= tile.columns; first += kLanes)
      runLanes<Formula, kRows>(tile, WholeVector(), first);
    if (first < tile.columns)
      runLanes<Formula, kRows>(tile, PartialVector{static_cast<size_t>(tile.columns - first)}, first);
    HWY_UNROLL(4)
    for (auto& rows : tile.streams) rows.data += kRows * rows.stride;
    HWY_UNROLL(3)
    for (auto& rows : tile.results) rows.data += kRows * rows.stride;
  }
}

template <typename Formula>
HWY_FLATTEN void loop(const ChainArguments& arguments) {
  ChainArguments tile = arguments;  // a copy, which the vector stores cannot alias
  if constexpr (Formula::kHasColumns) runRows<Formula, kChainRows>(tile);
  runRows<Formula, 1>(tile);
}

// A formula reads every stream before its first store, which may overwrite one.
// clang-format off
#define LZ_CHAIN(Name, hasColumns, ...)                                      \
  struct Name {                                                              \
    static constexpr bool kHasColumns = hasColumns;                          \
    template <typename In> static HWY_INLINE void run(In& in) { __VA_ARGS__ } \
  }
// clang-format on

template <typename In>
HWY_INLINE auto centered(In& in) {
  return op<Subtract>(in.stream(0), in.column(0));
}

template <typename In>
HWY_INLINE auto normalized(In& in) {
  return op<MulAdd>(centered(in), in.column(1), in.column(2));
}

/// The two sums of a normalisation's gradient.
template <typename In, typename Value>
HWY_INLINE void sumWithMoment(In& in, Value dy, Value offCenter) {
  in.sum(0, dy);
  in.sum(1, op<Multiply>(dy, offCenter));
}

// clang-format off
LZ_CHAIN(Moments, true, in.sumWideMoments(in.stream(0)););
LZ_CHAIN(Normalize, true, in.store(0, normalized(in)););
LZ_CHAIN(NormalizeClamp, true, in.store(0, in.clamp(normalized(in))););
LZ_CHAIN(NormalizeAddClamp, true, in.store(0, in.clamp(op<Add>(normalized(in), in.stream(1)))););
LZ_CHAIN(NormalizeHardSwish, true,
  const auto x = normalized(in);
  in.store(0, op<Multiply>(x, in.clamp(op<MulAdd>(x, in.column(3), in.column(4))))););
LZ_CHAIN(NormalizeGradient, true, in.store(0, op<MulAdd>(in.stream(1), in.column(3), normalized(in))););
LZ_CHAIN(GradientSums, true, sumWithMoment(in, in.stream(1), centered(in)););
LZ_CHAIN(GatedGradientSums, true,
  const auto offCenter = centered(in);
  const auto dy = in.gate(in.stream(1), in.stream(2));
  in.store(0, dy);
  sumWithMoment(in, dy, offCenter););
LZ_CHAIN(HardSwishGradientSums, true,
  const auto offCenter = centered(in);
  const auto x = op<MulAdd>(offCenter, in.column(1), in.column(2));
  const auto dz = in.stream(1);
  const auto bent = op<Multiply>(op<MulAdd>(x, in.column(3), in.column(4)), dz);
  const auto dy = op<Where>(op<Less>(x, in.column(5)), op<Where>(op<Less>(in.column(6), x), bent, in.column(7)), dz);
  in.store(0, dy);
  sumWithMoment(in, dy, offCenter););
LZ_CHAIN(GatedSum, true,
  const auto dy = in.gate(in.stream(0), in.stream(1));
  in.store(0, dy);
  in.sum(0, dy););
LZ_CHAIN(AdamWStep, false,
  const auto gradient = in.stream(0), oldMean = in.stream(1), oldSquare = in.stream(2), weight = in.stream(3);
  const auto mean = op<MulAdd>(op<Subtract>(gradient, oldMean), in.column(0), oldMean);
  const auto square = op<MulAdd>(op<Subtract>(op<Multiply>(gradient, gradient), oldSquare), in.column(1), oldSquare);
  const auto direction = op<Divide>(mean, op<Add>(op<Sqrt>(square), in.column(2)));
  in.store(0, mean);
  in.store(1, square);
  in.store(2, op<Subtract>(op<Multiply>(weight, in.column(3)), op<Multiply>(direction, in.column(4)))););
// clang-format on
#undef LZ_CHAIN

template <typename Formula>
Chain chainOf() {
  Pattern pattern;
  Formula::run(pattern);
  pattern.chain.loop = loop<Formula>;
  return pattern.chain;
}

std::vector<Chain> allChains() {
  return {chainOf<AdamWStep>(),
          chainOf<HardSwishGradientSums>(),
          chainOf<GatedGradientSums>(),
          chainOf<GradientSums>(),
          chainOf<NormalizeHardSwish>(),
          chainOf<NormalizeAddClamp>(),
          chainOf<NormalizeGradient>(),
          chainOf<NormalizeClamp>(),
          chainOf<Moments>(),
          chainOf<GatedSum>(),
          chainOf<Normalize>()};
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(allChains);

std::span<const Chain> chains() {
  static const auto* const all = new auto(HWY_DYNAMIC_DISPATCH(allChains)());  // outlives static graphs
  return *all;
}

}  // namespace lz
#endif
