// The ops that move, look up, search and draw elements.
#include <algorithm>
#include <cmath>

#include "core/moves.hpp"
#include "core/ops/array_rows.hpp"
#include "core/shape_math.hpp"
#include "formats/cpp/steps.hpp"
#include "lazulite/ops/indexing.hpp"

namespace lz::cpp {
namespace {

void callCopy(Lowering& lowering, const Move& move, const std::string& source) {
  struct Loop {
    int64_t count = 1;
    int64_t from = 0;
    int64_t to = 0;
  };
  std::vector<Loop> loops;
  for (size_t axis = move.shape.size(); axis-- > 0;) {
    const Loop loop{move.shape[axis], move.from.strides[axis], move.to.strides[axis]};
    if (loop.count == 1) continue;
    Loop* inner = loops.empty() ? nullptr : &loops.back();
    if (inner != nullptr && loop.from == inner->from * inner->count && loop.to == inner->to * inner->count) {
      inner->count *= loop.count;
    } else {
      loops.push_back(loop);
    }
  }
  while (loops.size() < 2) loops.emplace_back();
  // A very short loop, such as that over an image's colours, is better outside.
  if (loops[0].count < 8 && loops[1].count > loops[0].count) std::swap(loops[0], loops[1]);
  Texts parts;
  for (const Loop& loop : loops) parts.push_back(braced(loop.count, loop.from, loop.to));
  const std::string box = braced(move.from.offset, move.to.offset, loops.size(), braced(joined(parts)));
  lowering.call("copy", "copy",
                {lowering.declarations.constant("Copy", box), source, lowering.output(move.output)});
}

void copyFirstInput(Lowering& lowering) {
  const StridedView dense{Ints(1, 1)};
  callCopy(lowering, {Shape(1, lowering.inputs[0].count()), 0, dense, 0, dense}, lowering.input(0));
}

/// `exception` names an attribute that the op may have.
std::string lookupText(const Lowering& lowering, const Type& table, int axis, int64_t count, bool wraps,
                       const char* exception) {
  const bool has = lowering.attributes.has(exception);
  const int64_t value = has ? lowering.attributes.integer(exception) : 0;
  return braced(productOf(table.shape, 0, axis), table.shape[axis],
                productOf(table.shape, axis + 1, table.rank()), count, truth(wraps), truth(has),
                value == INT64_MIN ? "INT64_MIN" : message(value));
}

}  // namespace

void fillOutput(Lowering& lowering, size_t output, const Tensor& number) {
  const Move move{Shape(1, lowering.outputs[output].count()),
                  Move::kFiller,
                  {Ints(1, 0)},
                  static_cast<int>(output),
                  {Ints(1, 1)}};
  callCopy(lowering, move, lowering.stored(number));
}

void lowerMoves(Lowering& lowering) {
  const Moves moves = movesOf(lowering.op, lowering.attributes, lowering.inputs, lowering.outputs);
  for (const std::vector<Move>& phase : moves.phases) {
    for (const Move& move : phase) {
      if (!lowering.isUsed(move.output)) continue;
      callCopy(lowering, move,
               move.source == Move::kFiller
                   ? lowering.stored(Tensor::scalar(moves.filler, lowering.outputs[0].dtype))
               : move.source == Move::kOutput ? lowering.output()
                                              : lowering.input(move.source));
    }
  }
}

void lowerRowLookup(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes;
  const Op op = lowering.op;
  const auto declared = [&](const std::string& text) {
    return lowering.declarations.constant("Lookup", text);
  };
  if (op == Op::CheckIndex) {
    const Type range{DType::Int64, Shape(1, attributes.integer("size"))};
    const std::string lookup =
        lookupText(lowering, range, 0, lowering.inputs[0].count(), attributes.flag("wrap"), "ignore");
    return lowering.callChecked("lookup", "checkIndices",
                                {declared(lookup), lowering.input(0), lowering.output()});
  }
  const Type& table = op == Op::Take ? lowering.inputs[0] : lowering.outputs[0];
  const bool wraps = op != Op::Take || !attributes.flag("no_wrap");
  const std::string lookup = declared(
      lookupText(lowering, table, axisOf(attributes, table), lowering.inputs[1].count(), wraps, "frozen"));
  if (op == Op::Take)
    return lowering.callChecked("lookup", "takeRows",
                                {lookup, lowering.input(0), lowering.input(1), lowering.output()});
  op == Op::Put ? copyFirstInput(lowering) : fillOutput(lowering, 0, Tensor::scalar(0, table.dtype));
  lowering.callChecked("lookup", "putRows<" + truth(op != Op::Put || attributes.flag("accumulate")) + ">",
                       {lookup, lowering.input(1), lowering.input(op == Op::Put ? 2 : 0), lowering.output()});
}

void lowerElementLookup(Lowering& lowering) {
  const bool scatters = lowering.op == Op::Scatter;
  const Type& table = lowering.inputs[0];
  const Shape& shape = lowering.inputs[1].shape;
  const int axis = axisOf(lowering.attributes, table);
  Ints tableStrides = stridesOf(table.shape);
  tableStrides[axis] = 0;
  Ints valueStrides = stridesOf(scatters ? lowering.inputs[2].shape : shape);
  valueStrides.resize(shape.size());
  Texts loops;
  for (size_t i = 0; i < shape.size(); ++i)
    loops.push_back(braced(shape[i], tableStrides[i], valueStrides[i]));
  const std::string lookup = lowering.declarations.constant(
      "ElementLookup", braced(lookupText(lowering, table, axis, elementCount(shape), true, ""), shape.size(),
                              braced(joined(loops))));
  if (!scatters)
    return lowering.callChecked("lookup", "gather",
                                {lookup, lowering.input(0), lowering.input(1), lowering.output()});
  const auto reduction = static_cast<ScatterReduction>(lowering.attributes.integer("reduction"));
  if (reduction > ScatterReduction::Sum) lowering.refuse("with a reduction other than a sum");
  copyFirstInput(lowering);
  lowering.callChecked("lookup", "scatter<" + truth(reduction == ScatterReduction::Sum) + ">",
                       {lookup, lowering.input(1), lowering.input(2), lowering.output()});
}

void lowerLines(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes;
  const Type& x = lowering.inputs[0];
  const int axis = axisOf(attributes, x);
  const std::string lines = lowering.declarations.constant(
      "Lines", braced(productOf(x.shape, 0, axis), x.shape[axis], productOf(x.shape, axis + 1, x.rank())));
  if (lowering.op == Op::ArgMax)
    return lowering.call("lines", "findExtremes",
                         {lines, truth(attributes.flag("smallest")), lowering.input(0), lowering.output()});
  lowering.call("lines", "accumulate",
                {lines, truth(attributes.flag("product")), truth(attributes.flag("reverse")),
                 lowering.input(0), lowering.output()});
}

void lowerUniform(Lowering& lowering) {
  const Type& drawn = lowering.outputs[0];
  if (drawn.dtype != DType::Bool && drawn.dtype != DType::Float32)
    lowering.refuse(message("of ", drawn.dtype));
  const int64_t first = (lowering.attributes.integer("stream") & 0xFF) * kMaxElements;
  // The draws are multiples of 2^-24, so this limit parts them as the exact one does.
  const double limit =
      drawn.dtype == DType::Bool ? std::ceil(lowering.attributes.real("p") * 0x1p24) * 0x1p-24 : 0;
  lowering.call(
      "random", "drawUniform",
      {message(first), message(drawn.count()), floatText(limit), lowering.input(0), lowering.output()});
}

}  // namespace lz::cpp
