// Sorts along an axis. A value and its position make one integer, so an unstable sort gives the stable order.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/arrays/next_contender.hpp"
#include "backend/arrays/rows.hpp"
#include "backend/team.hpp"

namespace lz {
namespace {

// While so few are wanted, nearly every element loses against the worst one kept, at one comparison.
constexpr int64_t kElementsPerKept = 12;

/// An unsigned integer that sorts as `value` does.
template <typename T>
uint64_t keyOf(T value) {
  using Bits = hwy::MakeUnsigned<T>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return static_cast<Bits>(~Bits{0});
    const Bits magnitude = std::bit_cast<Bits>(value) & ~kSign;
    const Bits negative = Bits{0} - static_cast<Bits>(std::signbit(value));
    // Negating the magnitude also makes the two zeros equal.
    return static_cast<Bits>(kSign + ((magnitude ^ negative) - negative));
  } else {
    return static_cast<Bits>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

/// `heap` has its largest entry first.
void replaceWorst(hwy::uint128_t* heap, int64_t count, hwy::uint128_t entry) {
  int64_t hole = 0;
  for (int64_t child = 1; child < count; child = 2 * hole + 1) {
    child += child + 1 < count && heap[child] < heap[child + 1] ? 1 : 0;
    if (heap[child] < entry) break;
    heap[std::exchange(hole, child)] = heap[child];
  }
  heap[hole] = entry;
}

template <typename Entry>
void sortFirst(Entry* entries, int64_t size, int64_t count) {
  if (count < size) hwy::VQSelect(entries, size, count, hwy::SortAscending());
  hwy::VQSort(entries, count, hwy::SortAscending());
}

template <typename T>
class SortKernel : public Kernel {
 public:
  explicit SortKernel(const KernelRequest& request)
      : x_(request.attributes, request.inputs[0]),
        kept_(request.outputs[0].shape[x_.axis]),
        inversion_(request.attributes.flag("descending") ? ~uint64_t{0} : 0),
        threads_(static_cast<int>(std::min<int64_t>(
            threadsFor(16 * request.inputs[0].count(), request.threads), x_.outer * x_.inner))) {}

  size_t scratchBytes() const override { return threads_ * x_.size * sizeof(hwy::uint128_t); }

  void run(const Buffers& buffers) const override {
    parallelFor(threads_, x_.outer * x_.inner, [&](int thread, Range lines) {
      auto* scratch = reinterpret_cast<hwy::uint128_t*>(buffers.scratch) + thread * x_.size;
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        const int64_t outer = line / x_.inner;
        const int64_t column = line % x_.inner;
        sortLine(buffers.input<T>(0) + outer * x_.size * x_.inner + column, scratch,
                 buffers.output<int64_t>() + outer * kept_ * x_.inner + column);
      }
    });
  }

 private:
  void sortLine(const T* x, hwy::uint128_t* pairs, int64_t* order) const {
    const int64_t size = x_.size;
    const int64_t stride = x_.inner;
    const auto key = [x, stride, inversion = inversion_](int64_t i) {
      return keyOf(x[i * stride]) ^ inversion;
    };
    const auto pairAt = [&](int64_t i) {
      return hwy::uint128_t{.lo = static_cast<uint64_t>(i), .hi = key(i)};
    };

    if (kept_ * kElementsPerKept <= size) {
      for (int64_t i = 0; i < kept_; ++i) pairs[i] = pairAt(i);
      std::make_heap(pairs, pairs + kept_);
      const auto next = inversion_ == 0 ? nextContender<true, T> : nextContender<false, T>;
      for (int64_t i = kept_; (i = next(x, stride, i, size, x[pairs->lo * stride])) < size; ++i) {
        if (key(i) < pairs->hi) replaceWorst(pairs, kept_, pairAt(i));
      }
      std::sort_heap(pairs, pairs + kept_);
    } else {
      if (sortPacked(key, reinterpret_cast<uint64_t*>(pairs), order)) return;
      for (int64_t i = 0; i < size; ++i) pairs[i] = pairAt(i);
      sortFirst(pairs, size, kept_);
    }
    for (int64_t i = 0; i < kept_; ++i) order[i * stride] = static_cast<int64_t>(pairs[i].lo);
  }

  /// Twice as fast, if the keys lie close enough together to share 64 bits with a position.
  template <typename Key>
  bool sortPacked(const Key& key, uint64_t* packed, int64_t* order) const {
    const int64_t size = x_.size;
    uint64_t lowest = ~uint64_t{0};
    uint64_t highest = 0;
    for (int64_t i = 0; i < size; ++i) {
      packed[i] = key(i);
      lowest = std::min(lowest, packed[i]);
      highest = std::max(highest, packed[i]);
    }
    if (kept_ == size && highest - lowest < static_cast<uint64_t>(size)) {
      // So few keys, as with labels, are counted instead. The scratch has room for as many counts as keys.
      uint64_t* places = packed + size;
      uint64_t* const end = std::fill_n(places, highest - lowest + 1, 0);
      for (int64_t i = 0; i < size; ++i) ++places[packed[i] - lowest];
      std::exclusive_scan(places, end, places, uint64_t{0});
      for (int64_t i = 0; i < size; ++i) order[places[packed[i] - lowest]++ * x_.inner] = i;
      return true;
    }
    const auto positionBits = static_cast<int>(std::bit_width(static_cast<uint64_t>(size)));
    if (std::countl_zero(highest - lowest) < positionBits) return false;
    for (int64_t i = 0; i < size; ++i) packed[i] = (packed[i] - lowest) << positionBits | i;
    sortFirst(packed, size, kept_);
    const uint64_t positionMask = (uint64_t{1} << positionBits) - 1;
    for (int64_t i = 0; i < kept_; ++i) order[i * x_.inner] = static_cast<int64_t>(packed[i] & positionMask);
    return true;
  }

  AroundAxis x_;
  int64_t kept_;
  uint64_t inversion_;
  int threads_;
};

}  // namespace

KernelRows sortKernels() { return {{Op::ArgSort, makeForWidened<SortKernel>}}; }

}  // namespace lz
