// Reshaping, movement, indexing and ordering as ONNX nodes.
#include <algorithm>

#include "core/ops/array_rows.hpp"
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "lazulite/control_flow.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

bool has(const Ints& values, int64_t wanted) { return std::count(values.begin(), values.end(), wanted) > 0; }

Wires passOn(const Step& n) { return {n.input(0)}; }
Wires decomposed(const Step& n) { return n.decompose(); }

Wires convertReshape(const Step& n) {
  // Without "allowzero", a 0 copies the input's dimension.
  const bool mayHaveZero = !n.isKnown("shape") || has(n.attributes.ints("shape"), 0);
  return {n.add("Reshape", {n.input(0), n.wireOf("shape")},
                mayHaveZero ? Settings{{"allowzero", 1}} : Settings())};
}

Wires convertFlatten(const Step& n) {
  const int rank = n.type(0).rank();
  if (rank == 0) return {n.add("Reshape", {n.input(0), n.builder.integers({1})})};
  const int first = normalizeAxis(n.attributes.integer("first"), rank);
  const int last = normalizeAxis(n.attributes.integer("last"), rank);
  if (first == last) return passOn(n);
  if (first == 1 && last == rank - 1) return {n.add("Flatten", {n.input(0)})};
  Shape shape = n.results[0].shape;
  const Shape rest(shape.begin() + std::max(first, 1), shape.end());
  if (isFixed(rest) && !has(shape, 0)) {
    std::fill_n(shape.begin(), first, 0);
    return {n.add("Reshape", {n.input(0), n.builder.integers(shape)})};
  }
  return {n.compute([&](const VARPS& in) {
    VARPS sizes;
    for (int axis = 0; axis < rank; ++axis) {
      if (axis <= first || axis > last) {
        sizes.push_back(sizeOf(in[0], axis));
      } else {
        sizes.back() = sizes.back() * sizeOf(in[0], axis);
      }
    }
    return reshapeTo(in[0], concat(sizes));
  })};
}

Wires convertAxes(const Step& n) {
  if (n.attributes.ints("axes").empty()) return passOn(n);
  return {n.add(n.op == Op::Squeeze ? "Squeeze" : "Unsqueeze", {n.input(0), n.wireOf("axes")})};
}

Wires convertTranspose(const Step& n) {
  const Ints& order = n.attributes.ints("order");
  if (order == allAxes(n.type(0).rank())) return passOn(n);
  return {n.add("Transpose", {n.input(0)}, {{"perm", order}})};
}

/// Where we keep a size with -1, ONNX does with 1.
Wires convertExpand(const Step& n) {
  if (n.isKnown("shape")) {
    Shape shape = n.attributes.ints("shape");
    std::replace(shape.begin(), shape.end(), -1, 1);
    return {n.add("Expand", {n.input(0), n.builder.integers(shape)})};
  }
  const Wire shape = n.wireOf("shape");
  return {n.add("Expand", {n.input(0), n.feeder(1, Op::ShapeOf) ? shape : n.add("Abs", {shape})})};
}

Wires convertSlice(const Step& n) {
  if (n.attributes.ints("axes").empty()) return passOn(n);
  // Stepping back from before the first element selects nothing, where ONNX would clamp the start.
  if (has(n.results[0].shape, 0) && isFixed(n.results[0].shape)) {
    return {n.builder.constant(Tensor(n.results[0])).wire};
  }
  return {n.add("Slice",
                {n.input(0), n.wireOf("starts"), n.wireOf("stops"), n.wireOf("axes"), n.wireOf("steps")})};
}

Wires convertPad(const Step& n) {
  constexpr const char* kModes[] = {"constant", "reflect", "edge", "wrap"};
  const int64_t mode = n.attributes.integer("mode");
  if (static_cast<PadMode>(mode) == PadMode::Wrap) n.builder.needOpset(19);
  const int rank = n.type(0).rank();
  if (rank == 0) return passOn(n);
  const Wire amounts = n.compute([&](const VARPS& in) {
    const Ints axes = normalizeAxes(n.attributes.ints("axes"), rank);
    VARPS all(2 * static_cast<size_t>(rank), constant(Ints{0}, {1}));
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      all[axes[i]] = slice(n.variableOf("before", in), 0, i, i + 1);
      all[rank + axes[i]] = slice(n.variableOf("after", in), 0, i, i + 1);
    }
    return concat(all);
  });
  const DType dtype = n.type(0).dtype;
  const Wire value = mode == 0 ? n.builder.scalar(paddingValue(n.attributes, dtype), dtype) : Wire();
  return {n.add("Pad", {n.input(0), amounts, value}, {{"mode", kModes[mode]}})};
}

