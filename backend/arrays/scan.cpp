// Running sums, running products and the linear recurrence y[i] = a[i] * y[i - 1] + b[i] along an axis.
#include <algorithm>
#include <array>

#include "backend/arrays/rows.hpp"
#include "backend/team.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

// Columns scanned side by side: their running values stay in L1.
constexpr int64_t kScannedColumns = 256;

template <typename T>
class ScanKernel : public Kernel {
 public:
  explicit ScanKernel(const KernelRequest& request)
      : x_(request.attributes, request.inputs[0]),
        isLinear_(request.op == Op::LinearScan),
        multiplies_(request.attributes.flag("product")),
        reverses_(request.attributes.flag("reverse")),
        threads_(threadsFor(8 * request.inputs[0].count(), request.threads)) {}

  bool canOverwrite(int /*output*/, int /*input*/) const override { return true; }

  void run(const Buffers& buffers) const override {
    const T* a = buffers.input<T>(0);
    T* y = buffers.output<T>();
    if (isLinear_) {
      const T* b = buffers.input<T>(1);
      scan(y, 0, [a, b](Running before, int64_t at) { return a[at] * before + b[at]; });
    } else if (multiplies_) {
      scan(y, 1, [a](Running before, int64_t at) { return before * a[at]; });
    } else {
      scan(y, 0, [a](Running before, int64_t at) { return before + a[at]; });
    }
  }

 private:
  /// A float32 running sum would stop growing at 2^24.
  using Running = std::conditional_t<std::is_floating_point_v<T>, double, T>;

  template <typename Next>
  void scan(T* y, Running start, const Next& next) const {
    const int64_t strips = ceilDivide(x_.inner, kScannedColumns);
    parallelFor(threads_, x_.outer * strips, [&](int, Range range) {
      const int64_t size = x_.size;
      const int64_t step = reverses_ ? -x_.inner : x_.inner;
      for (int64_t strip = range.begin; strip < range.end; ++strip) {
        const int64_t column = strip % strips * kScannedColumns;
        int64_t at = (strip / strips * size + (reverses_ ? size - 1 : 0)) * x_.inner + column;
        if (x_.inner == 1) {
          Running running = start;
          for (int64_t i = 0; i < size; ++i, at += step) y[at] = static_cast<T>(running = next(running, at));
          continue;
        }
        const int64_t columns = std::min(kScannedColumns, x_.inner - column);
        std::array<Running, kScannedColumns> running;
        std::fill_n(running.begin(), columns, start);
        for (int64_t i = 0; i < size; ++i, at += step) {
#pragma omp simd
          for (int64_t j = 0; j < columns; ++j)
            y[at + j] = static_cast<T>(running[j] = next(running[j], at + j));
        }
      }
    });
  }

  AroundAxis x_;
  bool isLinear_;
  bool multiplies_;
  bool reverses_;
  int threads_;
};

template <typename T>
using WrappingScanKernel = ScanKernel<Wrapping<T>>;

}  // namespace

KernelRows scanKernels() {
  return {{Op::Cumulative, makeForWidened<WrappingScanKernel>},
          {Op::LinearScan, makeForWidened<WrappingScanKernel>}};
}

}  // namespace lz
