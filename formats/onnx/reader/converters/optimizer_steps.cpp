// Converters of the optimizer steps that the standard previews. They compute new values and change nothing.
#include "formats/onnx/reader/converter_table.hpp"

namespace lz::onnx_reader {
namespace {

/// The inputs are the rate, the step's number, then the weights, their gradients and each kind of state.
/// `Update` gives one weight's next value, and its next state.
template <size_t States,
          VARPS (*Update)(const Node&, const VARP& weight, const VARP& gradient, const VARPS& state)>
VARPS step(const Node& n) {
  const size_t count = n.outputCount() / (1 + States);
  VARPS results(count * (1 + States));
  for (size_t i = 0; i < count; ++i) {
    const auto part = [&](size_t group) { return n.input(2 + group * count + i); };
    VARPS state;
    for (size_t kind = 0; kind < States; ++kind) state.push_back(part(2 + kind));
    const VARPS next = Update(n, part(0), part(1) + part(0) * n.real("norm_coefficient", 0), state);
    for (size_t group = 0; group < next.size(); ++group)
      results[group * count + i] = cast(next[group], part(0).dtype());
  }
  return results;
}

VARPS adagrad(const Node& n, const VARP& weight, const VARP& gradient, const VARPS& state) {
  const VARP rate = n.input(0) / (n.input(1) * n.real("decay_factor", 0) + 1);
  const VARP squares = state[0] + square(gradient);
  return {weight - rate * gradient / (sqrt(squares) + n.real("epsilon", 1e-6)), squares};
}

VARPS adam(const Node& n, const VARP& weight, const VARP& gradient, const VARPS& state) {
  const double alpha = n.real("alpha", 0.9);
  const double beta = n.real("beta", 0.999);
  const VARP steps = cast(n.input(1), DType::Float64);
  const VARP rate = n.input(0) * where(steps > 0, sqrt(1 - pow(beta, steps)) / (1 - pow(alpha, steps)), 1);
  const VARP average = state[0] * alpha + gradient * (1 - alpha);
  const VARP squares = state[1] * beta + square(gradient) * (1 - beta);
  const VARP next = weight - rate * average / (sqrt(squares) + n.real("epsilon", 1e-6));
  return {next * (1 - n.real("norm_coefficient_post", 0)), average, squares};
}

VARPS momentum(const Node& n, const VARP& weight, const VARP& gradient, const VARPS& state) {
  const double alpha = n.real("alpha");
  const VARP velocity = state[0] * alpha + where(n.input(1) > 0, gradient * n.real("beta"), gradient);
  const bool looksAhead = n.choice("mode", {"standard", "nesterov"}) == 1;
  return {weight - n.input(0) * (looksAhead ? gradient + velocity * alpha : velocity), velocity};
}

}  // namespace

ConverterRows optimizerStepConverters() {
  return {{"ai.onnx.preview.training::Adagrad", step<1, adagrad>},
          {"ai.onnx.preview.training::Adam", step<2, adam>},
          {"ai.onnx.preview.training::Momentum", step<1, momentum>}};
}

}  // namespace lz::onnx_reader
