// Loops over an array in vectors, the last of which may be partial. Included once for each Highway target.
#if defined(LAZULITE_VECTOR_LOOP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LAZULITE_VECTOR_LOOP_INL
#undef LAZULITE_VECTOR_LOOP_INL
#else
#define LAZULITE_VECTOR_LOOP_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

struct WholeVector {
  template <typename T>
  HWY_INLINE hn::Vec<hn::ScalableTag<T>> load(const T* from) const {
    return hn::LoadU(hn::ScalableTag<T>{}, from);
  }
  template <typename T>
  HWY_INLINE void store(hn::Vec<hn::ScalableTag<T>> values, T* to) const {
    hn::StoreU(values, hn::ScalableTag<T>{}, to);
  }
};

struct PartialVector {
  size_t count;

  template <typename T>
  HWY_INLINE hn::Vec<hn::ScalableTag<T>> load(const T* from) const {
    return hn::LoadN(hn::ScalableTag<T>{}, from, count);
  }
  template <typename T>
  HWY_INLINE void store(hn::Vec<hn::ScalableTag<T>> values, T* to) const {
    hn::StoreN(values, hn::ScalableTag<T>{}, to, count);
  }
};

/// Calls `visit(access, first)` for each vector of `count` elements of `T`; `access` loads and stores it.
template <typename T, typename Visit>
HWY_INLINE void forEachVector(int64_t count, const Visit& visit) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>{});
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) visit(WholeVector{}, first);
  if (first < count) visit(PartialVector{static_cast<size_t>(count - first)}, first);
}

/// The same for work that may be done twice. The last vector overlaps, since masked stores are slow on some
/// CPUs.
template <typename T, typename Visit>
HWY_INLINE void forEachVectorOverlapping(int64_t count, const Visit& visit) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>{});
  if (count < kLanes) return visit(PartialVector{static_cast<size_t>(count)}, 0);
  for (int64_t first = 0; first < count; first += kLanes)
    visit(WholeVector{}, first + kLanes <= count ? first : count - kLanes);
}

}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
