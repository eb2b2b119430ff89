// Rows for the reductions, softmax and the normalisations.
#include <cmath>

#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/reduction.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

struct Reducer {
  std::string name;
  VARP (*op)(const VARP&, const Ints&, bool);
  double (*reference)(const Numbers&);
  double low = -2;
  double high = 2;
};

double productOf(const Numbers& values) {
  double product = 1;
  for (const double value : values) product *= value;
  return product;
}

template <int kSign>
double extremeOf(const Numbers& values) {
  double best = values.at(0);
  for (const double value : values) best = kSign * value > kSign * best || std::isnan(value) ? value : best;
  return best;
}

double normOf(const Numbers& values, double p) {
  double total = 0;
  for (const double value : values) {
    total = std::isinf(p) ? std::max(total, std::abs(value))
                          : total + (value == 0 ? 0 : std::pow(std::abs(value), p));
  }
  return p == 0 || std::isinf(p) ? total : std::pow(total, 1 / p);
}

OpCase rowOf(const Reducer& f, Input input, const Ints& axes, bool keepDims, int gradientOrder = 2) {
  return {f.name + "/" + label(input.dtype) + "_" + label(input.shape) + "_over_" + label(axes),
          {std::move(input)},
          [=](const VARPS& x) { return f.op(x[0], axes, keepDims); },
          [=](const Arrays& x) { return reduced(x[0], axes, keepDims, f.reference); },
          gradientOrder};
}

void addReductions(OpCases& rows) {
  const Reducer summing{"sum", sum, sumOf};
  const Reducer multiplying{"prod", prod, productOf, 0.8, 1.2};
  const Reducer averaging{"mean", mean, meanOf};
  const Reducer largest{"amax", amax, extremeOf<1>};
  const Reducer smallest{"amin", amin, extremeOf<-1>};
  const Reducer spread{"variance",
                       [](const VARP& x, const Ints& axes, bool keep) { return variance(x, axes, keep); },
                       [](const Numbers& v) { return varianceOf(v, 1); }};
  const Reducer deviation{
      "standardDeviation",
      [](const VARP& x, const Ints& axes, bool keep) { return standardDeviation(x, axes, keep, 0); },
      [](const Numbers& v) { return std::sqrt(varianceOf(v, 0)); }};
  const Reducer softMaximum{"logSumExp", logSumExp, logSumExpOf};
  const Reducer every{"all", all, [](const Numbers& v) { return productOf(v) != 0 ? 1.0 : 0.0; }};
  const Reducer some{"any", any, [](const Numbers& v) { return normOf(v, 0) > 0 ? 1.0 : 0.0; }};

  for (const Reducer& f :
       {summing, multiplying, averaging, largest, smallest, spread, deviation, softMaximum}) {
    for (const Ints& axes : {Ints{}, {0}, {1}, {-1}, {0, 2}}) {
      rows.push_back(rowOf(f, reals({3, 5, 19}, f.low, f.high), axes, axes.size() == 1));
    }
    rows.push_back(rowOf(f, reals({0, 3}), {1}, false));
    rows.push_back(rowOf(f, reals({4, 9}, f.low, f.high, DType::BFloat16), {1}, false, 0));
    rows.push_back(
        rowOf(f, given({4, 2}, {1, kNan, kInfinity, 1, -kInfinity, -kInfinity, 3, 3}), {1}, false, 0));
  }
  for (const Reducer& f : {summing, averaging, largest, spread}) {
    rows.push_back(rowOf(f, reals({50021}, 1, 2), {}, false, f.name == "amax" ? 0 : 1));
    rows.push_back(rowOf(f, reals({1301, 37}), {0}, false, 1));
    rows.push_back(rowOf(f, reals({5, 9001}), {1}, false, 1));
    rows.push_back(rowOf(f, reals({4, 19, 23, 21}), {0, 2, 3}, true, 1));
  }
  for (const Reducer& f : {summing, multiplying, averaging, softMaximum, every, some}) {
    rows.push_back(rowOf(f, reals({3, 0}), {1}, false, 0));
    rows.push_back(rowOf(f, reals({}), {}, false));
  }
  for (const DType dtype : allDTypes()) {
    for (const Reducer& f : {summing, multiplying, largest, smallest, every, some}) {
      rows.push_back(rowOf(f, anyOf({19, 3}, dtype), {1}, false, 0));
    }
  }
  rows.push_back(rowOf(summing, integers({999}, 100, 127, DType::Int8), {}, false));
  rows.back().dtype = DType::Int64;
  rows.push_back(rowOf(summing, reals({5000}, 1, 2, DType::BFloat16), {}, false, 0));
  rows.push_back(rowOf(multiplying, given({3, 3}, {0, 2, 3, 0, 0, 3, 1, 2, 3}), {1}, false, 1));
  rows.push_back(rowOf(largest, given({2}, {3, 3}), {}, false, 1));
  rows.push_back(rowOf(spread, reals({3, 100}, 1000, 1001), {1}, false, 0));

  for (const double p : {0.0, 1.0, 2.0, 3.5, kInfinity}) {
    rows.push_back({"vectorNorm/" + std::to_string(p),
                    {reals({4, 7})},
                    [=](const VARPS& x) { return vectorNorm(x[0], p, {1}); },
                    [=](const Arrays& x) {
                      return reduced(x[0], {1}, false, [=](const Numbers& v) { return normOf(v, p); });
                    }});
  }
  rows.push_back({"normalize/rows",
                  {reals({4, 7})},
                  [](const VARPS& x) { return normalize(x[0]); },
                  [](const Arrays& x) {
                    const Array norms =
                        reduced(x[0], {1}, true, [](const Numbers& v) { return normOf(v, 2); });
                    return broadcastMap({x[0], norms}, [](const Numbers& v) { return v[0] / v[1]; });
                  }});
}