Wires convertConcat(const Step& n) {
  Wires parts;
  for (const Carried& operand : n.operands) parts.push_back(operand.wire);
  return parts.size() == 1 ? parts : Wires{n.add("Concat", parts, {{"axis", n.axis()}})};
}

Wires convertSplit(const Step& n) {
  const int64_t count = std::ssize(n.results);
  Ints fixed;
  for (const Type& part : n.results) fixed.push_back(part.shape[n.axis()]);
  const auto freeSizes = [&](const VARPS& in) {
    const VARP total = sizeOf(in[0], n.axis());
    if (n.attributes.has("count")) {
      const VARP largest = floorDivide(total + (count - 1), count);
      return minimum(largest, relu(total - arange(count) * largest));
    }
    const VARP given = n.variableOf("sizes", in);
    return where(given < 0, total - sum(relu(given)), given);
  };
  const Wire sizes = isFixed(fixed) ? n.builder.integers(fixed) : n.compute(freeSizes);
  return n.builder.addWithOutputs("Split", {n.input(0), sizes}, count, {{"axis", n.axis()}});
}

Wires convertTile(const Step& n) {
  const int rank = n.results[0].rank();
  if (rank == 0) return passOn(n);
  const Wires operands = n.lower([&](const VARPS& in) {
    const int64_t missing = rank - std::ssize(n.attributes.ints("repeats"));
    const VARP repeats = n.variableOf("repeats", in);
    return VARPS{unsqueeze(in[0], allAxes(rank - in[0].rank())),
                 missing == 0 ? repeats : concat({constant(Ints(missing, 1), {missing}), repeats})};
  });
  return {n.add("Tile", operands)};
}

Wires convertRoll(const Step& n) {
  return {n.compute([&](const VARPS& in) {
    const VARP size = sizeOf(in[0], n.axis());
    const VARP cut = size - remainder(n.variableOf("shift", in), maximum(size, 1));
    return concat(
        {sliceBy(in[0], cut, size, {n.axis()}), sliceBy(in[0], constant(Ints{0}, {1}), cut, {n.axis()})},
        n.axis());
  })};
}

VARP fromFront(const VARP& indices, const VARP& size) { return where(indices < 0, indices + size, indices); }

/// The node that uses the indices checks them.
Wires convertCheckIndex(const Step& n) {
  if (!n.attributes.flag("wrap")) return passOn(n);
  return {n.compute([&](const VARPS& in) { return fromFront(in[0], n.variableOf("size", in)); })};
}

/// NumPy's indexing over free dimensions: entry by entry, then one lookup along all axes that operands index.
class IndexLowering {
 public:
  IndexLowering(const Step& n, const VARPS& in, size_t firstOperand)
      : entries_(n.attributes.ints("entries")),
        numbers_(n.variableOf("entries", in)),
        operands_(in.begin() + static_cast<ptrdiff_t>(firstOperand),
                  in.begin() + static_cast<ptrdiff_t>(n.inputCount())) {}

  VARP read(VARP x) const {
    std::vector<const Type*> types;
    for (const VARP& operand : operands_) types.push_back(&declaredType(operand));
    const ResolvedIndex index = resolveIndex(entries_, declaredType(x).shape, types);
    x = view(x, std::ssize(index.view));
    const Ints& axes = index.lookupAxes;
    if (axes.empty()) return x;

    VARP rows = operands_[index.lookupOperands[0]];
    for (size_t i = 1; i < axes.size(); ++i) {
      const VARP size = reshape(sizeOf(x, axes[i]), {});
      rows = rows * size + fromFront(operands_[index.lookupOperands[i]], size);
    }
    Ints order = allAxes(x.rank());
    std::erase_if(order, [&](int64_t axis) { return has(axes, axis); });
    order.insert(order.begin() + index.lookupPosition, axes.begin(), axes.end());
    const int first = index.lookupPosition;
    return take(flatten(permute(x, order), first, first + std::ssize(axes) - 1), rows, first);
  }

 private:
  static constexpr int64_t kNumbersPerEntry = 4;

  EntryKind kindAt(int64_t at) const { return static_cast<EntryKind>(entries_[at]); }
  VARP numberAt(int64_t at) const { return slice(numbers_, 0, at, at + 1); }

  /// `x` with integers, slices and new axes applied, and the axes under each mask joined. That has `rank`
  /// axes.
  VARP view(VARP x, int64_t rank) const {
    int64_t axis = 0;
    size_t operand = 0;
    for (int64_t at = 0; at < std::ssize(entries_); at += kNumbersPerEntry) {
      const EntryKind kind = kindAt(at);
      if (kind == EntryKind::Integer) {
        x = take(x, reshape(numberAt(at + 1), {}), axis--);
      } else if (kind == EntryKind::Slice) {
        x = sliced(x, axis, at);
      } else if (kind == EntryKind::NewAxis) {
        x = unsqueeze(x, {axis});
      } else if (kind == EntryKind::Ellipsis) {
        axis = rank - 1;
        for (int64_t later = at + kNumbersPerEntry; later < std::ssize(entries_); later += kNumbersPerEntry) {
          if (kindAt(later) != EntryKind::Integer) --axis;
        }
      } else if (kind == EntryKind::Mask) {
        const int covered = operands_[operand].rank();
        x = covered == 0 ? unsqueeze(x, {axis}) : flatten(x, axis, axis + covered - 1);
        operand += 2;
      } else {
        ++operand;
      }
      ++axis;
    }
    return x;
  }

