// Transposition, slices, padding, joining, splitting and rolling, each as a list of strided copies.
#include "lazulite/ops/movement.hpp"

#include <algorithm>

#include "backend/arrays/rows.hpp"
#include "backend/arrays/strided_copy.hpp"
#include "core/ops/array_rows.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

/// Part of a dense tensor.
struct Box {
  explicit Box(const Shape& whole) : shape(whole), view{stridesOf(whole)} {}

  Box along(int64_t axis, Progression kept) const {
    Box part = *this;
    part.shape[axis] = kept.count;
    part.view.offset += kept.first * view.strides[axis];
    part.view.strides[axis] *= kept.step;
    return part;
  }

  Shape shape;
  StridedView view;
};

Box sliceOf(const Shape& whole, const Attributes& attributes) {
  Box box(whole);
  int axis = 0;
  for (const Progression& kept : resolveSlices(attributes, whole)) box = box.along(axis++, kept);
  return box;
}

class CopyKernel : public Kernel {
 public:
  /// Sources besides the inputs: what earlier phases wrote to the first output, and the filler.
  static constexpr int kOutput = -1;
  static constexpr int kFiller = -2;

  explicit CopyKernel(const KernelRequest& request, Scalar filler = 0)
      : filler_(Tensor::scalar(filler, request.outputs[0].dtype)), threads_(request.threads), phases_(1) {}

  void copy(int source, const StridedView& from, const Box& to, int output = 0) {
    const int64_t count = elementCount(to.shape);
    if (count == 0) return;
    Phase& phase = phases_.back();
    phase.moves.push_back({StridedCopy(to.shape, from, to.view, filler_.bytes()), source, output});
    phase.elements += count;
    phase.threads = threadsFor(2 * phase.elements, threads_);
  }
  void fill(const Box& box) { copy(kFiller, {Ints(box.shape.size(), 0)}, box); }
  /// Later copies start once the earlier ones are done.
  void nextPhase() { phases_.emplace_back(); }
  /// The output starts as the first input, whose memory it may have.
  void startFromInput(const Box& whole) {
    copy(0, whole.view, whole);
    nextPhase();
    startsFromInput_ = true;
  }

  bool canOverwrite(int /*output*/, int input) const override { return startsFromInput_ && input == 0; }
  size_t footprintBytes() const override {
    size_t moves = 1;
    for (const Phase& phase : phases_) moves += phase.moves.size();
    return moves * 2 * sizeof(Move);
  }

  void run(const Buffers& buffers) const override {
    const bool inPlace = startsFromInput_ && buffers.inputs[0] == buffers.outputs[0];
    for (const Phase& phase : std::span(phases_).subspan(inPlace ? 1 : 0)) {
      parallelRun(phase.threads, [&](int thread) {
        // Rotating the shares spreads moves of a single piece over the threads.
        int share = thread;
        for (const Move& move : phase.moves) {
          const void* from = move.source == kFiller   ? filler_.data()
                             : move.source == kOutput ? buffers.outputs[0]
                                                      : buffers.inputs[move.source];
          move.copy.run(from, buffers.outputs[move.output],
                        shareOf(move.copy.pieces(), phase.threads, share));
          if (move.copy.pieces() < phase.threads) share = (share + 1) % phase.threads;
        }
      });
    }
  }

 private:
  struct Move {
    StridedCopy copy;
    int source;
    int output;
  };
  struct Phase {
    std::vector<Move> moves;
    int64_t elements = 0;
    int threads = 1;
  };

  Tensor filler_;
  int threads_;
  std::vector<Phase> phases_;
  bool startsFromInput_ = false;
};

KernelPtr makeTranspose(const KernelRequest& request) {
  const Type& x = request.inputs[0];
  const Ints order = normalizeAxes(request.attributes.ints("order"), x.rank());
  auto kernel = std::make_unique<CopyKernel>(request);
  kernel->copy(0, {permuted(stridesOf(x.shape), order)}, Box(request.outputs[0].shape));
  return kernel;
}

KernelPtr makeSlice(const KernelRequest& request) {
  auto kernel = std::make_unique<CopyKernel>(request);
  kernel->copy(0, sliceOf(request.inputs[0].shape, request.attributes).view, Box(request.outputs[0].shape));
  return kernel;
}

KernelPtr makeSliceGradient(const KernelRequest& request) {
  const Shape& whole = request.outputs[0].shape;
  auto kernel = std::make_unique<CopyKernel>(request);
  kernel->fill(Box(whole));
  kernel->nextPhase();
  kernel->copy(0, Box(request.inputs[0].shape).view, sliceOf(whole, request.attributes));
  return kernel;
}

KernelPtr makePutSlice(const KernelRequest& request) {
  const Shape& whole = request.outputs[0].shape;
  auto kernel = std::make_unique<CopyKernel>(request);
  kernel->startFromInput(Box(whole));
  kernel->copy(1, Box(request.inputs[1].shape).view, sliceOf(whole, request.attributes));
  return kernel;
}

