// Converters of the ops on sequences and optionals.
#include "formats/onnx/reader/converters/sequences.hpp"

#include "core/ops/slicing.hpp"
#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/control_flow.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::onnx_reader {
namespace {

/// A longer sequence is packed, so that the graph stays small.
constexpr int64_t kMostListedItems = 4096;

const Sequence& sequenceIn(const Node& n) {
  if (!n.value(0).sequence) fail<TypeError>("input 0 is a tensor, but must be a sequence");
  return *n.value(0).sequence;
}

VARP lengthOf(const Sequence& sequence) {
  return sequence.isPacked() ? sizeOf(sequence.shapes, 0) : scalar(sequence.items.size());
}

int rankOf(const Sequence& sequence) {
  if (!sequence.rank) fail("the sequence is read before anything is put into it, so its items have no rank");
  return *sequence.rank;
}

VARP shapeRowOf(const VARP& x) {
  return unsqueeze(joined({shapeOf(x), integers(Ints(kMaxRank - x.rank(), 1))}), {0});
}

/// Counted from the front, and checked. Only an insertion may be at the very end.
VARP positionIn(const Sequence& sequence, const Node& n, size_t index, bool inserts) {
  const VARP length = lengthOf(sequence);
  VARP last = inserts ? length : length - 1;
  if (inserts && !n.has(index)) return last;
  const VARP given = n.has(index) ? cast(asScalar(n.input(index)), DType::Int64) : scalar(-1);
  const VARP position = where(given < 0, given + length, given);
  return required(position, logicalAnd(position >= 0, position <= last),
                  message("the position of \"", n.name(), "\" is outside its sequence"));
}

std::optional<int64_t> listedPosition(const Sequence& sequence, const VARP& position) {
  const std::optional<Ints> known = sequence.isPacked() ? std::nullopt : knownIntegers(position);
  return known ? std::optional(known->front()) : std::nullopt;
}

VARP offsetOf(const Sequence& packed, const VARP& position) {
  return sum(prod(sliced(packed.shapes, 0, 0, position), {1}));
}

VARP itemOf(const Sequence& packed, const VARP& position) {
  const VARP shape = take(packed.shapes, position);
  const VARP offset = offsetOf(packed, position);
  return reshaped(sliced(packed.elements, 0, offset, offset + prod(shape)),
                  {slice(shape, 0, 0, rankOf(packed))});
}

/// With `item`, which may be empty, in place of those from `first` up to `last`.
Sequence spliced(Sequence packed, const VARP& first, const VARP& last, const VARP& item) {
  VARPS elements{sliced(packed.elements, 0, 0, offsetOf(packed, first)),
                 sliced(packed.elements, 0, offsetOf(packed, last), kPastLast)};
  VARPS shapes{sliced(packed.shapes, 0, 0, first), sliced(packed.shapes, 0, last, kPastLast)};
  if (item) {
    elements.insert(elements.begin() + 1, flatten(item));
    shapes.insert(shapes.begin() + 1, shapeRowOf(item));
  }
  packed.elements = concat(elements);
  packed.shapes = concat(shapes);
  return packed;
}

void admit(Sequence& packed, const VARP& item) {
  if (packed.rank.value_or(item.rank()) != item.rank() || item.dtype() != packed.dtype) {
    fail<TypeError>("in a loop or a branch, the items of a sequence must agree in dtype and rank");
  }
  packed.rank = item.rank();
}

Values inserted(const Node& n) {
  Sequence sequence = sequenceIn(n);
  const VARP& item = n.input(1);
  const VARP position = positionIn(sequence, n, 2, true);
  const std::optional<int64_t> known = listedPosition(sequence, position);
  if (known && std::ssize(sequence.items) < kMostListedItems) {
    sequence.items.insert(sequence.items.begin() + *known, item);
    return {valueOf(std::move(sequence))};
  }
  sequence = sequence.packed();
  admit(sequence, item);
  if (n.has(2)) return {valueOf(spliced(sequence, position, position, item))};
  sequence.elements = concat({sequence.elements, flatten(item)});
  sequence.shapes = concat({sequence.shapes, shapeRowOf(item)});
  return {valueOf(std::move(sequence))};
}

Values erased(const Node& n) {
  Sequence sequence = sequenceIn(n);
  const VARP position = positionIn(sequence, n, 1, false);
  const std::optional<int64_t> known = listedPosition(sequence, position);
  if (!known) return {valueOf(spliced(sequence.packed(), position, position + 1, {}))};
  sequence.items.erase(sequence.items.begin() + *known);
  return {valueOf(std::move(sequence))};
}

VARP itemAt(const Node& n) {
  const Sequence& sequence = sequenceIn(n);
  if (!n.has(1)) fail<FileError>("the position is missing");
  const VARP position = positionIn(sequence, n, 1, false);
  const std::optional<int64_t> known = listedPosition(sequence, position);
  return known ? sequence.items[*known] : itemOf(sequence.packed(), position);
}

VARP concatenated(const Node& n) {
  const Sequence& sequence = sequenceIn(n);
  const bool stacks = n.flag("new_axis");
  if (!sequence.isPacked()) return (stacks ? stack : concat)(sequence.items, n.integer("axis"));
  const int rank = rankOf(sequence);
  const int axis = normalizeAxis(n.integer("axis"), stacks ? rank + 1 : rank);
  const VARP shapes = slice(sequence.shapes, 1, 0, rank);
  const VARP first = select(shapes, 0, 0);
  const std::string complaint = message("the items that \"", n.name(), "\" joins differ in shape");
  if (stacks) {
    const VARP elements = required(sequence.elements, all(equal(shapes, first)), complaint);
    return moveAxis(reshaped(elements, {lengthOf(sequence), first}), 0, axis);
  }
  if (axis == 0) {
    const VARP elements = required(sequence.elements, all(slice(equal(shapes, first), 1, 1)), complaint);
    return reshaped(elements, {sum(select(shapes, 1, 0)), slice(first, 0, 1)});
  }
  const auto append = [&](const VARPS& whole, const VARPS& position) -> VARPS {
    return {concat({whole[0], itemOf(sequence, position[0])}, axis)};
  };
  return scan(append, {itemOf(sequence, scalar(0))}, {countTo(lengthOf(sequence) - 1) + 1})[0];
}

Values splitToSequence(const Node& n) {
  const VARP& x = n.input(0);
  const int axis = n.axis(x, 0);
  const bool dropsAxis = !n.has(1) && !n.flag("keepdims", true);
  VARP sizes = n.has(1) ? cast(n.input(1), DType::Int64) : scalar(1);
  if (sizes.rank() == 0) {
    const VARP total = sizeOf(x, axis);
    sizes = minimum(sizes, total - countTo(-floorDivide(-total, sizes)) * sizes);
  }
  const int64_t count = extentOf(sizes, 0);
  Sequence sequence{x.dtype()};
  if (count != kFree && count <= kMostListedItems) {
    if (count > 0) sequence.items = OpCall(Op::Split, {x}, {{"axis", axis}}).list("sizes", sizes).outputs();
    for (VARP& item : sequence.items) item = dropsAxis ? squeeze(item, {axis}) : item;
    return {valueOf(std::move(sequence))};
  }
  sequence.rank = dropsAxis ? x.rank() - 1 : x.rank();
  if (!n.has(1)) {
    sequence.elements = flatten(moveAxis(x, axis, 0));
  } else if (axis == 0) {
    sequence.elements = flatten(x);
  } else {
    const auto append = [&](const VARPS& row, const VARPS& part) -> VARPS {
      return {concat({row[0], flatten(sliced(x, axis, part[0] - part[1], part[0]))})};
    };
    sequence.elements = scan(append, {zeros({0}, x.dtype())}, {cumsum(sizes, 0), sizes})[0];
  }
  const VARP rows = where(equal(arange(kMaxRank), axis), unsqueeze(sizes, {1}), shapeRowOf(x));
  sequence.shapes =
      dropsAxis ? concat({slice(rows, 1, 0, axis), slice(rows, 1, axis + 1), unsqueeze(sizes, {1})}, 1)
                : rows;
  return {valueOf(std::move(sequence))};
}

}  // namespace

