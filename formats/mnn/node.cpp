// Checked access to an op's inputs and weights.
#include "formats/mnn/node.hpp"

#include "core/shape_math.hpp"
#include "express/graph/node.hpp"

namespace lz::mnn_reader {

Node::Node(const StoredOp& stored, Values inputs, Reading& reading)
    : layouts(1, reading.nativeLayout), stored_(stored), inputs_(std::move(inputs)), reading_(reading) {
  const auto largest =
      std::ranges::max_element(inputs_, {}, [](const Value& each) { return each.tensor.rank(); });
  if (largest != inputs_.end()) layouts[0] = largest->layout;
}

const Value& Node::value(size_t index) const {
  if (!has(index)) fail<FileError>("it needs ", index + 1, " inputs, but has ", inputs_.size());
  return inputs_[index];
}

VARPS Node::inputs() const {
  VARPS tensors;
  for (const Value& each : inputs_) tensors.push_back(each.tensor);
  return tensors;
}

Ints Node::knownInput(size_t index) const {
  const std::optional<Ints> known = knownIntegers(input(index));
  if (!known) fail<FileError>("input ", index, " must not depend on the model's inputs");
  return *known;
}

int64_t Node::knownInteger(size_t index, int64_t fallback) const {
  const Ints known = has(index) ? knownInput(index) : Ints{fallback};
  if (known.size() != 1) fail<FileError>("input ", index, " must be one number");
  return known[0];
}

VARP Node::weight(std::string_view role, const Tensor& contents, const Shape& shape, Kind kind) {
  validateShape(shape, false);
  if (contents.count() != elementCount(shape))
    fail<FileError>("its ", role, " has ", contents.count(), " elements, which do not fit the shape ", shape);
  VARP& slot = reading_.weights[{&stored_, std::string(role)}];
  // Two conversions of one op may see its weight as a matrix and as filters.
  if (slot) return slot.shape() == shape ? slot : reshape(slot, shape);
  const std::string scope = scopeInName(stored_.name);
  const std::string layer = scope.empty() ? stored_.name.substr(0, stored_.name.find(kProductMark)) : scope;
  return slot = reading_.import.stored(message(layer, ".", role), contents.reshaped(shape), kind);
}

WeightAndBias Node::weights(const WeightFields& fields) const {
  Tensor& weight = reading_.unpacked[{&stored_, fields.weight}];
  Tensor& bias = reading_.unpacked[{&stored_, fields.weight + 1}];
  if (!weight) {
    const WeightAndBias found = layerWeights(settings(), fields, reading_.external);
    weight = found.weight;
    bias = found.bias;
  }
  return {weight, bias};
}

Tensor Node::floats(int field) const {
  Tensor& contents = reading_.unpacked[{&stored_, field}];
  if (!contents) contents = settings().array(field, DType::Float32);
  return contents;
}

VARP truthOf(const VARP& x) {
  const bool wasBool =
      x.kind() == Kind::Formula && nodeOf(x).op == Op::Cast && x.expr().input(0).dtype() == DType::Bool;
  return wasBool ? x.expr().input(0) : notEqual(x, 0);
}

VARPS viewsOf(const VARP& x) {
  constexpr size_t kMostViews = 8;
  VARPS views = {x};
  while (views.size() < kMostViews && views.back().kind() == Kind::Formula) {
    const Op op = nodeOf(views.back()).op;
    if (op != Op::Reshape && op != Op::Flatten && op != Op::Squeeze && op != Op::Unsqueeze) break;
    views.push_back(views.back().expr().input(0));
  }
  return views;
}

}  // namespace lz::mnn_reader