void addSoftmax(OpCases& rows, const Input& input, int64_t axis, int gradientOrder = 2) {
  const auto logarithms = [axis](const Arrays& x) {
    return broadcastMap({x[0], reduced(x[0], {axis}, true, logSumExpOf)},
                        [](const Numbers& v) { return v[0] - v[1]; });
  };
  const std::string variant = label(input.shape) + "_along_" + label(Ints{axis});
  rows.push_back({"logSoftmax/" + variant,
                  {input},
                  [=](const VARPS& x) { return logSoftmax(x[0], axis); },
                  logarithms,
                  gradientOrder});
  rows.push_back(
      {"softmax/" + variant,
       {input},
       [=](const VARPS& x) { return softmax(x[0], axis); },
       [=](const Arrays& x) { return mapped(logarithms(x), [](double v) { return std::exp(v); }); },
       gradientOrder});
}

Array standardized(const Array& x, const Array& center, const Array& spread) {
  return broadcastMap({x, center, spread},
                      [](const Numbers& v) { return (v[0] - v[1]) / std::sqrt(v[2] + 1e-5); });
}

Array standardized(const Array& x, const Ints& axes) {
  return standardized(x, reduced(x, axes, true, meanOf),
                      reduced(x, axes, true, [](const Numbers& v) { return varianceOf(v, 0); }));
}

Array affine(const Array& x, const Array& weight, const Array& bias) {
  return broadcastMap({x, weight, bias}, [](const Numbers& v) { return v[0] * v[1] + v[2]; });
}

Array perChannel(const Array& vector, int rank) {
  return {withPosition(Shape(rank - 1, 1), 0, vector.shape[0]), vector.values};
}

