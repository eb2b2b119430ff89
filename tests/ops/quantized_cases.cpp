// Rows for rounding to codes and back. tests/python/test_integer_kernels.py has what a plan makes of them.
#include <algorithm>
#include <cmath>

#include "express/ops/quantized.hpp"
#include "tests/ops/op_case.hpp"

namespace lz::test {

OpCases quantizedCases() {
  const OpCase rounding{
      .name = "quantize/by_row",
      .inputs = {reals({3, 70}, -40, 40), given({3, 1}, {0.25, 0.5, 2}), given({3, 1}, {0, 7, -3})},
      .op = [](const VARPS& x) { return quantizeToCodes(x[0], x[1], x[2], -128, 127); },
      .reference =
          [](const Arrays& x) {
            return Array::generate(x[0].shape, [&](const Ints& at) {
              return std::clamp(std::nearbyint(x[0][at] / x[1][at]) + x[2][at], -128.0, 127.0);
            });
          },
      // Its gradient is not that of its steps.
      .gradientOrder = 0};
  const OpCase scaling{.name = "dequantize/by_column",
                       .inputs = {reals({3, 70}), reals({70}, 0.5, 2), reals({})},
                       .op = [](const VARPS& x) { return dequantizeCodes(x[0], x[1], x[2]); },
                       .reference =
                           [](const Arrays& x) {
                             return Array::generate(x[0].shape, [&](const Ints& at) {
                               return (x[0][at] - x[2][at]) * x[1][at];
                             });
                           }};
  return {rounding, scaling};
}

}  // namespace lz::test