/// Where a border of `width` gets its elements from. `kept` holds the input, just after or before it.
Progression sourceOfBorder(PadMode mode, Progression kept, int64_t width, bool isBefore) {
  const int64_t last = kept.first + kept.count - 1;
  if (mode == PadMode::Edge) return {isBefore ? kept.first : last, 0, width};
  if (mode == PadMode::Wrap) return {isBefore ? last + 1 - width : kept.first, 1, width};
  return {isBefore ? kept.first + width : last - 1, -1, width};
}

KernelPtr makePad(const KernelRequest& request) {
  const Type& x = request.inputs[0];
  const Shape& padded = request.outputs[0].shape;
  const Ints axes = normalizeAxes(request.attributes.ints("axes"), x.rank());
  const auto mode = static_cast<PadMode>(request.attributes.integer("mode"));
  auto kernel = std::make_unique<CopyKernel>(request, paddingValue(request.attributes, x.dtype));

  // Along each padded axis, the part of the output that the input lands on.
  std::vector<Progression> kept;
  Box from(x.shape);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = request.attributes.ints("before")[i];
    const int64_t first = std::clamp<int64_t>(before, 0, padded[axes[i]]);
    const int64_t end = std::clamp(before + x.shape[axes[i]], first, padded[axes[i]]);
    kept.push_back({first, 1, end - first});
    from = from.along(axes[i], {first - before, 1, end - first});
  }
  const auto keptAlongFirst = [&](size_t count) {
    Box box(padded);
    for (size_t i = 0; i < count; ++i) box = box.along(axes[i], kept[i]);
    return box;
  };

  kernel->copy(0, from.view, keptAlongFirst(axes.size()));
  // Each border spans the axes that are padded already, so the corners need no case of their own.
  for (size_t i = axes.size(); i-- > 0;) {
    if (mode != PadMode::Constant) kernel->nextPhase();
    const Box slab = keptAlongFirst(i);
    const int64_t end = kept[i].first + kept[i].count;
    for (const Progression border : {Progression{0, 1, kept[i].first}, {end, 1, padded[axes[i]] - end}}) {
      if (mode == PadMode::Constant) {
        kernel->fill(slab.along(axes[i], border));
      } else {
        const Progression source = sourceOfBorder(mode, kept[i], border.count, border.first == 0);
        kernel->copy(CopyKernel::kOutput, slab.along(axes[i], source).view, slab.along(axes[i], border));
      }
    }
  }
  return kernel;
}

KernelPtr makeConcat(const KernelRequest& request) {
  const int axis = axisOf(request.attributes, request.outputs[0]);
  const Box whole(request.outputs[0].shape);
  auto kernel = std::make_unique<CopyKernel>(request);
  int64_t first = 0;
  int input = 0;
  for (const Type& part : request.inputs) {
    kernel->copy(input++, Box(part.shape).view, whole.along(axis, {first, 1, part.shape[axis]}));
    first += part.shape[axis];
  }
  return kernel;
}

KernelPtr makeSplit(const KernelRequest& request) {
  const int axis = axisOf(request.attributes, request.inputs[0]);
  const Box whole(request.inputs[0].shape);
  auto kernel = std::make_unique<CopyKernel>(request);
  int64_t first = 0;
  for (int output = 0; output < std::ssize(request.outputs); ++output) {
    const Shape& part = request.outputs[output].shape;
    if (request.used[output])
      kernel->copy(0, whole.along(axis, {first, 1, part[axis]}).view, Box(part), output);
    first += part[axis];
  }
  return kernel;
}

KernelPtr makeRoll(const KernelRequest& request) {
  const int axis = axisOf(request.attributes, request.inputs[0]);
  const Box whole(request.inputs[0].shape);
  const int64_t size = whole.shape[axis];
  const int64_t shift = (request.attributes.integer("shift") % size + size) % size;
  auto kernel = std::make_unique<CopyKernel>(request);
  kernel->copy(0, whole.view, whole.along(axis, {shift, 1, size - shift}));
  kernel->copy(0, whole.along(axis, {size - shift, 1, shift}).view, whole.along(axis, {0, 1, shift}));
  return kernel;
}

KernelPtr makeBitCast(const KernelRequest& request) {
  const Box whole(request.inputs[0].shape);
  auto kernel = std::make_unique<CopyKernel>(request);
  kernel->copy(0, whole.view, whole);
  return kernel;
}

}  // namespace

KernelRows movementKernels() {
  return {{Op::Transpose, makeTranspose}, {Op::Slice, makeSlice}, {Op::SliceGradient, makeSliceGradient},
          {Op::PutSlice, makePutSlice},   {Op::Pad, makePad},     {Op::Concat, makeConcat},
          {Op::Split, makeSplit},         {Op::Roll, makeRoll},   {Op::BitCast, makeBitCast}};
}

}  // namespace lz
