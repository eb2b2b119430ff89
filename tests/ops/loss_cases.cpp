// Rows for the losses.
#include <cmath>

#include "lazulite/ops/losses.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

constexpr std::initializer_list<Reduction> kReductions{Reduction::None, Reduction::Mean, Reduction::Sum};

std::string nameOf(Reduction reduction) {
  return reduction == Reduction::None ? "_none" : reduction == Reduction::Mean ? "_mean" : "_sum";
}

Array reducedBy(const Array& losses, Reduction reduction) {
  return reduction == Reduction::None
             ? losses
             : reduced(losses, {}, false, reduction == Reduction::Sum ? sumOf : meanOf);
}

/// The inputs are the scores, the target and perhaps a weight.
Array classLoss(const Arrays& x, const CrossEntropyOptions& options, bool normalized) {
  const int64_t axis = x[0].rank() == 1 ? 0 : 1;
  const int64_t classes = x[0].shape[axis];
  const bool hasLabels = x[1].rank() < x[0].rank();
  const Array shift = normalized ? Array::filled({}) : reduced(x[0], {axis}, true, logSumExpOf);
  Shape samples = x[0].shape;
  samples.erase(samples.begin() + axis);
  double count = 0;
  const Array losses = Array::generate(samples, [&](const Ints& sample) {
    const int64_t chosen = hasLabels ? static_cast<int64_t>(x[1][sample]) : -1;
    if (chosen == options.ignoreIndex) return 0.0;
    const auto weightOf = [&](int64_t c) { return x.size() > 2 ? x[2].values[c] : 1; };
    count += hasLabels ? weightOf(chosen) : 1;
    Ints index = sample;
    index.insert(index.begin() + axis, 0);
    double loss = 0;
    for (int64_t& c = index[axis]; c < classes; ++c) {
      const double share = !hasLabels ? x[1][index] : c == chosen ? 1 : 0;
      const double smoothed =
          share * (1 - options.labelSmoothing) + options.labelSmoothing / static_cast<double>(classes);
      if (smoothed != 0) loss -= weightOf(c) * smoothed * (x[0][index] - shift[index]);
    }
    return loss;
  });
  return options.reduction == Reduction::Mean ? Array{{}, {sumOf(losses.values) / count}}
                                              : reducedBy(losses, options.reduction);
}

void addClassLoss(OpCases& rows, const std::string& variant, const std::vector<Input>& inputs,
                  const CrossEntropyOptions& options, bool normalized = false) {
  rows.push_back({(normalized ? "nllLoss/" : "crossEntropy/") + variant + nameOf(options.reduction), inputs,
                  [=](const VARPS& x) {
                    CrossEntropyOptions weighted = options;
                    if (x.size() > 2) weighted.weight = x[2];
                    return (normalized ? nllLoss : crossEntropy)(x[0], x[1], weighted);
                  },
                  [=](const Arrays& x) { return classLoss(x, options, normalized); }});
}

void addClassLosses(OpCases& rows) {
  const Input weight = withoutGradient(reals({5}, 0.5, 2));
  for (const Reduction reduction : kReductions) {
    const CrossEntropyOptions smooth{.ignoreIndex = 1, .reduction = reduction, .labelSmoothing = 0.2};
    addClassLoss(rows, "plain", {reals({7, 10}), integers({7}, 0, 10)}, {.reduction = reduction});
    addClassLoss(rows, "smooth", {reals({9, 5}), integers({9}, 0, 5, DType::Int32)}, smooth);
    addClassLoss(rows, "weighted_image", {reals({2, 5, 3, 4}), integers({2, 3, 4}, 0, 5), weight}, smooth);
    addClassLoss(rows, "probabilities", {reals({3, 5, 2}), reals({3, 5, 2}, 0, 1), weight}, smooth);
    addClassLoss(rows, "one_sample", {reals({5}), integers({}, 0, 5)}, {.reduction = reduction});
    addClassLoss(rows, "weighted", {reals({9, 5}), integers({9}, 0, 5), weight},
                 {.ignoreIndex = 2, .reduction = reduction}, true);
  }
  addClassLoss(rows, "large", {reals({67, 1001}, -9, 9), integers({67}, 0, 1001)}, {});
  rows.back().gradientOrder = 1;
  addClassLoss(rows, "bfloat16", {reals({7, 10}, -2, 2, DType::BFloat16), integers({7}, 0, 10)}, {});
  addClassLoss(rows, "empty", {reals({0, 3}), integers({0}, 0, 3)}, {.reduction = Reduction::Sum});
  addClassLoss(
      rows, "extreme",
      {given({3, 3}, {1000, 0, -1000, -kInfinity, 1, 2, 0, 0, 0}), given({3}, {2, 1, -100}, DType::Int64)},
      {.reduction = Reduction::None});
  rows.back().gradientOrder = 0;
}

