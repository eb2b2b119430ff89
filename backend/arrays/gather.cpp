// Kernels that read and update single elements, each by its own index along one axis.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/arrays/rows.hpp"
#include "backend/team.hpp"
#include "core/ops/array_rows.hpp"
#include "core/shape_math.hpp"
#include "lazulite/ops/indexing.hpp"

namespace lz {
namespace {

/// Neighbouring indices along their last axis, with the elements of the table and of the values (the result
/// of a gather, the updates of a scatter) that go with them.
struct Run {
  const int64_t* indices;
  int64_t count;
  std::byte* table;
  int64_t tableStep;
  int64_t axisSize;
  int64_t axisStride;
  std::byte* values;
  int64_t valueStep;
};
using RunFunction = void (*)(Run);

template <typename T, typename Action>
void forEachElement(Run run) {
  T* table = reinterpret_cast<T*>(run.table);
  T* values = reinterpret_cast<T*>(run.values);
  if (run.tableStep == 0 && run.axisStride == 1 && run.valueStep == 1) {
    // Along the last axis, which is usual, no address needs a multiplication.
#pragma GCC unroll 4
    for (int64_t i = 0; i < run.count; ++i)
      Action{}(table[checkedIndex(run.indices[i], run.axisSize)], values[i]);
    return;
  }
  for (int64_t i = 0; i < run.count; ++i) {
    Action{}(table[i * run.tableStep + checkedIndex(run.indices[i], run.axisSize) * run.axisStride],
             values[i * run.valueStep]);
  }
}

using Read = decltype([](auto element, auto& value) { value = element; });
using Replace = decltype([](auto& element, auto value) { element = value; });
using Add = decltype([](auto& element, auto value) { element += value; });
using Multiply = decltype([](auto& element, auto value) { element *= value; });
// NaN wins, as in `maximum` and `minimum`.
using KeepLarger =
    decltype([](auto& kept, auto value) { kept = value > kept || value != value ? value : kept; });
using KeepSmaller =
    decltype([](auto& kept, auto value) { kept = value < kept || value != value ? value : kept; });

class ElementKernel : public Kernel {
 public:
  ElementKernel(const KernelRequest& request, RunFunction function)
      : function_(function),
        scatters_(request.op == Op::Scatter),
        hasIndices_(request.inputs[1].count() > 0),
        shape_(request.inputs[1].shape),
        indexStrides_(stridesOf(shape_)),
        tableStrides_(stridesOf(request.inputs[0].shape)),
        valueStrides_(scatters_ ? stridesOf(request.inputs[2].shape) : indexStrides_),
        elementBytes_(static_cast<int64_t>(byteSize(request.inputs[0].dtype))),
        tableBytes_(static_cast<int64_t>(request.inputs[0].bytes())),
        copyThreads_(threadsFor(2 * request.inputs[0].count(), request.threads)),
        threads_(threadsFor(8 * elementCount(shape_), request.threads)) {
    const int axis = axisOf(request.attributes, request.inputs[0]);
    axisSize_ = request.inputs[0].shape[axis];
    axisStride_ = std::exchange(tableStrides_[axis], 0);
    valueStrides_.resize(shape_.size(), 0);
    // Updates of one element differ only along the axis, so threads that share out another never collide.
    const auto mayShare = [&](int other) {
      return (!scatters_ || other != axis) && shape_[other] >= threads_;
    };
    while (sharedAxis_ < std::ssize(shape_) && !mayShare(sharedAxis_)) ++sharedAxis_;
    if (sharedAxis_ == std::ssize(shape_)) {
      sharedAxis_ = 0;
      threads_ = 1;
    }
  }

  bool canOverwrite(int /*output*/, int input) const override { return scatters_ && input == 0; }

  void run(const Buffers& buffers) const override {
    if (scatters_ && buffers.inputs[0] != buffers.outputs[0]) {
      parallelFor(copyThreads_, tableBytes_, [&](int, Range bytes) {
        std::memcpy(buffers.output<std::byte>() + bytes.begin, buffers.input<std::byte>(0) + bytes.begin,
                    bytes.size());
      });
    }
    // Indices without elements may still have long axes.
    if (!hasIndices_) return;
    const Run whole{.indices = buffers.input<int64_t>(1),
                    .table = static_cast<std::byte*>(scatters_ ? buffers.outputs[0] : buffers.inputs[0]),
                    .tableStep = tableStrides_.back(),
                    .axisSize = axisSize_,
                    .axisStride = axisStride_,
                    .values = static_cast<std::byte*>(scatters_ ? buffers.inputs[2] : buffers.outputs[0]),
                    .valueStep = valueStrides_.back()};
    parallelFor(threads_, shape_[sharedAxis_], [&](int, Range share) { walk(whole, 0, share); });
  }

 private:
  void walk(Run run, int axis, Range share) const {
    const auto advance = [&](int64_t steps) {
      run.indices += steps * indexStrides_[axis];
      run.table += steps * tableStrides_[axis] * elementBytes_;
      run.values += steps * valueStrides_[axis] * elementBytes_;
    };
    if (axis == sharedAxis_) advance(share.begin);
    run.count = axis == sharedAxis_ ? share.size() : shape_[axis];
    if (axis + 1 == std::ssize(shape_)) return function_(run);
    for (int64_t i = 0; i < run.count; ++i, advance(1)) walk(run, axis + 1, share);
  }

  RunFunction function_;
  bool scatters_;
  bool hasIndices_;
  Shape shape_;
  Ints indexStrides_;
  Ints tableStrides_;
  Ints valueStrides_;
  int64_t elementBytes_;
  int64_t tableBytes_;
  int64_t axisSize_;
  int64_t axisStride_;
  int copyThreads_;
  int threads_;
  int sharedAxis_ = 0;
};

template <typename Action>
KernelPtr makeMover(const KernelRequest& request) {
  return std::make_unique<ElementKernel>(
      request, visitWord(byteSize(request.inputs[0].dtype),
                         []<typename T>(T) -> RunFunction { return forEachElement<T, Action>; }));
}

template <typename T>
struct ReducingKernel : ElementKernel {
  explicit ReducingKernel(const KernelRequest& request)
      : ElementKernel(request, functionOf(request.attributes)) {}

  static RunFunction functionOf(const Attributes& attributes) {
    const auto reduction = static_cast<ScatterReduction>(attributes.integer("reduction"));
    if (reduction == ScatterReduction::Sum) return forEachElement<Wrapping<T>, Add>;
    if (reduction == ScatterReduction::Prod) return forEachElement<Wrapping<T>, Multiply>;
    return reduction == ScatterReduction::Max ? forEachElement<T, KeepLarger>
                                              : forEachElement<T, KeepSmaller>;
  }
};

KernelPtr makeScatter(const KernelRequest& request) {
  const auto reduction = static_cast<ScatterReduction>(request.attributes.integer("reduction"));
  return reduction == ScatterReduction::Replace ? makeMover<Replace>(request)
                                                : makeForWidened<ReducingKernel>(request);
}

}  // namespace

KernelRows gatherKernels() { return {{Op::Gather, makeMover<Read>}, {Op::Scatter, makeScatter}}; }

}  // namespace lz
