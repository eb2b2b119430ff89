// Rows for narrow weights: unpacked, by their decomposition, and as products and lookups read them.
#include "express/ops/narrow.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/linalg.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

constexpr int64_t kRows = 19;
constexpr int64_t kColumns = 44;
constexpr int64_t kGroup = 22;

/// The inputs are the left operand, the row numbers, the codes, and perhaps the scales.
double weightAt(const Arrays& x, int64_t row, int64_t column) {
  const double scale = x.size() > 3 ? x[3][{row, column / kGroup}] : 1;
  if (x[2].shape[1] == kColumns) return x[2][{row, column}] * scale;
  const auto pair = static_cast<int>(x[2][{row, column / 2}]);
  return ((column % 2 == 0 ? pair % 16 : pair / 16) - 8) * scale;
}

OpCase reading(const Input& codes, int64_t rows) {
  std::vector<Input> inputs{reals({rows, kColumns}), integers({5}, 0, kRows), withoutGradient(codes)};
  if (isInteger(codes.dtype)) inputs.push_back(withoutGradient(reals({kRows, kColumns / kGroup}, -0.1, 0.1)));
  const auto op = [](const VARPS& x) {
    const NarrowWeight weight{x[2], x.size() > 3 ? x[3] : VARP()};
    const VARP decomposed = rulesOf(Op::UnpackWeight).decompose({x.begin() + 2, x.end()}, {})[0];
    return VARPS{linear(x[0], unpackWeight(weight)), embedding(x[1], unpackWeight(weight)),
                 unpackWeight(weight, true), decomposed};
  };
  const auto reference = [rows](const Arrays& x) {
    const auto product = [&](const Ints& at) {
      double sum = 0;
      for (int64_t k = 0; k < kColumns; ++k) sum += x[0][{at[0], k}] * weightAt(x, at[1], k);
      return sum;
    };
    return Arrays{
        Array::generate({rows, kRows}, product),
        Array::generate(
            {5, kColumns},
            [&](const Ints& at) { return weightAt(x, static_cast<int64_t>(x[1][{at[0]}]), at[1]); }),
        Array::generate({kColumns, kRows}, [&](const Ints& at) { return weightAt(x, at[1], at[0]); }),
        Array::generate({kRows, kColumns}, [&](const Ints& at) { return weightAt(x, at[0], at[1]); })};
  };
  return {.name = "unpackWeight/" + label(codes.dtype) + "_rows" + std::to_string(rows),
          .inputs = inputs,
          .op = op,
          .reference = reference,
          .gradientOrder = 1,
          .takesFloat64 = false};
}

}  // namespace

OpCases narrowCases() {
  OpCases rows;
  for (const Input& codes :
       {reals({kRows, kColumns}, -2, 2, DType::BFloat16), reals({kRows, kColumns}, -2, 2, DType::Float16),
        integers({kRows, kColumns}, -128, 128, DType::Int8),
        integers({kRows, kColumns / 2}, 0, 256, DType::UInt8)}) {
    for (const int64_t count : {2, 9}) rows.push_back(reading(codes, count));
  }
  return rows;
}

}  // namespace lz::test
