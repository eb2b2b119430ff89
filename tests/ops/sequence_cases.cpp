// Rows for attention, rotary embeddings and recurrent layers.
#include <algorithm>
#include <cmath>

#include "lazulite/ops/attention.hpp"
#include "lazulite/ops/recurrent.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

// The operands are [batch, heads, positions, size]. `x[3]` is the mask, if there is one.
Array naiveAttention(const Arrays& x, const AttentionOptions& o, bool boolMask) {
  const Shape& query = x[0].shape;
  const int64_t keys = x[1].shape[2];
  const int64_t size = query[3];
  const int64_t valueSize = x[2].shape[3];
  Array y = Array::filled({query[0], query[1], query[2], valueSize});
  int64_t row = -1;
  forEachIndex({query[0], query[1], query[2]}, [&](const Ints& at) {
    ++row;
    const int64_t head = at[0] % x[1].shape[0] * x[1].shape[1] + at[1] / (query[1] / x[1].shape[1]);
    Numbers scores;
    for (int64_t j = 0; j < (o.causal ? std::min(keys, at[2] + 1) : keys); ++j) {
      double score = 0;
      for (int64_t k = 0; k < size; ++k)
        score += x[0].values[row * size + k] * x[1].values[(head * keys + j) * size + k];
      const double mask = x.size() > 3 ? x[3][{at[0], at[1], at[2], j}] : 0;
      scores.push_back(score * o.scale.value_or(1 / std::sqrt(size)) + (boolMask ? std::log(mask) : mask));
    }
    double total = 0;
    for (const double score : scores) total += std::exp(score);
    for (int64_t j = 0; j < std::ssize(scores) && total > 0; ++j) {
      const double weight = std::exp(scores[j]) / total;
      for (int64_t k = 0; k < valueSize; ++k) {
        y.values[row * valueSize + k] += weight * x[2].values[(head * keys + j) * valueSize + k];
      }
    }
  });
  return y;
}

void addAttention(OpCases& cases) {
  const auto add = [&](const std::string& name, const Shape& query, const Shape& key,
                       const AttentionOptions& o = {}, const std::optional<Input>& mask = {}) {
    std::vector<Input> inputs = {reals(query), reals(key), reals(withPosition(key, 3, key[3] + 1))};
    if (mask) inputs.push_back(*mask);
    const bool boolMask = mask && mask->dtype == DType::Bool;
    cases.push_back({"attention/" + name, inputs,
                     [=](const VARPS& x) {
                       AttentionOptions options = o;
                       if (x.size() > 3) options.mask = x[3];
                       return attention(x[0], x[1], x[2], options);
                     },
                     [=](const Arrays& x) { return naiveAttention(x, o, boolMask); }});
  };
  add("plain", {2, 2, 3, 4}, {2, 2, 5, 4});
  add("causal", {1, 2, 5, 4}, {1, 2, 3, 4}, {.causal = true, .scale = 0.3});
  add("grouped", {2, 6, 3, 4}, {2, 2, 9, 4}, {.causal = true});
  add("shared_keys", {2, 2, 3, 4}, {1, 1, 5, 4});
  add("bool_mask", {2, 2, 3, 4}, {2, 2, 5, 4}, {}, bools({2, 1, 1, 5}));
  add("blind_query", {1, 1, 2, 4}, {1, 1, 3, 4}, {}, given({2, 3}, {0, 0, 0, 1, 0, 1}, DType::Bool));
  add("added_mask", {2, 4, 3, 4}, {2, 2, 11, 4}, {.causal = true}, reals({4, 3, 11}));
  add("mask_by_query", {1, 1, 3, 4}, {1, 1, 5, 4}, {}, bools({3, 1}));
  add("dropout_in_eval", {1, 2, 3, 4}, {1, 2, 5, 4}, {.dropout = 0.5, .training = false});
  add("no_keys", {1, 2, 3, 4}, {1, 2, 0, 4});
  add("no_queries", {1, 2, 0, 4}, {1, 2, 3, 4});
  add("many_blocks", {1, 4, 85, 16}, {1, 2, 90, 16}, {.causal = true});
  cases.back().gradientOrder = 1;
}

void addRotary(OpCases& cases) {
  for (const bool interleaved : {false, true}) {
    for (const int64_t features : {6, 9}) {
      cases.push_back({std::string(interleaved ? "rotary/interleaved" : "rotary/halves") + label({features}),
                       {reals({2, 4, features}), reals({4, 3}), reals({4, 3})},
                       [=](const VARPS& x) { return rotary(x[0], x[1], x[2], interleaved); },
                       [=](const Arrays& x) {
                         Array y = x[0];
                         forEachIndex({2, 4, 3}, [&](const Ints& pair) {
                           const Ints a = withPosition(pair, 2, interleaved ? 2 * pair[2] : pair[2]);
                           const Ints b = withPosition(pair, 2, a[2] + (interleaved ? 1 : 3));
                           y[a] = x[0][a] * x[1][pair] - x[0][b] * x[2][pair];
                           y[b] = x[0][b] * x[1][pair] + x[0][a] * x[2][pair];
                         });
                         return y;
                       }});
    }
  }
  cases.push_back({.name = "rotary/angles",
                   .inputs = {integers({5}, 0, 50)},
                   .op = [](const VARPS& x) { return rotaryAngles(x[0], 6, 100); },
                   .reference =
                       [](const Arrays& x) {
                         return Array::generate({5, 3}, [&](const Ints& i) {
                           return x[0].values[i[0]] / std::pow(100, static_cast<double>(i[1]) / 3);
                         });
                       }});
}

