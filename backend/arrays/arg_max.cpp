// Finds the first largest or smallest element along an axis. The first NaN beats both.
#include <algorithm>
#include <array>
#include <cmath>

#include "backend/arrays/next_contender.hpp"
#include "backend/arrays/rows.hpp"
#include "backend/team.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

// Columns searched side by side: their best values and positions stay in L1.
constexpr int64_t kColumns = 256;

template <typename T>
class ArgMaxKernel : public Kernel {
 public:
  explicit ArgMaxKernel(const KernelRequest& request)
      : x_(request.attributes, request.inputs[0]),
        smallest_(request.attributes.flag("smallest")),
        threads_(threadsFor(4 * request.inputs[0].count(), request.threads)) {}

  void run(const Buffers& buffers) const override {
    const int64_t strips = ceilDivide(x_.inner, kColumns);
    parallelFor(threads_, x_.outer * strips, [&](int, Range range) {
      for (int64_t strip = range.begin; strip < range.end; ++strip) {
        const int64_t outer = strip / strips;
        const int64_t column = strip % strips * kColumns;
        const T* x = buffers.input<T>(0) + outer * x_.size * x_.inner + column;
        int64_t* found = buffers.output<int64_t>() + outer * x_.inner + column;
        const int64_t columns = std::min(kColumns, x_.inner - column);
        smallest_ ? search<true>(x, columns, found) : search<false>(x, columns, found);
      }
    });
  }

 private:
  template <bool kSmallest>
  void search(const T* x, int64_t columns, int64_t* found) const {
    // One comparison settles the usual case, in which the value loses.
    const auto beats = [](T value, T best) {
      return !(kSmallest ? value >= best : value <= best) && !std::isnan(best);
    };
    const int64_t size = x_.size;
    const int64_t stride = x_.inner;
    if (stride == 1) {
      for (int64_t i = 0; i < size; i = nextContender<kSmallest>(x, 1, i + 1, size, x[i])) {
        *found = i;
        if (std::isnan(x[i])) break;
      }
      return;
    }
    std::array<T, kColumns> best;
    std::copy_n(x, columns, best.begin());
    std::fill_n(found, columns, 0);
    for (int64_t i = 1; i < size; ++i) {
      for (int64_t column = 0; column < columns; ++column) {
        if (beats(x[i * stride + column], best[column])) {
          best[column] = x[i * stride + column];
          found[column] = i;
        }
      }
    }
  }

  AroundAxis x_;
  bool smallest_;
  int threads_;
};

}  // namespace

KernelRows argMaxKernels() { return {{Op::ArgMax, makeForWidened<ArgMaxKernel>}}; }

}  // namespace lz