  VARP sliced(const VARP& x, int64_t axis, int64_t at) const {
    if (entries_[at + 1] == 0 && entries_[at + 2] == kPastLast && entries_[at + 3] == 1) return x;
    return apply(Op::Slice, {x, numberAt(at + 1), numberAt(at + 2), numberAt(at + 3)},
                 {{"starts", FromOperand{1}},
                  {"stops", FromOperand{2}},
                  {"steps", FromOperand{3}},
                  {"axes", Ints{axis}}});
  }

  const Ints& entries_;
  VARP numbers_;
  VARPS operands_;
};

Wires convertIndex(const Step& n) {
  return {n.compute([&](const VARPS& in) { return IndexLowering(n, in, 1).read(in[0]); })};
}

/// Every write by index: reading a tensor of flat positions in the same way says where the values go.
Wires convertWrite(const Step& n) {
  return {n.compute([&](const VARPS& in) {
    const VARP flat = flatten(in[0]);
    const VARP all = reshapeTo(countTo(sizeOf(flat, 0)), shapeOf(in[0]));
    const VARP positions = n.op == Op::IndexPut ? IndexLowering(n, in, 2).read(all)
                           : n.op == Op::Put
                               ? take(all, in[1], n.axis())
                               : sliceBy(all, n.variableOf("starts", in), n.variableOf("stops", in),
                                         n.attributes.ints("axes"), n.attributes.ints("steps"));
    const VARP values = expandTo(in[n.op == Op::Put ? 2 : 1], shapeOf(positions));
    const auto how = n.attributes.flag("accumulate") ? ScatterReduction::Sum : ScatterReduction::Replace;
    return reshapeTo(scatter(flat, 0, flatten(positions), flatten(values), how), shapeOf(in[0]));
  })};
}

Wires convertScatter(const Step& n) {
  constexpr const char* kReductions[] = {"none", "add", "mul", "max", "min"};
  const Wire updates = n.compute([](const VARPS& in) {
    const Shape& shape = declaredType(in[2]).shape;
    if (isFixed(shape) && shape == declaredType(in[1]).shape) return in[2];
    if (shape.empty()) return expandTo(in[2], shapeOf(in[1]));
    return sliceBy(in[2], constant(Ints(shape.size(), 0), {std::ssize(shape)}), shapeOf(in[1]));
  });
  return {n.add("ScatterElements", {n.input(0), n.input(1), updates},
                {{"axis", n.axis()}, {"reduction", kReductions[n.attributes.integer("reduction")]}})};
}

/// The input, with uint64, which runtimes do not sort, as int64 in the same order.
Wire sortKeys(const Step& n) {
  if (n.type(0).dtype != DType::UInt64) return n.input(0);
  return n.compute([](const VARPS& in) { return bitwiseXor(cast(in[0], DType::Int64), INT64_MIN); });
}

Wires convertArgSort(const Step& n) {
  const Wire k = n.compute([&](const VARPS& in) {
    return n.attributes.has("k") ? reshape(n.variableOf("k", in), {1}) : sizeOf(in[0], n.axis());
  });
  return {n.builder.addWithOutputs("TopK", {sortKeys(n), k}, 2,
                                   {{"axis", n.axis()}, {"largest", n.attributes.flag("descending")}})[1]};
}

Wires convertCumulative(const Step& n) {
  const bool reverse = n.attributes.flag("reverse");
  if (!n.attributes.flag("product"))
    return {n.add("CumSum", {n.input(0), n.builder.scalar(n.axis())}, {{"reverse", reverse}})};
  return {n.compute([&](const VARPS& in) {
    const VARP items = moveAxis(in[0], n.axis(), 0);
    const VARP first = expandTo(scalar(1, items.dtype()), slice(shapeOf(items), 0, 1));
    const auto multiply = [](const VARPS& state, const VARPS& item) { return VARPS(2, state[0] * item[0]); };
    return moveAxis(scan(multiply, {first}, {items}, reverse)[1], 0, n.axis());
  })};
}

