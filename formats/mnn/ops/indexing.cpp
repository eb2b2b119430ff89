// Converters of the ops that cut, look up, replace and rank elements.
#include "lazulite/ops/indexing.hpp"

#include "core/ops/slicing.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/mnn/node.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::mnn_reader {
namespace {

VARP entryOf(const VARP& list, int64_t i) { return folded(slice(flatten(list), 0, i, i + 1)); }

/// By starts and lengths, of which -1 means the rest.
VARP slicedByLengths(Node& n) {
  VARP x = n.input();
  const std::vector<KnownInteger> starts = knownElements(n.input(1));
  const std::vector<KnownInteger> lengths = knownElements(n.input(2));
  if (starts.size() != lengths.size()) fail<FileError>("its starts and lengths differ in number");
  for (int64_t axis = 0; axis < std::ssize(starts); ++axis) {
    const KnownInteger& length = lengths[axis];
    const bool takesRest = length.value == -1;
    const bool isWhole = takesRest || length.value == extentOf(x, axis) || length.isSizeOf(n.input(), axis);
    if (starts[axis].value == 0 && isWhole) continue;
    VARP start = entryOf(n.input(1), axis);
    if (starts[axis].value.value_or(0) < 0) start = start + sizeOf(x, axis);
    x = sliced(x, axis, start, takesRest ? scalar(kPastLast) : start + entryOf(n.input(2), axis));
  }
  return x;
}

VARP slicedAlong(const VARP& x, const Ints& axes, const VARP& starts, const VARP& stops, const Ints& steps) {
  return OpCall(Op::Slice, {x}, {{"axes", axes}, {"steps", steps}})
      .list("starts", starts)
      .list("stops", stops)
      .output();
}

/// TensorFlow's form, in which each mask has a bit for each entry.
VARP slicedByMasks(Node& n, int64_t count) {
  enum : uint8_t { OpenStart = 2, OpenStop, Ellipsis, NewAxis, Dropped };
  constexpr int64_t kMostEntries = 31;
  if (count > kMostEntries) fail<FileError>("it has more entries than its masks have bits");
  const auto is = [&](int mask, int64_t i) { return (n.settings().integer(mask) >> i & 1) != 0; };
  const Ints steps = n.has(3) ? n.knownInput(3) : Ints(count, 1);
  if (std::ssize(steps) != count) fail<FileError>("its starts and steps differ in number");
  VARP x = n.input();
  for (int64_t i = 0, axis = 0; i < count; ++i) {
    if (is(Ellipsis, i)) {
      axis = x.rank();
      for (int64_t later = i + 1; later < count; ++later) axis -= is(NewAxis, later) ? 0 : 1;
    } else if (is(NewAxis, i)) {
      x = unsqueeze(x, {axis++});
    } else if (is(Dropped, i)) {
      x = take(x, asScalar(entryOf(n.input(1), i)), axis);
    } else if (is(OpenStart, i) && is(OpenStop, i) && steps[i] == 1) {
      ++axis;
    } else {
      const int64_t end = steps[i] > 0 ? kPastLast : -kPastLast;
      x = slicedAlong(x, {axis++}, is(OpenStart, i) ? integers({-end}) : entryOf(n.input(1), i),
                      is(OpenStop, i) ? integers({end}) : entryOf(n.input(2), i), {steps[i]});
    }
  }
  return x;
}

VARP stridedSlice(Node& n) {
  const int64_t count = fixedExtentOf(flatten(n.input(1)), 0, "the number of starts");
  if (count > kMaxRank) fail<FileError>("it cannot cut ", count, " axes");
  const bool namesAxes = n.settings().integer(7) == 1 || n.has(4);
  if (!namesAxes) return slicedByMasks(n, count);
  return slicedAlong(n.input(), n.has(3) ? n.knownInput(3) : allAxes(static_cast<int>(count)), n.input(1),
                     n.input(2), n.has(4) ? n.knownInput(4) : Ints(count, 1));
}

VARP gathered(Node& n) {
  n.layouts[0] = n.value().layout;
  return take(n.input(0), n.input(1),
              n.knownInteger(2, n.stored().settingsAre(SettingsKind::Axis) ? n.settings().integer(0) : 0));
}

/// The last axis of `indices` holds coordinates.
std::vector<IndexEntry> coordinatesOf(const VARP& indices) {
  if (fixedExtentOf(indices, -1, "the number of coordinates") > kMaxRank)
    fail<ShapeError>("it has too many coordinates");
  const VARPS coordinates = unbind(indices, -1);
  return {coordinates.begin(), coordinates.end()};
}

VARP slicesGathered(Node& n) {
  if (n.settings().integer(0) != 0) fail<FileError>("batch axes are not supported");
  return index(n.input(0), coordinatesOf(n.input(1)));
}

/// A scatter names a binary op, or none to replace.
ScatterReduction scatterReductionOf(const Node& n) {
  const int64_t code = n.stored().settingsAre(SettingsKind::Binary) ? n.settings().integer(0) : -1;
  if (code > 2 || code == 1) fail<FileError>("its reduction is not supported");
  return code < 0 ? ScatterReduction::Replace : code == 0 ? ScatterReduction::Sum : ScatterReduction::Prod;
}

VARP slicesScattered(Node& n) {
  const ScatterReduction reduction = scatterReductionOf(n);
  if (reduction == ScatterReduction::Prod) fail<FileError>("its reduction is not supported");
  const VARP target = n.has(3) ? n.input(3) : expanded(scalar(0, n.input(1).dtype()), {n.input(2)});
  return indexPut(target, coordinatesOf(n.input(0)), n.input(1), reduction == ScatterReduction::Sum);
}

VARP elementsScattered(Node& n) {
  return scatter(n.input(0), n.knownInteger(3, 0), n.input(1), n.input(2), scatterReductionOf(n));
}

VARP oneHotOf(Node& n) {
  const int axis = normalizeAxis(n.settings().integer(1, -1), n.input().rank() + 1);
  const VARP classes = withTrailingAxes(countTo(n.input(1)), n.input().rank() - axis);
  return where(equal(unsqueeze(n.input(), {axis}), classes), asScalar(n.input(2)), asScalar(n.input(3)));
}

VARP extremePosition(Node& n) {
  if (n.value().layout == Layout::Packed) fail<FileError>("Caffe's form of it is not supported");
  return (n.stored().type == "ArgMax" ? argmax : argmin)(n.input(), n.settings().integer(2), false);
}

VARPS topElements(Node& n) {
  const int64_t axis = n.knownInteger(2, -1);
  const bool largest = n.settings().flag(2, true);
  const std::optional<Ints> known = knownIntegers(asScalar(n.input(1)));
  const auto [values, indices] =
      known ? topk(n.input(), known->front(), axis, largest) : topkBy(n.input(), n.input(1), axis, largest);
  return {values, indices};
}

}  // namespace

NodeRows indexingOps() {
  return {
      {"SliceTf", slicedByLengths},
      {"StridedSlice", stridedSlice},
      {"Gather", gathered},
      {"GatherElements", [](Node& n) { return gather(n.input(0), n.knownInteger(2, 0), n.input(1)); }},
      {"GatherND", slicesGathered, "without batch axes"},
      {"GatherV2", gathered},
      {"OneHot", oneHotOf},
      {"ScatterElements", elementsScattered, "replaces, adds or multiplies"},
      {"ScatterNd", slicesScattered, "replaces or adds"},
      {"Where", [](Node& n) { return nonzero(n.input()); }},
      {"ArgMax", extremePosition, "not Caffe's form"},
      {"ArgMin", extremePosition, "not Caffe's form"},
      {"TopKV2", topElements},
  };
}

}  // namespace lz::mnn_reader
