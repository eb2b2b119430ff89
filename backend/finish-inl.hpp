// Applies a `Finish` to vectors. Included once for each Highway target.
#if defined(LAZULITE_FINISH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LAZULITE_FINISH_INL
#undef LAZULITE_FINISH_INL
#else
#define LAZULITE_FINISH_INL
#endif

#include <hwy/highway.h>

#include "backend/finish.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// A NaN stays one.
template <typename V>
HWY_INLINE V clampedTo(V low, V high, V x) {
  // x86 gives the second operand if either is NaN.
  if constexpr (HWY_ARCH_X86) return hn::Min(high, hn::Max(low, x));
  return hn::IfThenElse(hn::Le(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
}

/// `biasOf(i)` and `addendOf(i)` load what belongs to `sums[i]`.
template <int kCount, typename V, typename Bias, typename Addend>
HWY_INLINE void finishVectors(const Finish& finish, V (&sums)[kCount], const Bias& biasOf,
                              const Addend& addendOf) {
  const hn::DFromV<V> d;
  HWY_UNROLL(24)
  for (int i = 0; i < kCount; ++i) sums[i] = hn::Add(sums[i], biasOf(i));
  if (finish.addend != nullptr) {
    HWY_UNROLL(24)
    for (int i = 0; i < kCount; ++i) sums[i] = hn::Add(sums[i], addendOf(i));
  }
  const V low = hn::Set(d, finish.low);
  const V high = hn::Set(d, finish.high);
  if (finish.gates) {
    HWY_UNROLL(24)
    for (V& x : sums) {
      x = hn::Mul(x,
                  clampedTo(low, high, hn::MulAdd(x, hn::Set(d, finish.slope), hn::Set(d, finish.offset))));
    }
  } else {
    HWY_UNROLL(24)
    for (V& x : sums) x = clampedTo(low, high, x);
  }
}

}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