Sequence Sequence::packed() const {
  if (isPacked()) return *this;
  Sequence result{dtype};
  VARPS flat{zeros({0}, dtype)};
  VARPS rows{zeros({0, kMaxRank}, DType::Int64)};
  for (const VARP& item : items) {
    admit(result, item);
    flat.push_back(flatten(item));
    rows.push_back(shapeRowOf(item));
  }
  result.elements = concat(flat);
  result.shapes = concat(rows);
  return result;
}

Value valueOf(Sequence sequence) { return {.sequence = std::make_shared<Sequence>(std::move(sequence))}; }

ConverterRows sequenceConverters() {
  return {
      {"ConcatFromSequence", concatenated},
      {"SequenceAt", itemAt},
      {"SequenceConstruct", [](const Node& n) { return Values{valueOf({n.input(0).dtype(), n.inputs()})}; }},
      {"SequenceEmpty", [](const Node& n) { return Values{valueOf({n.dtype("dtype", DType::Float32)})}; }},
      {"SequenceErase", erased},
      {"SequenceInsert", inserted},
      {"SequenceLength", [](const Node& n) { return lengthOf(sequenceIn(n)); }},
      {"SplitToSequence", splitToSequence},

      {"Optional", [](const Node& n) { return Values{n.has(0) ? n.value(0) : Value()}; },
       "whether it is empty must not depend on the inputs"},
      {"OptionalGetElement", [](const Node& n) { return Values{n.value(0)}; }},
      {"OptionalHasElement", [](const Node& n) { return scalar(n.has(0)); }},
  };
}

}  // namespace lz::onnx_reader
