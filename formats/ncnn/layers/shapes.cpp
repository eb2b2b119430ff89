// Converters of the layers that hold, arrange, cut and join blobs.
#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "formats/import/known_values.hpp"
#include "formats/ncnn/layer.hpp"
#include "formats/ncnn/size_expression.hpp"

namespace lz::ncnn_reader {
namespace {

/// The ids under which most layers keep a value for each of a blob's axes.
struct AxisId {
  char letter;
  int id;
};
constexpr AxisId kSizeIds[] = {{'c', 2}, {'d', 11}, {'h', 1}, {'w', 0}};
constexpr AxisId kOffsetIds[] = {{'c', 2}, {'d', 13}, {'h', 1}, {'w', 0}};

VARP memoryData(Layer& l) {
  Shape shape = {1};
  for (const auto [letter, id] : kSizeIds) {
    if (l.integer(id) != 0) shape.push_back(l.positive(id));
  }
  if (shape.size() == 1) fail<FileError>("it has no size");
  const Tensor contents = l.read(shape, l.choice(21, 2, 1) == 0 ? Coding::Tagged : Coding::Plain);
  return l.import().stored(l.stored().name, contents.to(DType::Float32));
}

/// Outermost first. A 0 stands for the input's size of the same name.
VARPS newSizes(Layer& l) {
  VARPS sizes;
  for (const auto [letter, id] : kSizeIds) {
    if (l.integer(id, kUnset) != kUnset) sizes.push_back(scalar(l.integer(id)));
  }
  if (const std::string expression = l.text(6); !expression.empty()) {
    sizes = evaluateSizes(expression, l.inputs());
    std::ranges::reverse(sizes);
  }
  const std::string_view letters = sizes.size() == 4 ? "cdhw" : "chw";
  for (size_t i = 1; i <= std::min(sizes.size(), letters.size()); ++i) {
    VARP& size = sizes[sizes.size() - i];
    if (knownElements(size)[0].value == 0) size = sizeNamed(l.input(), letters[letters.size() - i]);
  }
  return sizes;
}

VARP reshapedBlob(Layer& l) {
  constexpr int64_t kNoBatchAxis = 233;
  const VARPS sizes = newSizes(l);
  SizeParts shape(sizes.begin(), sizes.end());
  // These say where the batch axis stands in shapes that include it.
  const int64_t from = l.integer(12, kNoBatchAxis);
  const int64_t to = l.integer(13, kNoBatchAxis);
  if (to == kNoBatchAxis)
    shape.insert(shape.begin(), from == kNoBatchAxis ? sizeOf(l.input(), 0) : scalar(1));
  const VARP y =
      reshaped(from == kNoBatchAxis || from == 0 ? l.input() : moveAxis(l.input(), 0, from), shape);
  return to == kNoBatchAxis || to == 0 ? y : moveAxis(y, to, 0);
}

/// The orders are numbered as they are sorted.
VARP permutedBlob(Layer& l) {
  const VARP& x = l.input();
  Ints order = allAxes(x.rank());
  for (int64_t i = l.choice(0, 24); i > 0 && dimsOf(x) > 1; --i) {
    if (!std::next_permutation(order.begin() + 1, order.end()))
      fail<ShapeError>("a blob of ", dimsOf(x), " dimensions has no order ", l.integer(0));
  }
  return permute(x, order);
}

VARP squeezedBlob(Layer& l) {
  const VARP& x = l.input();
  Ints axes = axesOf(x, l.ints(3));
  for (const auto [letter, id] : kSizeIds) {
    if (l.flag(id) && axisNamed(x, letter) && l.ints(3).empty()) axes.push_back(*axisNamed(x, letter));
  }
  std::erase_if(axes, [&](int64_t axis) { return !mayEqual(extentOf(x, axis), 1); });
  return axes.empty() ? x : withDims(squeeze(x, axes), 1);
}

VARP expandedBlob(Layer& l) {
  Ints axes = l.ints(3);
  for (int64_t& axis : axes) axis += axis >= 0 ? 1 : 0;
  for (const auto [letter, id] : kSizeIds) {
    if (!l.flag(id) || !l.ints(3).empty()) continue;
    axes.push_back(letter == 'c' ? 1 : letter == 'd' ? -3 : letter == 'h' ? -2 : -1);
  }
  return unsqueeze(l.input(), axes);
}

VARPS slicedBlob(Layer& l) {
  const VARP& x = l.input();
  const int64_t axis = l.axis(1);
  const Ints lengths = l.ints(0);
  const Ints cuts = l.ints(2);
  const auto count = static_cast<int64_t>(l.outputCount());
  if (count == 0 || (cuts.empty() ? std::ssize(lengths) : std::ssize(cuts) + 1) < count)
    fail<FileError>("it needs a size for each output");
  const VARP size = sizeOf(x, axis);
  VARP position = scalar(0);
  SizeParts sizes;
  for (int64_t i = 0; i < count; ++i) {
    const VARP rest = size - position;
    if (cuts.empty()) {
      sizes.emplace_back(lengths[i] == kUnset ? truncDivide(rest, count - i) : scalar(lengths[i]));
    } else {
      sizes.emplace_back(i + 1 == count ? rest : cuts[i] < 0 ? rest + cuts[i] : cuts[i] - position);
    }
    position = folded(position + asScalar(sizes.back().vector));
  }
  if (knownElements(size - position)[0].value != 0) sizes.emplace_back(size - position);
  return OpCall(Op::Split, {x}, {{"axis", axis}}).list("sizes", joined(sizes)).outputs();
}

/// The numbers of parameter `id`, or else those of the expression that is ten ids further on.
VARPS boundsOf(Layer& l, int id) {
  VARPS bounds;
  for (const int64_t bound : l.ints(id)) bounds.push_back(scalar(bound));
  const std::string expression = l.text(id + 10);
  return expression.empty() ? bounds : evaluateSizes(expression, l.inputs());
}

VARP croppedByBounds(Layer& l, const VARPS& starts, const VARPS& stops) {
  const VARPS axes = boundsOf(l, 11);
  if (stops.size() != starts.size() || (!axes.empty() && axes.size() != starts.size()))
    fail<FileError>("its starts, ends and axes differ in number");
  VARP x = l.input();
  for (size_t i = 0; i < starts.size(); ++i) {
    const std::optional<int64_t> axis =
        axes.empty() ? static_cast<int64_t>(i) : knownElements(axes[i])[0].value;
    if (!axis) fail<FileError>("its axes must be numbers");
    const int64_t stop = knownElements(stops[i])[0].value.value_or(1);
    x = sliced(x, axisOf(x, *axis), knownElements(starts[i])[0].value == kUnset ? scalar(0) : starts[i],
               stop == kUnset || stop == 0 ? scalar(kPastLast) : stops[i]);
  }
  return x;
}

VARP croppedBlob(Layer& l) {
  struct Ids {
    char letter;
    int start;
    int length;
    int margin;
  };
  constexpr Ids kIds[] = {{'c', 2, 5, 8}, {'d', 13, 14, 15}, {'h', 1, 4, 7}, {'w', 0, 3, 6}};
  if (const VARPS starts = boundsOf(l, 9); !starts.empty()) {
    for (const Ids& ids : kIds) l.skip({ids.start, ids.length, ids.margin});
    return croppedByBounds(l, starts, boundsOf(l, 10));
  }
  l.skip({10, 11});
  VARP x = l.input();
  for (const Ids& ids : kIds) {
    const int64_t start = l.integer(ids.start);
    const int64_t length = l.integer(ids.length);
    const int64_t margin = l.integer(ids.margin);
    const std::optional<int64_t> axis = axisNamed(x, ids.letter);
    if (start < 0) fail<FileError>("offsets that come from a blob are not supported");
    if (!axis) continue;
    if (l.inputs().size() > 1) {
      if (axisNamed(l.input(1), ids.letter))
        x = sliced(x, *axis, start, sizeNamed(l.input(1), ids.letter) + start);
      continue;
    }
    if (margin > 0) x = slice(x, *axis, 0, -margin);
    if (start > 0 || length > 0) x = slice(x, *axis, start, length > 0 ? start + length : kPastLast);
  }
  return x;
}

VARP copiedInto(Layer& l) {
  const VARP& target = l.input(0);
  const VARP part = withDims(l.input(1), dimsOf(target));
  SizeParts offsets(target.rank(), 0);
  for (const auto [letter, id] : kOffsetIds) {
    const int64_t offset = l.integer(id);
    if (axisNamed(target, letter)) offsets[*axisNamed(target, letter)] = offset;
  }
  const Ints starts = l.ints(9);
  const Ints axes = l.ints(11);
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = axisOf(target, i < axes.size() ? axes[i] : static_cast<int64_t>(i));
    offsets[axis] = starts[i] == kUnset ? scalar(0)
                    : starts[i] < 0     ? sizeOf(target, axis) + starts[i]
                                        : scalar(starts[i]);
  }
  const VARP before = folded(joined({offsets.begin() + 1, offsets.end()}));
  const VARP after = folded(sizesOf(target, 1, target.rank()) - sizesOf(part, 1, part.rank()) - before);
  return where(padBy(onesLike(part), before, after) > 0, padBy(part, before, after), target);
}

VARP paddedBlob(Layer& l) {
  constexpr PadMode kModes[] = {PadMode::Constant, PadMode::Edge, PadMode::Reflect};
  const VARP& x = l.input();
  Ints before = {l.integer(7), l.integer(0), l.integer(2)};
  Ints after = {l.integer(8), l.integer(1), l.integer(3)};
  if (std::ranges::min(before) < 0) fail<FileError>("amounts that come from a blob are not supported");
  while (std::ssize(before) > dimsOf(x) || (before.size() > 1 && before[0] == 0 && after[0] == 0)) {
    before.erase(before.begin());
    after.erase(after.begin());
  }
  const PadMode mode = kModes[l.choice(4, std::ssize(kModes))];
  const double filler = l.real(5);
  if (l.integer(6) == 0) return pad(x, before, after, mode, filler);
  const VARP fillers = perChannel(constant(l.read({l.positive(6)}, Coding::Plain)), x);
  return pad(x - fillers, before, after, mode) + fillers;
}

VARP tiledBlob(Layer& l) {
  Ints repeats = l.ints(2);
  l.skip({0, 1});
  if (repeats.empty()) {
    repeats.assign(dimsOf(l.input()), 1);
    repeats[l.axis(0) - 1] = l.positive(1, 1);
  }
  return tile(withDims(l.input(), static_cast<int>(repeats.size())), repeats);
}

VARP shuffledChannels(Layer& l) {
  const VARP& x = l.input();
  const VARP groups = scalar(l.positive(0, 1));
  const VARP members = truncDivide(sizeOf(x, 1), groups);
  const VARP sizes = l.flag(1) ? joined({members, groups}) : joined({groups, members});
  return flatten(transpose(reshaped(x, {sizeOf(x, 0), sizes, sizesOf(x, 2, x.rank())}), 1, 2), 1, 2);
}

VARP flippedBlob(Layer& l) {
  return l.ints(0).empty() ? l.input() : flip(l.input(), axesOf(l.input(), l.ints(0)));
}

}  // namespace

LayerRows shapeLayers() {
  return {
      {"DeepCopy", [](Layer& l) { return l.input(); }},
      {"MemoryData", memoryData},
      {"Noop", [](Layer& l) { return l.inputs(); }},
      {"Split", [](Layer& l) { return VARPS(l.outputCount(), l.input()); }},

      {"ExpandDims", expandedBlob},
      {"Flatten", [](Layer& l) { return flatten(l.input(), 1); }},
      {"Flip", flippedBlob},
      {"Permute", permutedBlob},
      {"Reshape", reshapedBlob},
      {"ShuffleChannel", shuffledChannels},
      {"Squeeze", squeezedBlob, "a free size that it names must be 1"},

      {"Concat", [](Layer& l) { return concat(l.inputs(), l.axis(0)); }},
      {"CopyTo", copiedInto},
      {"Crop", croppedBlob},
      {"Padding", paddedBlob},
      {"Slice", slicedBlob},
      {"Tile", tiledBlob},
  };
}

}  // namespace lz::ncnn_reader
