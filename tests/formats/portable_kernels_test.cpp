// Compiles every portable kernel with the project, and holds them and the runtime's kernels to each other.
#include <gtest/gtest.h>

#include "formats/cpp/kernels/average_pool.hpp"
#include "formats/cpp/kernels/copy.hpp"
#include "formats/cpp/kernels/depthwise.hpp"
#include "formats/cpp/kernels/driver.hpp"
#include "formats/cpp/kernels/exponentials.hpp"
#include "formats/cpp/kernels/lines.hpp"
#include "formats/cpp/kernels/load_params.hpp"
#include "formats/cpp/kernels/lookup.hpp"
#include "formats/cpp/kernels/max_pool.hpp"
#include "formats/cpp/kernels/random.hpp"
#include "formats/cpp/kernels/reduce.hpp"
#include "formats/cpp/kernels/resize.hpp"
#include "formats/cpp/kernels/save_params.hpp"
#include "formats/cpp/kernels/scalar_functions.hpp"
#include "formats/cpp/kernels/weight_gradient.hpp"
#include "formats/cpp/kernels/winograd.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/random_state.hpp"

namespace lz::portable {
namespace {

TEST(PortableKernels, ExponentialsAreCloseToTheCLibrarys) {
  for (int i = -8700; i <= 8800; i += 7) {
    const float x = static_cast<float>(i) / 100;
    const float small = x / 20;
    ASSERT_NEAR(kExp(splat(x))[0] / std::exp(double{x}), 1, 1e-6) << x;
    ASSERT_NEAR(kErf(splat(small))[0] / std::erf(double{small}), 1, 1e-6) << small;
    ASSERT_NEAR(kTanh(splat(small))[0] / std::tanh(double{small}), 1, 1e-6) << small;
  }
  EXPECT_EQ(kSigmoid(splat(-90))[0], 0);
  EXPECT_EQ(kSigmoid(splat(90))[0], 1);
}

TEST(PortableKernels, AreTheReferenceForTheRandomStream) {
  constexpr Size kCount = 40'000;
  const auto key = static_cast<int64_t>(drawRandomKeys(0));
  std::vector<float> expected(kCount);
  drawUniform(0, kCount, 0, &key, expected.data());
  EXPECT_EQ(randomUniform({kCount}).read().toVector<float>(), expected);
}

TEST(PortableKernels, AreTheReferenceForConvolutionsOfOddSizes) {
  const auto elements = [](const VARP& x, const Ints& order) {
    return permute(x, order).read().toVector<float>();
  };
  for (const auto& [inputs, outputs, side, kernel, stride] :
       std::vector<std::array<Size, 5>>{{3, 17, 13, 7, 2}, {47, 33, 15, 3, 1}, {400, 5, 3, 1, 1}}) {
    const VARP x = constant(randomNormal({2, inputs, side, side}).read());
    const VARP weight = constant(randomNormal({outputs, inputs, kernel, kernel}).read());
    const VARP y = lz::conv(x, weight, {}, {.stride = Ints(1, stride), .padding = Ints(1, kernel / 2)});
    const Axis axis{side, y.size(2), kernel, stride, 1, kernel / 2, kernel / 2};
    const Convolution conv{{2, {{1, 1, 1, 1, 1, 0, 0}, axis, axis}, false},
                           1,
                           inputs,
                           outputs,
                           false,
                           kPanelDepth * kPanelColumns};
    std::vector<float> scratch(conv.spare + 25 * conv.depth());
    std::vector<float> expected(y.count());
    convolve(conv, elements(x, {0, 2, 3, 1}).data(), elements(weight, {2, 3, 1, 0}).data(),
             {nullptr, nullptr, expected.data(), -kInfinity, kInfinity},
             {scratch.data(), std::ssize(scratch)});
    const std::vector<float> found = elements(y, {0, 2, 3, 1});
    for (size_t i = 0; i < found.size(); ++i)
      ASSERT_NEAR(found[i], expected[i], 2e-3) << inputs << " channels";
  }
}

}  // namespace
}  // namespace lz::portable
