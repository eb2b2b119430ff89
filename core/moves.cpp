#include "core/moves.hpp"

#include <algorithm>

#include "core/ops/array_rows.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "lazulite/ops/movement.hpp"

namespace lz {
namespace {

struct MoveRequest {
  const Attributes& attributes;
  const Types& inputs;
  const Types& outputs;
};

/// Part of a dense tensor.
struct Box {
  explicit Box(const Shape& whole) : shape(whole), view{stridesOf(whole)} {}

  Box along(int64_t axis, Progression kept) const {
    Box part = *this;
    part.shape[axis] = kept.count;
    // An empty part may lie so far outside that its offset would overflow.
    if (kept.count > 0) part.view.offset += kept.first * view.strides[axis];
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

struct MoveList : Moves {
  void copy(int source, const StridedView& from, const Box& to, int output = 0) {
    if (elementCount(to.shape) > 0) phases.back().push_back({to.shape, source, from, output, to.view});
  }
  void fill(const Box& box) { copy(Move::kFiller, {Ints(box.shape.size(), 0)}, box); }
  void nextPhase() { phases.emplace_back(); }
  void startFromInput(const Box& whole) {
    copy(0, whole.view, whole);
    nextPhase();
    startsFromInput = true;
  }
};

void planTranspose(const MoveRequest& request, MoveList& moves) {
  const Type& x = request.inputs[0];
  const Ints order = normalizeAxes(request.attributes.ints("order"), x.rank());
  moves.copy(0, {permuted(stridesOf(x.shape), order)}, Box(request.outputs[0].shape));
}

void planSlice(const MoveRequest& request, MoveList& moves) {
  moves.copy(0, sliceOf(request.inputs[0].shape, request.attributes).view, Box(request.outputs[0].shape));
}

void planSliceGradient(const MoveRequest& request, MoveList& moves) {
  const Shape& whole = request.outputs[0].shape;
  moves.fill(Box(whole));
  moves.nextPhase();
  moves.copy(0, Box(request.inputs[0].shape).view, sliceOf(whole, request.attributes));
}

void planPutSlice(const MoveRequest& request, MoveList& moves) {
  const Shape& whole = request.outputs[0].shape;
  moves.startFromInput(Box(whole));
  moves.copy(1, Box(request.inputs[1].shape).view, sliceOf(whole, request.attributes));
}

/// Where a border of `width` gets its elements from. `kept` holds the input, just after or before it.
Progression sourceOfBorder(PadMode mode, Progression kept, int64_t width, bool isBefore) {
  const int64_t last = kept.first + kept.count - 1;
  if (mode == PadMode::Edge) return {isBefore ? kept.first : last, 0, width};
  if (mode == PadMode::Wrap) return {isBefore ? last + 1 - width : kept.first, 1, width};
  return {isBefore ? kept.first + width : last - 1, -1, width};
}

void planPad(const MoveRequest& request, MoveList& moves) {
  const Type& x = request.inputs[0];
  const Shape& padded = request.outputs[0].shape;
  const Ints axes = normalizeAxes(request.attributes.ints("axes"), x.rank());
  const auto mode = static_cast<PadMode>(request.attributes.integer("mode"));
  moves.filler = paddingValue(request.attributes, x.dtype);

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

  moves.copy(0, from.view, keptAlongFirst(axes.size()));
  // Each border spans the axes that are padded already, so the corners need no case of their own.
  for (size_t i = axes.size(); i-- > 0;) {
    if (mode != PadMode::Constant) moves.nextPhase();
    const Box slab = keptAlongFirst(i);
    const int64_t end = kept[i].first + kept[i].count;
    for (const Progression border : {Progression{0, 1, kept[i].first}, {end, 1, padded[axes[i]] - end}}) {
      if (mode == PadMode::Constant) {
        moves.fill(slab.along(axes[i], border));
      } else {
        const Progression source = sourceOfBorder(mode, kept[i], border.count, border.first == 0);
        moves.copy(Move::kOutput, slab.along(axes[i], source).view, slab.along(axes[i], border));
      }
    }
  }
}

void planConcat(const MoveRequest& request, MoveList& moves) {
  const int axis = axisOf(request.attributes, request.outputs[0]);
  const Box whole(request.outputs[0].shape);
  int64_t first = 0;
  int input = 0;
  for (const Type& part : request.inputs) {
    moves.copy(input++, Box(part.shape).view, whole.along(axis, {first, 1, part.shape[axis]}));
    first += part.shape[axis];
  }
}

void planSplit(const MoveRequest& request, MoveList& moves) {
  const int axis = axisOf(request.attributes, request.inputs[0]);
  const Box whole(request.inputs[0].shape);
  int64_t first = 0;
  for (int output = 0; output < std::ssize(request.outputs); ++output) {
    const Shape& part = request.outputs[output].shape;
    moves.copy(0, whole.along(axis, {first, 1, part[axis]}).view, Box(part), output);
    first += part[axis];
  }
}

void planRoll(const MoveRequest& request, MoveList& moves) {
  const int axis = axisOf(request.attributes, request.inputs[0]);
  const Box whole(request.inputs[0].shape);
  const int64_t size = whole.shape[axis];
  if (size == 0) return;
  const int64_t shift = (request.attributes.integer("shift") % size + size) % size;
  moves.copy(0, whole.view, whole.along(axis, {shift, 1, size - shift}));
  moves.copy(0, whole.along(axis, {size - shift, 1, shift}).view, whole.along(axis, {0, 1, shift}));
}

void planBitCast(const MoveRequest& request, MoveList& moves) {
  const Box whole(request.inputs[0].shape);
  moves.copy(0, whole.view, whole);
}

struct MovePlanner {
  Op op;
  void (*plan)(const MoveRequest&, MoveList&);
};

constexpr MovePlanner kMovePlanners[] = {
    {Op::Transpose, planTranspose}, {Op::Slice, planSlice}, {Op::SliceGradient, planSliceGradient},
    {Op::PutSlice, planPutSlice},   {Op::Pad, planPad},     {Op::Concat, planConcat},
    {Op::Split, planSplit},         {Op::Roll, planRoll},   {Op::BitCast, planBitCast}};

}  // namespace

std::vector<Op> opsThatMove() {
  std::vector<Op> ops;
  for (const MovePlanner& row : kMovePlanners) ops.push_back(row.op);
  return ops;
}

Moves movesOf(Op op, const Attributes& attributes, const Types& inputs, const Types& outputs) {
  MoveList moves;
  std::ranges::find(kMovePlanners, op, &MovePlanner::op)->plan({attributes, inputs, outputs}, moves);
  return moves;
}

}  // namespace lz
