// Applies a resizing filter along one axis, vectorised over the axes after it.
#include <algorithm>

#include "backend/gemm/strided.hpp"
#include "backend/resample/resample.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/team.hpp"
#include "core/resize_filter.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/resample/resize.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

template <typename T>
void filterRows(const ResizeFilter& filter, Range targets, const T* from, T* to, int64_t width) {
  const hn::ScalableTag<T> d;
  const int64_t* starts = filter.starts.data();
  const ResizeFilter::Entry* entries = filter.entries.data();
  for (int64_t target = targets.begin; target < targets.end; ++target) {
    T* row = to + target * width;
    if (starts[target] == starts[target + 1]) std::fill_n(row, width, T{});
    for (int64_t i = starts[target], end = starts[target + 1], first = i; i < end; ++i) {
      const T* source = from + entries[i].source * width;
      const auto weight = hn::Set(d, static_cast<T>(entries[i].weight));
      forEachVector<T>(width, [&](auto access, int64_t j) HWY_ATTR {
        const auto x = access.load(source + j);
        access.store(i == first ? hn::Mul(x, weight) : hn::MulAdd(x, weight, access.load(row + j)), row + j);
      });
    }
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {
namespace {

// The tensors are [outer, sources or targets, inner].
template <typename T>
class Resize final : public Kernel {
 public:
  explicit Resize(const KernelRequest& request) {
    const Type& result = request.outputs[0];
    const int axis = normalizeAxis(request.attributes.integer("axis"), result.rank());
    outer_ = productOf(result.shape, 0, axis);
    inner_ = productOf(result.shape, axis + 1, result.rank());
    sources_ = request.inputs[0].shape[axis];
    targets_ = result.shape[axis];
    filter_ = request.op == Op::Resize
                  ? resizeFilter(request.attributes, sources_, targets_)
                  : resizeFilter(request.attributes, targets_, sources_).transposed(targets_);
    threads_ = threadsFor(2 * (result.count() + request.inputs[0].count()), request.threads);
    if (inner_ == 1)
      turned_ = scratch_.add<T>((sources_ + targets_) * std::min(outer_, kRowsAtOnce), threads_);
  }

  size_t scratchBytes() const override { return scratch_.bytes(); }
  size_t footprintBytes() const override {
    return sizeof(*this) + filter_.starts.size() * sizeof(int64_t) +
           filter_.entries.size() * sizeof(ResizeFilter::Entry);
  }

  void run(const Buffers& buffers) const override {
    const T* from = buffers.input<T>(0);
    T* to = buffers.output<T>();
    if (inner_ > 1) {
      parallelFor(threads_, outer_ * targets_, [&](int, Range rows) {
        forEachOuter(rows, targets_, [&](int64_t outer, Range targets) {
          apply(targets, from + outer * sources_ * inner_, to + outer * targets_ * inner_, inner_);
        });
      });
      return;
    }
    // Along the last axis, a few rows are turned into columns and back, so that they fill the vectors.
    parallelFor(threads_, outer_, [&](int thread, Range share) {
      for (int64_t first = share.begin; first < share.end; first += kRowsAtOnce) {
        const int64_t rows = std::min(kRowsAtOnce, share.end - first);
        T* sources = turned_.in(buffers, thread);
        T* targets = sources + sources_ * rows;
        transposeRows<T>({from + first * sources_, sources_, sources, rows, rows, sources_});
        apply({0, targets_}, sources, targets, rows);
        transposeRows<T>({targets, rows, to + first * targets_, targets_, targets_, rows});
      }
    });
  }

 private:
  static constexpr int64_t kRowsAtOnce = 32;

  void apply(Range targets, const T* from, T* to, int64_t width) const {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(filterRows<T>)(filter_, targets, from, to, width);
  }

  int64_t outer_;
  int64_t inner_;
  int64_t sources_;
  int64_t targets_;
  int threads_;
  ResizeFilter filter_;
  ScratchLayout scratch_;
  ScratchArray<T> turned_;
};

}  // namespace

KernelPtr makeResize(const KernelRequest& request) {
  return request.outputs[0].dtype == DType::Float32 ? makeKernelOf<Resize<float>>(request)
                                                    : makeKernelOf<Resize<double>>(request);
}

}  // namespace lz
#endif
