// Two cheap float32 ops in one loop. A cheap step's time goes into its store, so this halves it.
#include <bit>

#include "backend/tile/lane_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/tile/pair_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/tile/map_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace tile {

template <Op kFirst, Op kSecond, unsigned kFed>
MapKernel pairIf(Op second, unsigned fed) {
  constexpr int kFirstArity = arityOf(kFirst);
  constexpr int kArity = kFirstArity + arityOf(kSecond) - std::popcount(kFed);
  constexpr bool kSharesBounds = kFirst == Op::Clamp && (kSecond == Op::Clamp || kSecond == Op::Gate);
  // The compiler would contract these, and a value must round alike wherever it is computed.
  constexpr bool kContracts = kFirst == Op::Multiply && (kSecond == Op::Add || kSecond == Op::Subtract);
  if constexpr (kArity > kMostMapOperands || kSharesBounds || kContracts ||
                (kFirst == Op::Less) != (kSecond == Op::Where)) {
    return nullptr;
  } else {
    if (second != kSecond || fed != kFed) return nullptr;
    using V = hn::Vec<Tag<float>>;
    return map<float, kArity, [](V a, V b, V c, V d, V low, V high) HWY_ATTR {
      const V first = cheap<kFirst>(a, b, c, low, high);
      const auto operand = [&](unsigned position) HWY_ATTR {
        const int index = kFirstArity + std::popcount(~kFed & ((1U << position) - 1));
        return (kFed >> position & 1U) != 0 ? first : index == 1 ? b : index == 2 ? c : d;
      };
      return cheap<kSecond>(operand(0), operand(1), operand(2), low, high);
    }>;
  }
}

template <Op kFirst>
MapKernel pairAfter(Op second, unsigned fed) {
  for (const auto candidate :
       {pairIf<kFirst, Op::Add, 0b1>, pairIf<kFirst, Op::Subtract, 0b1>, pairIf<kFirst, Op::Subtract, 0b10>,
        pairIf<kFirst, Op::Multiply, 0b1>, pairIf<kFirst, Op::Multiply, 0b11>,
        pairIf<kFirst, Op::MulAdd, 0b1>, pairIf<kFirst, Op::MulAdd, 0b100>, pairIf<kFirst, Op::Maximum, 0b10>,
        pairIf<kFirst, Op::Clamp, 0b1>, pairIf<kFirst, Op::Gate, 0b10>, pairIf<kFirst, Op::Where, 0b1>}) {
    if (const MapKernel kernel = candidate(second, fed)) return kernel;
  }
  return nullptr;
}

}  // namespace tile

MapKernel findPairKernel(Op first, Op second, unsigned fed) {
  if (first == Op::Add) return tile::pairAfter<Op::Add>(second, fed);
  if (first == Op::Subtract) return tile::pairAfter<Op::Subtract>(second, fed);
  if (first == Op::Multiply) return tile::pairAfter<Op::Multiply>(second, fed);
  if (first == Op::MulAdd) return tile::pairAfter<Op::MulAdd>(second, fed);
  if (first == Op::Clamp) return tile::pairAfter<Op::Clamp>(second, fed);
  return first == Op::Less ? tile::pairAfter<Op::Less>(second, fed) : nullptr;
}

}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(findPairKernel);

MapKernel pairKernel(Op first, Op second, unsigned fed) {
  return HWY_DYNAMIC_DISPATCH(findPairKernel)(first, second, fed);
}

}  // namespace lz
#endif
