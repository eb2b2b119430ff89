// Converters of the ops that join, split and pad tensors.
#include <algorithm>

#include "formats/torch/converter_table.hpp"

namespace lz::torch_reader {
namespace {

constexpr int64_t kMostParts = 16'384;

VARP concatenated(const Call& n) {
  if (n[0].isStack()) {
    const VARP items = n[0].variable();
    const int axis = normalizeAxis(n.integer("dim", 0), items.rank() - 1);
    return flatten(moveAxis(items, 0, axis), axis, axis + 1);
  }
  const VARPS given = n.tensors(0);
  // An empty vector may stand beside tensors of any rank.
  VARPS parts = given;
  std::erase_if(parts, [](const VARP& part) { return declaredType(part).shape == Shape{0}; });
  if (parts.empty()) return given.at(0);
  return parts.size() == 1 ? parts[0] : concat(parts, n.integer("dim", 0));
}

VARP stackedUp(const Call& n) {
  const int64_t axis = n.integer("dim", 0);
  return n[0].isStack() ? moveAxis(n[0].variable(), 0, axis) : stack(n.tensors(0), axis);
}

VARP stackedVertically(const Call& n) {
  VARPS parts = n.tensors(0);
  for (VARP& part : parts) part = part.rank() < 2 ? reshape(part, {1, -1}) : part;
  return concat(parts);
}

void requireFewParts(int64_t count) {
  if (count > kMostParts) fail<ShapeError>("it gives more parts than the limit of ", kMostParts);
}

Value splitApart(const Call& n) {
  const VARP x = n.self();
  const int axis = n.axis("dim", 0);
  if (n[1].tag == Tag::List)
    return OpCall(Op::Split, {x}, {{"axis", axis}}).list("sizes", n.sizes(1)).outputs();
  const std::vector<Argument>& outputs = n.node->outputs;
  int64_t count = outputs.size() == 1 && outputs[0].isList ? std::ssize(outputs[0].items) : 0;
  if (count == 0) {
    const int64_t extent = fixedExtentOf(x, axis, "the axis that is split into parts of one size");
    count = n.integer(1) <= 0 || extent == 0 ? 1 : (extent - 1) / n.integer(1) + 1;
  }
  requireFewParts(count);
  const VARP size = n.size(1);
  const VARP sizes = joined({expanded(size, {count - 1}), sizeOf(x, axis) - size * (count - 1)});
  return OpCall(Op::Split, {x}, {{"axis", axis}}).list("sizes", sizes).outputs();
}

Value splitAt(const Call& n) {
  const VARP x = n.self();
  const int axis = n.axis("dim", 0);
  VARPS bounds = {scalar(0)};
  if (n[1].tag == Tag::List) {
    for (const VARP& bound : n.tensors(1)) bounds.push_back(bound);
  } else {
    const int64_t count = n.integer(1);
    if (count < 1 || count > kMostParts) fail<ShapeError>("it cannot give ", count, " parts");
    const VARP extent = sizeOf(x, axis);
    for (int64_t i = 1; i < count; ++i)
      bounds.push_back(floorDivide(extent, count) * i + minimum(remainder(extent, count), i));
  }
  bounds.push_back(scalar(INT64_MAX));
  VARPS parts;
  for (size_t i = 1; i < bounds.size(); ++i) parts.push_back(sliced(x, axis, bounds[i - 1], bounds[i]));
  return parts;
}

Value unbound(const Call& n) {
  const int axis = n.axis("dim", 0);
  if (extentOf(n.self(), axis) == kFree) return Value::ofStack(moveAxis(n.self(), axis, 0));
  requireFewParts(extentOf(n.self(), axis));
  return unbind(n.self(), axis);
}

/// The amounts come in pairs, from the last axis on.
VARP paddedWith(const Call& n, PadMode mode) {
  VARP x = n.self();
  const Values& amounts = n[1].items();
  if (amounts.size() % 2 != 0) fail<ShapeError>("the amounts must come in pairs");
  const auto isZero = [](const Value& amount) { return amount.isSameConstant(Value::ofNumber(0)); };
  SizeParts before;
  SizeParts after;
  Ints axes;
  for (size_t i = amounts.size(); i > 0; i -= 2) {
    if (isZero(amounts[i - 2]) && isZero(amounts[i - 1])) continue;
    axes.push_back(normalizeAxis(-static_cast<int64_t>(i / 2), x.rank()));
    before.emplace_back(amounts[i - 2].variable());
    after.emplace_back(amounts[i - 1].variable());
  }
  if (axes.empty()) return x;
  const Tensor filler = Tensor::scalar(n.has("value") ? n["value"].known() : 0, x.dtype());
  const AttributeValue value =
      isFloating(x.dtype()) ? AttributeValue(filler.item<double>()) : AttributeValue(filler.item<int64_t>());
  return OpCall(Op::Pad, {x}, {{"axes", axes}, {"mode", mode}, {"value", value}})
      .list("before", joined(before))
      .list("after", joined(after))
      .output();
}

VARP paddedByMode(const Call& n) {
  const std::string mode = n.text("mode", "constant");
  return paddedWith(n, mode == "reflect"     ? PadMode::Reflect
                       : mode == "replicate" ? PadMode::Edge
                       : mode == "circular"  ? PadMode::Wrap
                                             : PadMode::Constant);
}

}  // namespace

ConverterRows joiningConverters() {
  return {
      {"cat concat concatenate", concatenated},
      {"stack", stackedUp},
      {"hstack", [](const Call& n) { return concat(n.tensors(0), n.tensors(0).at(0).rank() > 1 ? 1 : 0); }},
      {"vstack row_stack", stackedVertically},
      {"split split_with_sizes unsafe_split unsafe_split_with_sizes", splitApart, {}, Sharing::View},
      {"chunk unsafe_chunk",
       [](const Call& n) { return Value(chunk(n.self(), n.integer(1), n.integer("dim", 0))); },
       {},
       Sharing::View},
      {"prim::ConstantChunk",
       [](const Call& n) { return Value(chunk(n.self(), n.integer("chunks"), n.integer("dim"))); },
       {},
       Sharing::View},
      {"tensor_split", splitAt, {}, Sharing::View},
      {"unbind", unbound, {}, Sharing::View},

      {"pad", paddedByMode},
      {"constant_pad_nd", [](const Call& n) { return paddedWith(n, PadMode::Constant); }},
      {"reflection_pad1d reflection_pad2d reflection_pad3d",
       [](const Call& n) { return paddedWith(n, PadMode::Reflect); }},
      {"replication_pad1d replication_pad2d replication_pad3d",
       [](const Call& n) { return paddedWith(n, PadMode::Edge); }},
      {"_pad_circular", [](const Call& n) { return paddedWith(n, PadMode::Wrap); }},
  };
}

}  // namespace lz::torch_reader
