// Kernels that check indices, and that read, replace or add whole rows by index.
#include <algorithm>
#include <cstring>

#include "backend/arrays/rows.hpp"
#include "backend/gemm/strided.hpp"
#include "backend/row_kernel.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/team.hpp"
#include "lazulite/error.hpp"

namespace lz {
namespace {

std::optional<int64_t> optionalInteger(const Attributes& attributes, std::string_view name) {
  return attributes.has(name) ? std::optional(attributes.integer(name)) : std::nullopt;
}

/// With "wrap", negative indices count from the end. Without it they are labels, of which one may be ignored.
class CheckIndexKernel : public Kernel {
 public:
  explicit CheckIndexKernel(const KernelRequest& request)
      : count_(request.inputs[0].count()),
        size_(request.attributes.integer("size")),
        ignored_(optionalInteger(request.attributes, "ignore")),
        wraps_(request.attributes.flag("wrap")),
        complaint_(request.attributes.has("complaint") ? request.attributes.text("complaint") : "") {}

  bool canOverwrite(int /*output*/, int /*input*/) const override { return true; }

  void run(const Buffers& buffers) const override {
    const auto* indices = buffers.input<int64_t>(0);
    auto* checked = buffers.output<int64_t>();
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t index = indices[i];
      if (!wraps_ && (index < 0 || index >= size_) && index != ignored_) {
        if (!complaint_.empty()) throw IndexError(complaint_);
        failIndex("label", index, size_);
      }
      checked[i] = wraps_ ? checkedIndex(index, size_) : index;
    }
  }

 private:
  int64_t count_;
  int64_t size_;
  std::optional<int64_t> ignored_;
  bool wraps_;
  /// For a check that is not about labels.
  std::string complaint_;
};

template <typename T>
class TakeKernel : public Kernel {
 public:
  explicit TakeKernel(const KernelRequest& request)
      : table_(request.attributes, request.inputs[0]),
        count_(request.inputs[1].count()),
        threads_(threadsFor(2 * request.outputs[0].count() + 4 * table_.outer * count_, request.threads)),
        refusesNegative_(request.attributes.flag("no_wrap")) {}

  void run(const Buffers& buffers) const override {
    const auto* indices = buffers.input<int64_t>(1);
    if (refusesNegative_) {
      const int64_t lowest = *std::min_element(indices, indices + count_);
      if (lowest < 0) failIndex("index", lowest, table_.size);
    }
    parallelFor(threads_, table_.outer * count_, [&](int, Range range) {
      const int64_t size = table_.size;
      const int64_t inner = table_.inner;
      forEachOuter(range, count_, [&](int64_t outer, Range part) {
        const auto [first, end] = part;
        const T* rows = buffers.input<T>(0) + outer * size * inner;
        T* taken = buffers.output<T>() + outer * count_ * inner;
        if (inner == 1) {
          for (int64_t i = first; i < end; ++i) taken[i] = rows[checkedIndex(indices[i], size)];
          return;
        }
        for (int64_t i = first; i < end; ++i) {
          std::memcpy(taken + i * inner, rows + checkedIndex(indices[i], size) * inner, inner * sizeof(T));
        }
      });
    });
  }

 private:
  AroundAxis table_;
  int64_t count_;
  int threads_;
  bool refusesNegative_;
};

/// `Put`, and `TakeGradient`, which starts from zeros. Each thread owns some rows of the output and goes
/// through all indices in order, so the sums are the same at any thread count.
template <typename T, bool kAdds>
class PutKernel : public Kernel {
 public:
  explicit PutKernel(const KernelRequest& request)
      : table_(request.attributes, request.outputs[0]),
        count_(request.inputs[1].count()),
        fromZeros_(request.op == Op::TakeGradient),
        frozen_(optionalInteger(request.attributes, "frozen").value_or(-1)) {
    // Sharing out single elements would cost a mispredicted branch for each.
    const int64_t shares = table_.inner == 1 ? table_.outer : table_.outer * table_.size;
    const int64_t work = request.outputs[0].count() + 3 * table_.outer * count_ * table_.inner;
    threads_ = static_cast<int>(std::min<int64_t>(threadsFor(work, request.threads), shares));
  }

  bool canOverwrite(int /*output*/, int input) const override { return !fromZeros_ && input == 0; }

  void run(const Buffers& buffers) const override {
    parallelFor(threads_, table_.outer * table_.size, [&](int, Range range) {
      forEachOuter(range, table_.size, [&](int64_t outer, Range owned) { putRows(buffers, outer, owned); });
    });
  }