Numbers affine(const Array& weight, const double* x, const Array* bias) {
  Numbers y = bias ? bias->values : Numbers(weight.shape[0]);
  const int64_t size = weight.shape[1];
  const double* row = weight.values.data();
  for (double& sum : y) {
    for (int64_t k = 0; k < size; ++k) sum += *row++ * x[k];
  }
  return y;
}

void naiveStep(RecurrentCell cell, const Numbers& x, const Numbers& h, double* hidden, double* memory,
               int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    const auto gate = [&](int64_t k) { return x[k * size + i] + h[k * size + i]; };
    const auto opening = [&](int64_t k) { return 1 / (1 + std::exp(-gate(k))); };
    if (cell == RecurrentCell::Lstm) {
      memory[i] = opening(1) * memory[i] + opening(0) * std::tanh(gate(2));
      hidden[i] = opening(3) * std::tanh(memory[i]);
    } else if (cell == RecurrentCell::Gru) {
      hidden[i] = (1 - opening(1)) * std::tanh(x[2 * size + i] + opening(0) * h[2 * size + i]) +
                  opening(1) * hidden[i];
    } else {
      hidden[i] = cell == RecurrentCell::Tanh ? std::tanh(gate(0)) : std::max(0.0, gate(0));
    }
  }
}

// x, the two weights, and then perhaps the two biases, the two states and the lengths.
Arrays naiveRecurrent(RecurrentCell cell, const Arrays& in, bool reverse) {
  const bool full = in.size() > 3;
  const int64_t steps = in[0].shape[0];
  const int64_t batch = in[0].shape[1];
  const int64_t size = in[2].shape[1];
  Arrays y = {Array::filled({steps, batch, size}), full ? in[5] : Array::filled({batch, size}),
              full ? in[6] : Array::filled({batch, size})};
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t length = full ? static_cast<int64_t>(in[7].values[b]) : steps;
    double* hidden = &y[1].values[b * size];
    for (int64_t step = 0; step < length; ++step) {
      const int64_t row = (reverse ? length - 1 - step : step) * batch + b;
      naiveStep(cell, affine(in[1], &in[0].values[row * in[0].shape[2]], full ? &in[3] : nullptr),
                affine(in[2], hidden, full ? &in[4] : nullptr), hidden, &y[2].values[b * size], size);
      std::copy_n(hidden, size, &y[0].values[row * size]);
    }
  }
  if (cell != RecurrentCell::Lstm) y.pop_back();
  return y;
}

OpCase recurrentRow(RecurrentCell cell, int64_t steps, int64_t batch, int64_t size, bool full, bool reverse) {
  const char* names[] = {"lstm", "gru", "tanh", "relu"};
  const int64_t gates = size * (cell == RecurrentCell::Lstm ? 4 : cell == RecurrentCell::Gru ? 3 : 1);
  const double bound = 1 / std::sqrt(size);
  std::vector<Input> inputs = {reals({steps, batch, 3}), reals({gates, 3}, -1, 1),
                               reals({gates, size}, -bound, bound)};
  if (full) {
    Numbers lengths;
    for (int64_t b = 0; b < batch; ++b) lengths.push_back(static_cast<double>(steps - 2 * b % (steps + 1)));
    inputs.insert(inputs.end(), {reals({gates}), reals({gates}), reals({batch, size}), reals({batch, size}),
                                 given({batch}, lengths, DType::Int32)});
  }
  return {std::string("recurrent/") + names[static_cast<int>(cell)] + label({steps, batch, size}) +
              (reverse ? "_reverse" : ""),
          inputs,
          [=](const VARPS& given) {
            VARPS x = given;
            x.resize(8);
            const bool lstm = cell == RecurrentCell::Lstm;
            const RecurrentResult y =
                recurrent(cell, x[0], {x[1], x[2], x[3], x[4]}, {x[5], lstm ? x[6] : VARP(), x[7], reverse});
            return lstm ? VARPS{y.output, y.hidden, y.cell} : VARPS{y.output, y.hidden};
          },
          [=](const Arrays& x) { return naiveRecurrent(cell, x, reverse); }, size < 16 ? 2 : 1};
}

}  // namespace

OpCases sequenceCases() {
  OpCases cases;
  addAttention(cases);
  addRotary(cases);
  using enum RecurrentCell;
  for (const RecurrentCell cell : {Lstm, Gru, Tanh, Relu}) {
    cases.push_back(recurrentRow(cell, 3, 2, 4, false, false));
    for (const bool reverse : {false, true}) cases.push_back(recurrentRow(cell, 4, 3, 11, true, reverse));
  }
  cases.push_back(recurrentRow(Lstm, 0, 2, 3, true, false));
  cases.push_back(recurrentRow(Gru, 1, 2, 3, true, false));
  // Threads take sequences in the first, and share each step in the second.
  cases.push_back(recurrentRow(Gru, 5, 19, 40, true, true));
  cases.push_back(recurrentRow(Lstm, 3, 2, 170, true, false));
  return cases;
}

}  // namespace lz::test