Wires convertNonZero(const Step& n) {
  if (n.type(0).rank() == 0)
    return {n.compute([](const VARPS& in) { return slice(nonzero(flatten(in[0])), 1, 0, 0); })};
  const Wire columns = n.add("NonZero", {n.builder.cast(n.input(0), n.type(0).dtype, DType::Bool)});
  return {n.add("Transpose", {columns}, {{"perm", Ints{1, 0}}})};
}

Wires convertUnique(const Step& n) {
  const DType dtype = n.type(0).dtype;
  const Wire items = isFloating(dtype) ? n.input(0) : n.builder.cast(n.input(0), dtype, DType::Int64);
  const Wires found = n.builder.addWithOutputs("Unique", {items}, 4,
                                               {{"axis", n.axis()}, {"sorted", n.attributes.flag("sorted")}});
  return {found.begin() + 1, found.end()};
}

/// ONNX suppresses within each class of each image, and gives rows of (image, class, box).
Wires convertSuppression(const Step& n) {
  if (n.type(1).rank() == 3) {
    return {n.add("NonMaxSuppression", n.lower([&](const VARPS& in) {
      VARPS operands{cast(in[0], DType::Float32), cast(in[1], DType::Float32),
                     minimum(n.variableOf("limit", in), sizeOf(in[1], 2)),
                     cast(n.variableOf("threshold", in), DType::Float32)};
      if (n.attributes.has("floor")) operands.push_back(cast(n.variableOf("floor", in), DType::Float32));
      return operands;
    }))};
  }
  const Wires inputs = n.lower([&](const VARPS& in) {
    return VARPS{unsqueeze(cast(in[0], DType::Float32), {0}), unsqueeze(cast(in[1], DType::Float32), {0, 1}),
                 minimum(n.variableOf("limit", in), sizeOf(in[1], 0)),
                 cast(n.variableOf("threshold", in), DType::Float32)};
  });
  return {n.add("Gather", {n.add("NonMaxSuppression", inputs), n.builder.scalar(2)}, {{"axis", 1}})};
}

Wires convertLookup(const Step& n) {
  return {
      n.add(n.op == Op::Take ? "Gather" : "GatherElements", {n.input(0), n.input(1)}, {{"axis", n.axis()}})};
}

Wires convertBitCast(const Step& n) {
  const DType from = n.type(0).dtype;
  const DType to = n.results[0].dtype;
  if (!isFloating(from) && !isFloating(to)) return {n.builder.cast(n.input(0), from, to)};
  n.builder.needOpset(26);
  return {n.add("BitCast", {n.input(0)}, {{"to", to}})};
}

Wires convertIota(const Step& n) {
  return {n.add("Range", {n.builder.scalar(0), n.wireOf("count"), n.builder.scalar(1)})};
}

Wires convertTriangle(const Step& n) {
  return {n.add("Trilu", {n.input(0), n.wireOf("diagonal")}, {{"upper", n.attributes.flag("upper")}})};
}

Wires convertArgMax(const Step& n) {
  return {n.add(n.attributes.flag("smallest") ? "ArgMin" : "ArgMax", {sortKeys(n)},
                {{"axis", n.axis()}, {"keepdims", n.attributes.flag("keep_dims")}})};
}

}  // namespace

Converters arrayConverters() {
  using enum Dtypes;
  return {
      {Op::StopGradient, passOn},
      {Op::Require, passOn},
      {Op::BitCast, convertBitCast},
      {Op::ShapeOf, [](const Step& n) -> Wires { return {n.add("Shape", {n.input(0)})}; }},
      {Op::Reshape, convertReshape},
      {Op::Flatten, convertFlatten},
      {Op::Squeeze, convertAxes},
      {Op::Unsqueeze, convertAxes},
      {Op::Transpose, convertTranspose},
      {Op::Expand, convertExpand, Common},
      {Op::Iota, convertIota},
      {Op::Slice, convertSlice},
      {Op::PutSlice, convertWrite},
      {Op::Pad, convertPad, Common},
      {Op::Concat, convertConcat},
      {Op::Stack, decomposed},
      {Op::Split, convertSplit},
      {Op::Unbind, decomposed},
      {Op::Tile, convertTile, Common},
      {Op::Roll, convertRoll},
      {Op::Triangle, convertTriangle, Common},
      {Op::CheckIndex, convertCheckIndex},
      {Op::Take, convertLookup},
      {Op::Put, convertWrite},
      {Op::Gather, convertLookup},
      {Op::Scatter, convertScatter},
      {Op::Index, convertIndex},
      {Op::IndexPut, convertWrite},
      {Op::ArgMax, convertArgMax, Ordered},
      {Op::ArgSort, convertArgSort, Ordered},
      {Op::Cumulative, convertCumulative, Common},
      {Op::NonZero, convertNonZero},
      {Op::Unique, convertUnique},
      {Op::NonMaxSuppression, convertSuppression},
  };
}

}  // namespace lz::onnx_writer
