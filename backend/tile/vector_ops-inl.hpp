// Vector ops that mean the same on every lane type. Highway includes this file once for each target.
#if defined(LAZULITE_VECTOR_OPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LAZULITE_VECTOR_OPS_INL
#undef LAZULITE_VECTOR_OPS_INL
#else
#define LAZULITE_VECTOR_OPS_INL
#endif

#include <hwy/highway.h>

#include "backend/tile/lane_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE::tile {
namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::CappedTag<T, kPeriodUnit / 4>;

template <typename V>
HWY_INLINE V negated(V x) {
  if constexpr (hwy::IsSigned<hn::TFromV<V>>()) return hn::Neg(x);
  return hn::Sub(hn::Zero(hn::DFromV<V>()), x);
}

template <typename V>
HWY_INLINE V magnitude(V x) {
  if constexpr (hwy::IsSigned<hn::TFromV<V>>()) return hn::Abs(x);
  return x;
}

// Unlike the hardware's, these two give NaN if either operand is.
template <typename V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::Not(hn::Eq(a, a))), a, b);
}

template <typename V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::Not(hn::Eq(a, a))), a, b);
}

}  // namespace lz::HWY_NAMESPACE::tile
HWY_AFTER_NAMESPACE();

#endif
