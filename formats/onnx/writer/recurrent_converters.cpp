// One direction of a recurrent layer as ONNX's RNN, GRU or LSTM.
#include "core/recurrence.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "lazulite/ops/creation.hpp"

namespace lz::onnx_writer {
namespace {

/// Our op takes the input's share of the gates. ONNX's node takes the input with its weight and bias, which
/// are found in the steps before; failing that, the weight is the identity.
struct InputLayer {
  explicit InputLayer(const Step& n) : x(n.operands[0]) {
    const Step* sum = n.feeder(0, Op::Add);
    const Step* product = (sum ? sum : &n)->feeder(0, Op::MatMul);
    if (product == nullptr || product->type(1).rank() != 2 || product->attributes.flag("transpose_a") ||
        !product->attributes.flag("transpose_b") ||
        (sum && sum->type(1).shape != Shape{n.type(1).shape[0]})) {
      return;
    }
    x = product->operands[0];
    weight = product->operands[1];
    if (sum) bias = sum->operands[1];
  }

  Carried x;
  Carried weight;
  Carried bias;
};

Wires convertRecurrent(const Step& n) {
  if (!isFixed(n.type(1).shape)) return n.refuse("with a free hidden size");
  GraphBuilder& builder = n.builder;
  const Recurrence recurrence(n.attributes);
  const bool isLstm = recurrence.cell == RecurrentCell::Lstm;
  const bool isGru = recurrence.cell == RecurrentCell::Gru;
  const DType dtype = n.type(0).dtype;
  const int64_t rows = n.type(1).shape[0];
  const int64_t hidden = n.type(1).shape[1];
  Values given(Recurrence::kLengths + 1);
  for (size_t i = 0, next = 2; i < std::size(Recurrence::kOptional); ++i) {
    if (n.attributes.flag(Recurrence::kOptional[i])) given[Recurrence::kBias + i] = n.operands[next++];
  }

  // ONNX orders an LSTM's gates input, output, forget, cell, and a GRU's update, reset, new.
  Ints order;
  for (const int64_t gate : isLstm ? Ints{0, 3, 1, 2} : isGru ? Ints{1, 0, 2} : Ints{0}) {
    for (int64_t row = 0; row < hidden; ++row) order.push_back(gate * hidden + row);
  }
  const Wire gateOrder = builder.integers(order);
  const auto oneDirection = [&](Wire wire) {
    return wire ? n.add("Unsqueeze", {wire, builder.integers({0})}) : wire;
  };
  const auto reordered = [&](Wire wire) { return oneDirection(n.add("Gather", {wire, gateOrder})); };
  const auto biasOf = [&](Wire wire) {
    return wire ? reordered(wire) : builder.constant(Tensor::zeros({dtype, {1, rows}})).wire;
  };
  const InputLayer layer(n);
  const Wire weight =
      layer.weight.wire ? layer.weight.wire : n.compute([&](const VARPS&) { return eye(rows, rows, dtype); });
  const Wire lengths = given[Recurrence::kLengths].wire;
  const Wires inputs = {
      layer.x.wire,
      reordered(weight),
      reordered(n.input(1)),
      n.add("Concat", {biasOf(layer.bias.wire), biasOf(given[Recurrence::kBias].wire)}, {{"axis", 1}}),
      lengths ? builder.cast(lengths, DType::Int64, DType::Int32) : Wire(),
      oneDirection(given[Recurrence::kHidden].wire),
      isLstm ? oneDirection(given[Recurrence::kCell].wire) : Wire()};
  Settings settings = {{"hidden_size", hidden}, {"direction", recurrence.reverse ? "reverse" : "forward"}};
  if (isGru) settings.emplace_back("linear_before_reset", 1);
  if (recurrence.cell == RecurrentCell::Relu)
    settings.emplace_back("activations", std::vector<std::string>{"Relu"});
  Wires wires = builder.addWithOutputs(isLstm  ? "LSTM"
                                       : isGru ? "GRU"
                                               : "RNN",
                                       inputs, isLstm ? 3 : 2, settings);
  for (size_t i = 0; i < wires.size(); ++i)
    wires[i] = n.add("Squeeze", {wires[i], builder.integers({i == 0 ? 1 : 0})});
  return wires;
}

}  // namespace

Converters recurrentConverters() { return {{Op::Recurrent, convertRecurrent}}; }

}  // namespace lz::onnx_writer
