// Converters of RNN, GRU and LSTM. The usual settings run on the fused op, and the others as a scan.
#include "formats/onnx/reader/converters/recurrent.hpp"

#include <algorithm>
#include <cctype>

#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/control_flow.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/recurrent.hpp"

namespace lz::onnx_reader {
namespace {

struct Activation {
  std::string_view name;
  /// How many of alpha and beta it takes.
  int settings;
  VARP (*function)(const VARP& x, double alpha, double beta);
  double alpha = 1;
  double beta = 0;

  VARP operator()(const VARP& x) const { return function(x, alpha, beta); }
};

constexpr Activation kActivations[] = {
    {"relu", 0, [](const VARP& x, double, double) { return relu(x); }},
    {"tanh", 0, [](const VARP& x, double, double) { return tanh(x); }},
    {"sigmoid", 0, [](const VARP& x, double, double) { return sigmoid(x); }},
    {"softsign", 0, [](const VARP& x, double, double) { return softsign(x); }},
    {"softplus", 0, [](const VARP& x, double, double) { return softplus(x); }},
    {"leakyrelu", 1, [](const VARP& x, double alpha, double) { return leakyRelu(x, alpha); }, 0.01},
    {"thresholdedrelu", 1, [](const VARP& x, double alpha, double) { return threshold(x, alpha, 0); }},
    {"elu", 1, [](const VARP& x, double alpha, double) { return elu(x, alpha); }},
    {"affine", 2, [](const VARP& x, double alpha, double beta) { return x * alpha + beta; }},
    {"scaledtanh", 2, [](const VARP& x, double alpha, double beta) { return tanh(x * beta) * alpha; }, 1, 1},
    {"hardsigmoid", 2, hardSigmoid, 0.2, 0.5},
};

using Activations = std::vector<Activation>;
using Names = std::vector<std::string>;

/// Those of all directions, in a row.
Activations activationsOf(const Node& n, const Names& usual, size_t directions) {
  Names names = n.texts("activations");
  for (size_t i = 0; !n.hasAttribute("activations") && i < directions; ++i) {
    names.insert(names.end(), usual.begin(), usual.end());
  }
  if (names.size() < usual.size() * directions) fail<FileError>("it names too few activations");
  const std::vector<double> alphas = n.reals("activation_alpha");
  const std::vector<double> betas = n.reals("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  Activations activations;
  for (std::string& name : names) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto* found = std::find_if(std::begin(kActivations), std::end(kActivations),
                                     [&](const Activation& each) { return each.name == name; });
    if (found == std::end(kActivations)) fail<FileError>("the activation \"", name, "\" is not supported");
    Activation& activation = activations.emplace_back(*found);
    if (activation.settings > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.settings > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

/// One direction of a layer, over [time, batch, features].
class Direction {
 public:
  /// The gates are in the standard's order: input, output, forget, cell; or update, reset, new.
  Direction(const Node& n, RecurrentCell cell, RecurrentWeights weights, VARP peepholes,
            Activations activations)
      : node_(n),
        cell_(cell),
        weights_(std::move(weights)),
        peepholes_(std::move(peepholes)),
        f_(std::move(activations)) {}

  RecurrentResult run(const VARP& x, const RecurrentOptions& options, const Names& usual) const {
    if (node_.hasAttribute("clip") || peepholes_ || node_.flag("input_forget")) return scanned(x, options);
    if (cell_ == RecurrentCell::Tanh && f_[0].name == "relu")
      return recurrent(RecurrentCell::Relu, x, weights_, options);
    const auto isUsual = [](const Activation& given, const std::string& name) { return given.name == name; };
    if (!std::equal(f_.begin(), f_.end(), usual.begin(), isUsual)) return scanned(x, options);
    if (cell_ == RecurrentCell::Gru && !node_.flag("linear_before_reset")) return scanned(x, options);
    return recurrent(cell_, x,
                     {reordered(weights_.input), reordered(weights_.hidden), reordered(weights_.inputBias),
                      reordered(weights_.hiddenBias)},
                     options);
  }

 private:
  static VARPS parts(const VARP& x, int64_t count, int64_t axis) {
    return applyAll(Op::Split, {x}, {{"axis", axis}, {"count", count}});
  }

  VARP reordered(const VARP& gates) const {
    if (!gates || cell_ == RecurrentCell::Tanh) return gates;
    const VARPS each = parts(gates, cell_ == RecurrentCell::Lstm ? 4 : 3, 0);
    return concat(cell_ == RecurrentCell::Lstm ? VARPS{each[0], each[2], each[3], each[1]}
                                               : VARPS{each[1], each[0], each[2]});
  }

  VARP limited(const VARP& x) const {
    return node_.hasAttribute("clip") ? clip(x, -node_.real("clip"), node_.real("clip")) : x;
  }

  VARPS lstmStep(const VARP& fromInput, const VARP& fromHidden, const VARP& cell) const {
    const VARPS gates = parts(fromInput + fromHidden, 4, 1);
    const auto gate = [&](size_t index, const VARP& seen) {
      return f_[0](limited(peepholes_ ? gates[index] + parts(peepholes_, 3, 0)[index] * seen : gates[index]));
    };
    const VARP admitted = gate(0, cell);
    const VARP next = (node_.flag("input_forget") ? 1 - admitted : gate(2, cell)) * cell +
                      admitted * f_[1](limited(gates[3]));
    return {gate(1, next) * f_[2](next), next};
  }

  VARP gruStep(const VARP& fromInput, const VARP& fromHidden, const VARP& hidden) const {
    const VARPS given = parts(fromInput, 3, 1);
    const VARPS kept = parts(fromHidden, 3, 1);
    const VARP update = f_[0](limited(given[0] + kept[0]));
    const VARP reset = f_[0](limited(given[1] + kept[1]));
    const VARP bias = weights_.hiddenBias ? parts(weights_.hiddenBias, 3, 0)[2] : VARP();
    const VARP recalled = node_.flag("linear_before_reset")
                              ? reset * kept[2]
                              : linear(reset * hidden, parts(weights_.hidden, 3, 0)[2], bias);
    return (1 - update) * f_[1](limited(given[2] + recalled)) + update * hidden;
  }

  RecurrentResult scanned(const VARP& x, const RecurrentOptions& options) const {
    const VARP blank = expanded(scalar(0, x.dtype()), {sizeOf(x, 1), sizeOf(weights_.hidden, 1)});
    VARPS initial{options.hidden ? options.hidden : blank};
    if (cell_ == RecurrentCell::Lstm) initial.push_back(options.cell ? options.cell : blank);
    const auto step = [&](const VARPS& state, const VARPS& items) {
      const VARP fromHidden = linear(state[0], weights_.hidden, weights_.hiddenBias);
      VARPS next = cell_ == RecurrentCell::Lstm  ? lstmStep(items[0], fromHidden, state[1])
                   : cell_ == RecurrentCell::Gru ? VARPS{gruStep(items[0], fromHidden, state[0])}
                                                 : VARPS{f_[0](limited(items[0] + fromHidden))};
      next.push_back(next[0]);
      for (size_t i = 0; options.lengths && i < next.size(); ++i) {
        next[i] =
            where(items[1] < unsqueeze(options.lengths, {1}), next[i], i < state.size() ? state[i] : blank);
      }
      return next;
    };
    const VARPS results =
        scan(step, initial, {linear(x, weights_.input, weights_.inputBias), positionsAlong(x, 0)},
             options.reverse);
    return {results.back(), results[0], cell_ == RecurrentCell::Lstm ? results[1] : VARP()};
  }

  const Node& node_;
  RecurrentCell cell_;
  RecurrentWeights weights_;
  VARP peepholes_;
  Activations f_;
};

VARPS layer(const Node& n, RecurrentCell cell, const Names& usual, const VARP& inputWeights,
            const VARP& hiddenWeights) {
  const size_t direction = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == 2 ? 2 : 1;
  const Activations activations = activationsOf(n, usual, directions);
  const bool batchFirst = n.flag("layout");
  const VARP x = batchFirst ? transpose(n.inputOfRank(0, 3), 0, 1) : n.inputOfRank(0, 3);
  std::vector<VARPS> results(cell == RecurrentCell::Lstm ? 3 : 2);
  for (int64_t d = 0; d < directions; ++d) {
    const auto own = [&](const VARP& all, int64_t axis = 0) {
      return !all ? all : directions == 1 ? squeeze(all, {axis}) : select(all, axis, d);
    };
    const VARPS biases = n.has(3) ? chunk(own(n.input(3)), 2) : VARPS(2);
    const auto first = activations.begin() + d * std::ssize(usual);
    const Direction pass(n, cell, {own(inputWeights), own(hiddenWeights), biases.at(0), biases.at(1)},
                         own(n.optional(7)), {first, first + std::ssize(usual)});
    const int64_t axis = batchFirst ? 1 : 0;
    const RecurrentResult result = pass.run(
        x, {own(n.optional(5), axis), own(n.optional(6), axis), n.optional(4), direction == 1 || d == 1},
        usual);
    results[0].push_back(result.output);
    results[1].push_back(result.hidden);
    if (results.size() > 2) results[2].push_back(result.cell);
  }
  VARPS outputs;
  for (const VARPS& parts : results) {
    const int64_t axis = outputs.empty() ? 1 : 0;
    const VARP stacked = directions == 1 ? unsqueeze(parts[0], {axis}) : stack(parts, axis);
    outputs.push_back(batchFirst ? moveAxis(stacked, axis + 1, 0) : stacked);
  }
  return outputs;
}

}  // namespace

VARPS lstmWith(const Node& n, const VARP& inputWeights, const VARP& hiddenWeights) {
  return layer(n, RecurrentCell::Lstm, {"sigmoid", "tanh", "tanh"}, inputWeights, hiddenWeights);
}

ConverterRows recurrentConverters() {
  return {
      {"GRU",
       [](const Node& n) {
         return layer(n, RecurrentCell::Gru, {"sigmoid", "tanh"}, n.input(1), n.input(2));
       }},
      {"LSTM", [](const Node& n) { return lstmWith(n, n.input(1), n.input(2)); }},
      {"RNN", [](const Node& n) { return layer(n, RecurrentCell::Tanh, {"tanh"}, n.input(1), n.input(2)); }},
  };
}

}  // namespace lz::onnx_reader
