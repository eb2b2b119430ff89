// Rows for the random ops. A formula draws anew when it is read, so each row gives what holds for any draw.
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

/// The input has one size for all rows, at which each tolerance is over five standard errors.
OpCase holding(const std::string& name, DType dtype, VARPS (*claims)(const VARP& model)) {
  return {name + "_" + label(dtype),
          {withoutGradient(reals({40, 25, 40}, 0.25, 0.25, dtype))},
          [=](const VARPS& x) {
            VARPS results = claims(x[0]);
            for (VARP& claim : results) claim = all(claim);
            results.resize(4, scalar(true));
            return results;
          },
          [](const Arrays&) { return Arrays(4, Array::filled({}, 1)); }};
}

VARP averages(const VARP& x, double expected, double tolerance) {
  return abs(mean(cast(x, DType::Float64)) - expected) < tolerance;
}

}  // namespace

OpCases randomCases() {
  OpCases rows;
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    rows.push_back(holding("randomUniform/moments", dtype, [](const VARP& model) {
      const VARP x = randomUniformLike(model, -1, 3);
      return VARPS{x >= -1, x < 3, averages(x, 1, 0.04), averages(square(x - 1), 4.0 / 3, 0.04)};
    }));
    rows.push_back(holding("randomNormal/moments", dtype, [](const VARP& model) {
      const VARP x = (randomNormalLike(model, 1, 2) - 1) / 2;
      return VARPS{averages(x, 0, 0.03), averages(square(x), 1, 0.04), averages(pow(x, 4), 3, 0.3),
                   averages(x > 2, 0.02275, 0.004)};
    }));
    rows.push_back(holding("bernoulli/share", dtype,
                           [](const VARP& p) { return VARPS{averages(bernoulli(p), 0.25, 0.012)}; }));
    rows.push_back(holding("dropout/share", dtype, [](const VARP& x) {
      const VARP y = dropout(x, 0.75);
      return VARPS{equal(y * (y - 1), 0), averages(y, 0.25, 0.012), equal(dropout(x, 1), 0)};
    }));
  }
  rows.push_back(holding("channelDropout/whole", DType::Float32, [](const VARP& x) {
    const VARP channels = channelDropout(x);
    const VARP samples = sampleDropout(x, 0.5);
    return VARPS{equal(amax(channels, {2}), amin(channels, {2})), averages(channels, 0.25, 0.04),
                 equal(amax(samples, {1, 2}), amin(samples, {1, 2})), amax(samples) > amin(samples)};
  }));
  rows.push_back(holding("randomIntegers/range", DType::Float32, [](const VARP&) {
    const VARP x = randomIntegers({40000}, -3, 4, DType::Int8);
    return VARPS{equal(amin(x), -3), equal(amax(x), 3), averages(equal(x, 3), 1.0 / 7, 0.01)};
  }));
  rows.push_back(holding("randomPermutation/complete", DType::Float32, [](const VARP&) {
    const VARP order = randomPermutation(4000);
    return VARPS{equal(sort(order).values, arange(4000)), averages(order > arange(4000), 0.5, 0.05)};
  }));
  rows.push_back({"dropout/eval",
                  {reals({3, 5})},
                  [](const VARPS& x) { return VARPS{dropout(x[0], 0.5, false), dropout(x[0], 0)}; },
                  [](const Arrays& x) { return Arrays{x[0], x[0]}; }});
  return rows;
}

}  // namespace lz::test
