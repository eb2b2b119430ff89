// Converters of recurrent and attention layers. A sequence is [steps, features].
#include "formats/ncnn/layer.hpp"
#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/recurrent.hpp"

namespace lz::ncnn_reader {
namespace {

/// One direction's weights, in the order of gates that `recurrent` takes.
RecurrentWeights arranged(RecurrentCell cell, const VARP& input, const VARP& bias, const VARP& hidden) {
  if (cell == RecurrentCell::Tanh) return {input, hidden, bias};
  const VARPS biases = chunk(bias, 4);
  // A GRU's fourth bias is that of its last gate's hidden part.
  if (cell == RecurrentCell::Gru) {
    const VARP none = zerosLike(biases[3]);
    return {input, hidden, concat({biases[0], biases[1], biases[2]}), concat({none, none, biases[3]})};
  }
  // An LSTM stores its output gate before its cell gate.
  const auto reordered = [](const VARPS& gates) { return concat({gates[0], gates[1], gates[3], gates[2]}); };
  return {reordered(chunk(input, 4)), reordered(chunk(hidden, 4)), reordered(biases)};
}

VARPS recurrentLayer(Layer& l, RecurrentCell cell) {
  enum : uint8_t { Forward, Backward, Both, Count };
  const bool isLstm = cell == RecurrentCell::Lstm;
  const int64_t size = l.positive(0);
  if (isLstm && l.integer(3, size) != size)
    fail<FileError>("a projection of the hidden state is not supported");
  const int64_t direction = l.choice(2, Count);
  const int64_t passes = direction == Both ? 2 : 1;
  const int64_t rows = size * (isLstm ? 4 : cell == RecurrentCell::Gru ? 3 : 1);
  const Tensor storedInput =
      l.read({passes, rows, sizeWithin(l.positive(1), {passes, rows})}, Coding::Tagged);
  const VARP bias =
      l.readWeight("bias", {passes, cell == RecurrentCell::Tanh ? size : 4 * size}, Coding::Tagged);
  const Tensor storedHidden = l.read({passes, rows, size}, Coding::Tagged);
  const auto scales = [&] { return l.flag(8) ? l.read({passes, rows}, Coding::Plain) : Tensor(); };
  const VARP input = l.weight("weight_ih", storedInput, scales());
  const VARP hidden = l.weight("weight_hh", storedHidden, scales());

  for (size_t i = 1; i < l.inputs().size(); ++i) l.import().keepFixed(l.input(i));
  VARPS outputs;
  VARPS lastHidden;
  VARPS lastCell;
  for (int64_t pass = 0; pass < passes; ++pass) {
    const auto state = [&](size_t i) {
      return i < l.inputs().size()
                 ? select(reshaped(l.input(i), {sizeOf(l.input(), 0), passes, size}), 1, pass)
                 : VARP();
    };
    const RecurrentResult result =
        recurrent(cell, l.inputOfDims(0, 2),
                  arranged(cell, select(input, 0, pass), select(bias, 0, pass), select(hidden, 0, pass)),
                  {.hidden = state(1),
                   .cell = state(2),
                   .reverse = direction == Backward || pass == 1,
                   .batchFirst = true});
    outputs.push_back(result.output);
    lastHidden.push_back(result.hidden);
    lastCell.push_back(result.cell);
  }
  const auto lastState = [&](const VARPS& states, size_t i) {
    return i < l.inputs().size() ? reshaped(stack(states, 1), {shapeOf(l.input(i))}) : stack(states, 1);
  };
  return {passes == 1 ? outputs[0] : concat(outputs, 2), lastState(lastHidden, 1),
          isLstm ? lastState(lastCell, 2) : VARP()};
}

/// The last input, if parameter 5 says that it is a mask.
VARP maskOf(Layer& l) {
  if (l.flag(7)) fail<FileError>("a key-value cache is not supported");
  if (!l.flag(5)) return {};
  const VARP& mask = l.input(std::max<size_t>(l.inputs().size(), 2) - 1);
  l.import().keepFixed(mask);
  return withDims(mask, 3);
}

std::optional<double> scaleOf(Layer& l) { return l.real(6) == 0 ? std::nullopt : std::optional(l.real(6)); }

VARP multiHeadAttention(Layer& l) {
  const int64_t width = l.positive(0);
  const int64_t heads = l.positive(1, 1);
  const int64_t features = sizeWithin(l.positive(2), {width});
  const Shape shapes[] = {
      {width, features}, {width, l.positive(3, width)}, {width, l.positive(4, width)}, {features, width}};
  constexpr std::string_view kRoles[] = {"q_proj", "k_proj", "v_proj", "out_proj"};
  const bool hasScales = l.choice(18, 4) != 0;
  std::vector<Tensor> contents;
  for (const Shape& shape : shapes) {
    contents.push_back(l.read(shape, Coding::Tagged));
    contents.push_back(l.read({shape[0]}, Coding::Plain));
  }
  // Called in the order of the roles, which is that of their scales.
  const auto projected = [&](size_t role, const VARP& x) {
    const Tensor scales = hasScales ? l.read({role < 3 ? width : 1}, Coding::Plain) : Tensor();
    const VARP weight = l.weight(message(kRoles[role], ".weight"), contents[2 * role], scales);
    return linear(x, weight, l.weight(message(kRoles[role], ".bias"), contents[2 * role + 1]));
  };
  const VARP mask = maskOf(l);
  // The last source that is given also serves the roles after it.
  const size_t sources = std::max<size_t>(l.inputs().size() - (mask ? 1 : 0), 1);
  VARPS parts;
  for (size_t role = 0; role < 3; ++role) {
    const VARP y = projected(role, l.inputOfDims(std::min(role, sources - 1), 2));
    parts.push_back(transpose(reshaped(y, {sizesOf(y, 0, 2), heads, sizeWithin(width, {heads})}), 1, 2));
  }
  const VARP mixed = attention(parts[0], parts[1], parts[2], {.mask = mask, .scale = scaleOf(l)});
  return projected(3, flatten(transpose(mixed, 1, 2), 2));
}

VARP dotProductAttention(Layer& l) {
  l.skip({18});
  return attention(l.inputOfDims(0, 3), l.inputOfDims(1, 3), l.inputOfDims(2, 3),
                   {.mask = maskOf(l), .scale = scaleOf(l)});
}

VARP rotated(Layer& l) {
  const VARP& x = l.inputOfDims(0, 3);
  const VARP half = truncDivide(sizeOf(x, 3), 2);
  const auto table = [&](size_t i) {
    l.import().keepFixed(l.input(i));
    return sliced(withDims(l.input(i), 3), 2, 0, sizeOf(x, 2));
  };
  const auto turned = [&](const SizePart& start, const SizePart& stop) {
    return rotary(x, sliced(table(1), 3, start, stop), sliced(table(2), 3, start, stop), l.flag(0));
  };
  VARP y = turned(0, half);
  const int64_t width = extentOf(x, 3);
  if (l.flag(0) || width == kFree || extentOf(l.input(1), -1) != width) return y;
  // Tables as wide as the features hold the second half's angles too. As a rule they repeat the first's.
  const auto repeats = [&](size_t i) {
    if (l.input(i).kind() == Kind::Formula || l.input(i).kind() == Kind::Input) return false;
    const std::vector<float> values = l.input(i).toVector<float>();
    for (auto row = values.begin(); row != values.end(); row += width) {
      if (!std::equal(row, row + width / 2, row + width / 2)) return false;
    }
    return true;
  };
  if (repeats(1) && repeats(2)) return y;
  return concat({slice(y, 3, 0, width / 2), slice(turned(half, width), 3, width / 2)}, 3);
}

}  // namespace

LayerRows sequenceLayers() {
  constexpr std::string_view kNoCache = "without a key-value cache";
  return {
      {"GRU", [](Layer& l) { return recurrentLayer(l, RecurrentCell::Gru); }},
      {"LSTM", [](Layer& l) { return recurrentLayer(l, RecurrentCell::Lstm); }, "without a projection"},
      {"RNN", [](Layer& l) { return recurrentLayer(l, RecurrentCell::Tanh); }},
      {"MultiHeadAttention", multiHeadAttention, kNoCache},
      {"RotaryEmbed", rotated},
      {"SDPA", dotProductAttention, kNoCache},
  };
}

}  // namespace lz::ncnn_reader