void addPairLoss(OpCases& rows, const std::string& name, const std::vector<Input>& inputs,
                 VARP (*op)(const VARPS&, Reduction), double (*reference)(const Numbers&)) {
  for (const Reduction reduction : kReductions) {
    rows.push_back({name + nameOf(reduction), inputs, [=](const VARPS& x) { return op(x, reduction); },
                    [=](const Arrays& x) { return reducedBy(broadcastMap(x, reference), reduction); }});
  }
}

double huberOf(double error, double delta) {
  return std::abs(error) < delta ? error * error / 2 : delta * (std::abs(error) - delta / 2);
}

void addPairLosses(OpCases& rows) {
  const Input real = reals({4, 9});
  const Input share = reals({4, 9}, 0.05, 0.95);
  const Input weight = reals({9}, 0.5, 2);
  addPairLoss(
      rows, "mseLoss/pair", {real, real}, [](const VARPS& x, Reduction r) { return mseLoss(x[0], x[1], r); },
      [](const Numbers& v) { return (v[0] - v[1]) * (v[0] - v[1]); });
  addPairLoss(
      rows, "l1Loss/pair", {real, real}, [](const VARPS& x, Reduction r) { return l1Loss(x[0], x[1], r); },
      [](const Numbers& v) { return std::abs(v[0] - v[1]); });
  addPairLoss(
      rows, "huberLoss/pair", {real, real},
      [](const VARPS& x, Reduction r) { return huberLoss(x[0], x[1], r, 1.5); },
      [](const Numbers& v) { return huberOf(v[0] - v[1], 1.5); });
  addPairLoss(
      rows, "smoothL1Loss/pair", {real, real},
      [](const VARPS& x, Reduction r) { return smoothL1Loss(x[0], x[1], r, 0.5); },
      [](const Numbers& v) { return huberOf(v[0] - v[1], 0.5) / 0.5; });
  addPairLoss(
      rows, "binaryCrossEntropy/weighted", {share, share, weight},
      [](const VARPS& x, Reduction r) { return binaryCrossEntropy(x[0], x[1], x[2], r); },
      [](const Numbers& v) { return -v[2] * (v[1] * std::log(v[0]) + (1 - v[1]) * std::log(1 - v[0])); });
  addPairLoss(
      rows, "binaryCrossEntropyWithLogits/weighted", {reals({4, 9}, -60, 60), share, weight, weight},
      [](const VARPS& x, Reduction r) { return binaryCrossEntropyWithLogits(x[0], x[1], x[2], r, x[3]); },
      [](const Numbers& v) {
        return v[2] * (v[3] * v[1] * logSumExpOf({0, -v[0]}) + (1 - v[1]) * logSumExpOf({0, v[0]}));
      });
  addPairLoss(
      rows, "klDivergence/shares", {real, share},
      [](const VARPS& x, Reduction r) { return klDivergence(x[0], x[1], {r}); },
      [](const Numbers& v) { return v[1] * (std::log(v[1]) - v[0]); });
  rows.push_back(
      {"klDivergence/per_sample",
       {real, real},
       [](const VARPS& x) { return klDivergence(x[0], x[1], {.perSample = true, .logTarget = true}); },
       [](const Arrays& x) {
         return reducedBy(
             broadcastMap(x, [](const Numbers& v) { return std::exp(v[1]) * (v[1] - v[0]) / 4; }),
             Reduction::Sum);
       }});
  rows.push_back({"binaryCrossEntropy/certain",
                  {given({4}, {0, 0, 1, 1}), given({4}, {0, 1, 0, 1})},
                  [](const VARPS& x) { return binaryCrossEntropy(x[0], x[1], {}, Reduction::None); },
                  [](const Arrays&) { return Array{{4}, {0, 100, 100, 0}}; },
                  0});
}