void addChannelNorms(OpCases& rows, const Shape& shape, int gradientOrder) {
  const int rank = static_cast<int>(shape.size());
  const Input perChannelInput = reals({shape[1]}, 0.5, 2);
  const std::vector<Input> inputs{reals(shape), perChannelInput, perChannelInput};
  const auto scaled = [rank](const Array& y, const Arrays& x) {
    return affine(y, perChannel(x[1], rank), perChannel(x[2], rank));
  };
  Ints otherAxes{0};
  for (int axis = 2; axis < rank; ++axis) otherAxes.push_back(axis);

  rows.push_back({"batchNorm/training_" + label(shape), inputs,
                  [](const VARPS& x) { return batchNorm(x[0], {}, {}, x[1], x[2], {.training = true}); },
                  [=](const Arrays& x) { return scaled(standardized(x[0], otherAxes), x); }, gradientOrder});
  rows.push_back(
      {"batchNorm/eval_" + label(shape),
       {inputs[0], inputs[1], inputs[2], withoutGradient(perChannelInput), withoutGradient(perChannelInput)},
       [](const VARPS& x) { return batchNorm(x[0], x[3], x[4], x[1], x[2]); },
       [=](const Arrays& x) {
         return scaled(standardized(x[0], perChannel(x[3], rank), perChannel(x[4], rank)), x);
       },
       gradientOrder});
  if (rank == 2) return;
  const auto inGroups = [=](const Arrays& x, int64_t groups) {
    const Array grouped{{shape[0], groups, elementCount(shape) / shape[0] / groups}, x[0].values};
    return scaled({shape, standardized(grouped, {2}).values}, x);
  };
  rows.push_back({"groupNorm/" + label(shape), inputs,
                  [](const VARPS& x) { return groupNorm(x[0], 2, x[1], x[2]); },
                  [=](const Arrays& x) { return inGroups(x, 2); }, gradientOrder});
  rows.push_back({"instanceNorm/" + label(shape), inputs,
                  [](const VARPS& x) { return instanceNorm(x[0], x[1], x[2]); },
                  [=](const Arrays& x) { return inGroups(x, shape[1]); }, gradientOrder});
}

void addLayerNorms(OpCases& rows, const Shape& shape, int axisCount, int gradientOrder) {
  const Input trailing = reals(Shape(shape.end() - axisCount, shape.end()));
  Ints axes;
  for (int back = 1; back <= axisCount; ++back) axes.push_back(-back);
  rows.push_back({"layerNorm/" + label(shape),
                  {reals(shape), trailing, trailing},
                  [=](const VARPS& x) { return layerNorm(x[0], axisCount, x[1], x[2]); },
                  [=](const Arrays& x) { return affine(standardized(x[0], axes), x[1], x[2]); },
                  gradientOrder});
  rows.push_back({"rmsNorm/" + label(shape),
                  {reals(shape), trailing},
                  [=](const VARPS& x) { return rmsNorm(x[0], axisCount, x[1], 1e-5); },
                  [=](const Arrays& x) {
                    const Array power =
                        reduced(mapped(x[0], [](double v) { return v * v; }), axes, true, meanOf);
                    return affine(standardized(x[0], Array::filled({}), power), x[1], Array::filled({}));
                  },
                  gradientOrder});
}

}  // namespace

OpCases reductionCases() {
  OpCases rows;
  addReductions(rows);
  for (const int64_t axis : {0, 1, -1}) addSoftmax(rows, reals({3, 5, 19}), axis);
  addSoftmax(rows, reals({301, 131}, -20, 20), -1, 1);
  addSoftmax(rows, reals({2, 20011}), -1, 1);
  addSoftmax(rows, reals({0, 4}), -1);
  addSoftmax(rows, reals({4, 1}), -1);
  addSoftmax(rows, given({2, 3}, {1000, 1001, 999, -kInfinity, 0, 1}), -1, 0);
  addChannelNorms(rows, {7, 5}, 2);
  addChannelNorms(rows, {3, 4, 5}, 2);
  addChannelNorms(rows, {3, 18, 19, 17}, 1);
  addLayerNorms(rows, {3, 19}, 1, 2);
  addLayerNorms(rows, {2, 3, 4, 5}, 2, 2);
  addLayerNorms(rows, {0, 5}, 1, 2);
  addLayerNorms(rows, {151, 131}, 1, 1);
  return rows;
}

}  // namespace lz::test
