// The checks themselves must notice one wrong element of a value, a gradient or a nested gradient.
#include "tests/ops/checks.hpp"

#include <gmock/gmock.h>

#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

using testing::Contains;
using testing::StartsWith;

/// A square whose derivative number `order` is slightly wrong in one element.
std::vector<std::string> faultsOfSpoiledSquare(int order) {
  return faultsOf({"square",
                   {reals({50})},
                   [order](const VARPS& x) {
                     // Zero, but with a slope of 1.
                     const VARP step = x[0] - stopGradient(x[0]);
                     return square(x[0]) + where(equal(arange(50), 17), pow(step, order) * 0.01, 0);
                   },
                   [](const Arrays& x) { return mapped(x[0], [](double v) { return v * v; }); }});
}

TEST(Checks, NoticeOneWrongElement) {
  EXPECT_THAT(faultsOfSpoiledSquare(0), Contains(StartsWith("result 0")));
  EXPECT_THAT(faultsOfSpoiledSquare(1), Contains(StartsWith("gradient by input 0")));
  EXPECT_THAT(faultsOfSpoiledSquare(2), testing::ElementsAre(StartsWith("nested gradient")));
  EXPECT_THAT(faultsOfSpoiledSquare(3), testing::IsEmpty());
}

}  // namespace
}  // namespace lz::test