Array cosines(const Arrays& x) {
  const auto dot = [](const Array& a, const Array& b) {
    return reduced(broadcastMap({a, b}, [](const Numbers& v) { return v[0] * v[1]; }), {-1}, false, sumOf);
  };
  return broadcastMap({dot(x[0], x[1]), dot(x[0], x[0]), dot(x[1], x[1])},
                      [](const Numbers& v) { return v[0] / std::sqrt(v[1] * v[2]); });
}

/// Adds up every path that collapses to the target.
double ctcOf(const Array& input, int64_t sample, int64_t steps, const Numbers& target, int64_t blank) {
  Numbers scores;
  forEachIndex(Shape(steps, input.shape[2]), [&](const Ints& path) {
    Numbers collapsed;
    double score = 0;
    for (int64_t step = 0; step < steps; ++step) {
      score += input[{step, sample, path[step]}];
      if (path[step] != blank && (step == 0 || path[step] != path[step - 1]))
        collapsed.push_back(static_cast<double>(path[step]));
    }
    if (collapsed == target) scores.push_back(score);
  });
  return -logSumExpOf(scores);
}

void addCtc(OpCases& rows, const std::string& variant, const Input& targets, const CtcOptions& options) {
  const std::vector<Numbers> labels{{0, 0, 2}, {2}, {}, {0, 0}};
  const Numbers steps{5, 4, 3, 2};
  rows.push_back({"ctcLoss/" + variant + nameOf(options.reduction),
                  {reals({5, 4, 3}, -3, 0), targets, given({4}, steps, DType::Int64),
                   given({4}, {3, 1, 0, 2}, DType::Int32)},
                  [=](const VARPS& x) { return ctcLoss(x[0], x[1], x[2], x[3], options); },
                  [=](const Arrays& x) {
                    const Array losses = Array::generate({4}, [&](const Ints& i) {
                      const double loss =
                          ctcOf(x[0], i[0], static_cast<int64_t>(steps[i[0]]), labels[i[0]], options.blank);
                      if (options.zeroInfinity && std::isinf(loss)) return 0.0;
                      return options.reduction == Reduction::Mean ? loss / std::max(x[3][i], 1.0) : loss;
                    });
                    return reducedBy(losses, options.reduction);
                  },
                  options.zeroInfinity ? 1 : 0});
}

}  // namespace

OpCases lossCases() {
  OpCases rows;
  addClassLosses(rows);
  addPairLosses(rows);
  rows.push_back({"cosineSimilarity/broadcast",
                  {reals({4, 7}), reals({1, 7})},
                  [](const VARPS& x) { return cosineSimilarity(x[0], x[1]); },
                  cosines});
  rows.push_back({"cosineEmbeddingLoss/margin",
                  {reals({4, 3}), reals({4, 3}), given({4}, {1, -1, -1, -1}, DType::Int64)},
                  [](const VARPS& x) { return cosineEmbeddingLoss(x[0], x[1], x[2], -0.2, Reduction::None); },
                  [](const Arrays& x) {
                    return broadcastMap({cosines(x), x[2]}, [](const Numbers& v) {
                      return v[1] > 0 ? 1 - v[0] : std::max(v[0] + 0.2, 0.0);
                    });
                  }});
  const Input padded = given({4, 3}, {0, 0, 2, 2, 9, 9, 9, 9, 9, 0, 0, 9}, DType::Int64);
  for (const Reduction reduction : kReductions) addCtc(rows, "padded", padded, {1, reduction, true});
  addCtc(rows, "in_a_row", given({6}, {0, 0, 2, 2, 0, 0}, DType::Int64), {1, Reduction::None, false});
  return rows;
}

}  // namespace lz::test