 private:
  void putRows(const Buffers& buffers, int64_t outer, Range owned) const {
    const int64_t size = table_.size;
    const int64_t inner = table_.inner;
    const int64_t start = (outer * size + owned.begin) * inner;
    T* result = buffers.output<T>();
    if (fromZeros_) {
      std::memset(result + start, 0, owned.size() * inner * sizeof(T));
    } else if (buffers.input<T>(0) != result) {
      std::memcpy(result + start, buffers.input<T>(0) + start, owned.size() * inner * sizeof(T));
    }

    const auto* indices = buffers.input<int64_t>(1);
    const T* updates = buffers.input<T>(fromZeros_ ? 0 : 2) + outer * count_ * inner;
    for (int64_t i = 0, count = count_, frozen = frozen_; i < count; ++i) {
      const int64_t position = checkedIndex(indices[i], size);
      if (position < owned.begin || position >= owned.end || position == frozen) continue;
      T* row = result + (outer * size + position) * inner;
      const T* update = updates + i * inner;
      if (inner == 1) {
        *row = kAdds ? *row + *update : *update;
        continue;
      }
#pragma omp simd
      for (int64_t j = 0; j < inner; ++j) row[j] = kAdds ? row[j] + update[j] : update[j];
    }
  }

  AroundAxis table_;
  int64_t count_;
  bool fromZeros_;
  int64_t frozen_;
  int threads_;
};

/// An embedding's gradient, a block of rows at a time. With the optimizer's update as its epilogue, the table
/// of mostly zeros never exists.
class EmbeddingGradientKernel : public RowKernel {
 public:
  static bool fits(const KernelRequest& request) {
    const Type& table = request.outputs[0];
    return table.dtype == DType::Float32 && table.rank() == 2 && table.shape[1] > 1 &&
           normalizeAxis(request.attributes.integer("axis"), 2) == 0 &&
           request.inputs[1].count() <= table.shape[0];
  }

  explicit EmbeddingGradientKernel(const KernelRequest& request)
      : rows_(request.outputs[0].shape[0]),
        columns_(request.outputs[0].shape[1]),
        count_(request.inputs[1].count()),
        frozen_(optionalInteger(request.attributes, "frozen").value_or(-1)),
        blockRows_(ceilDivide(kBlockElements, columns_)),
        threads_(threadsFor(2 * rows_ * columns_, request.threads)),
        entries_(scratch_.add<Entry>(count_)),
        block_(scratch_.add<float>(blockRows_ * columns_, threads_)) {}

  size_t scratchBytes() const override { return scratch_.bytes(); }

  void runRows(const Buffers& buffers, void* table, RowsDone done) const override {
    const std::span<Entry> entries(entries_.in(buffers), count_);
    for (int64_t i = 0; i < count_; ++i) entries[i] = {checkedIndex(buffers.input<int64_t>(1)[i], rows_), i};
    std::ranges::sort(entries);
    auto* output = static_cast<float*>(table);
    parallelFor(threads_, rows_, [&](int thread, Range owned) {
      auto entry = std::ranges::lower_bound(entries, Entry{owned.begin, 0});
      bool cleared = false;
      for (int64_t first = owned.begin; first < owned.end; first += blockRows_) {
        const int64_t rows = std::min(blockRows_, owned.end - first);
        float* block = output ? output + first * columns_ : block_.in(buffers, thread);
        if (!cleared) std::fill_n(block, rows * columns_, 0.0F);
        cleared = output == nullptr;
        for (; entry != entries.end() && entry->first < first + rows; ++entry) {
          if (entry->first == frozen_) continue;
          addRows<float>({buffers.input<float>(0) + entry->second * columns_, 0,
                          block + (entry->first - first) * columns_, 0, 1, columns_});
          cleared = false;
        }
        done(thread, {first, rows, 0, columns_}, block);
      }
    });
  }

 private:
  /// The table's row, and the place among the indices.
  using Entry = std::pair<int64_t, int64_t>;
  // Half of L1.
  static constexpr int64_t kBlockElements = 4096;

  int64_t rows_;
  int64_t columns_;
  int64_t count_;
  int64_t frozen_;
  int64_t blockRows_;
  int threads_;
  ScratchLayout scratch_;
  ScratchArray<Entry> entries_;
  ScratchArray<float> block_;
};

template <typename T>
using AddRowsKernel = PutKernel<Wrapping<T>, true>;

KernelPtr makeTake(const KernelRequest& request) {
  return visitWord(byteSize(request.inputs[0].dtype),
                   [&]<typename T>(T) { return makeKernelOf<TakeKernel<T>>(request); });
}

KernelPtr makeTakeGradient(const KernelRequest& request) {
  return EmbeddingGradientKernel::fits(request) ? makeKernelOf<EmbeddingGradientKernel>(request)
                                                : makeForWidened<AddRowsKernel>(request);
}

KernelPtr makePut(const KernelRequest& request) {
  if (request.attributes.flag("accumulate")) return makeForWidened<AddRowsKernel>(request);
  return visitWord(byteSize(request.inputs[0].dtype),
                   [&]<typename T>(T) { return makeKernelOf<PutKernel<T, false>>(request); });
}

}  // namespace

KernelRows lookupKernels() {
  return {{Op::CheckIndex, makeKernelOf<CheckIndexKernel>},
          {Op::Take, makeTake},
          {Op::TakeGradient, makeTakeGradient},
          {Op::Put, makePut}};
}

}  // namespace lz
