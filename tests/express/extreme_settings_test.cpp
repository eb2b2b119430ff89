// Numbers that only a damaged or hostile model file holds.
#include <limits>

#include "express/apply.hpp"
#include "lazulite/control_flow.hpp"
#include "lazulite/lazulite.hpp"
#include "tests/express/expectations.hpp"

namespace lz::test {
namespace {

using testing::HasSubstr;

TEST(ExtremeSettings, PaddingMayMoveTheInputFarOutside) {
  const VARP x = constant(pattern({2, 1 << 16}));
  EXPECT_EQ(amax(abs(pad(x, {-kMaxElements, 0}, {kMaxElements, 0}))).item<float>(), 0);
}

TEST(ExtremeSettings, AnUnknownAxisSqueezesNoElementAway) {
  EXPECT_THAT(errorOf([] { squeeze(zeros({0}), {kUnknown}); }), HasSubstr("does not have size 1"));
}

TEST(ExtremeSettings, AWindowHasABoundedReach) {
  const Ints wide(3, 1 << 20);
  EXPECT_THAT(errorOf([&] { maxPool(zeros({1, 1, 2, 2, 2}), wide, {.padding = {1 << 19}}); }),
              HasSubstr("reaches past the limit"));
}

TEST(ExtremeSettings, AResizeNeedsAScaleThatFitsItsSize) {
  const Attributes settings =
      resize(constant(pattern({4})), {2}, {.mode = Interpolation::Linear}).expr().attributes();
  const auto resized = [](const Attributes& attributes) {
    return apply(Op::Resize, {ones({4})}, attributes);
  };
  EXPECT_THAT(errorOf([&] { resized(settings.with({"scale", 1e-300})); }), HasSubstr("does not lead from"));
  // The corners are aligned over a length of 0.
  EXPECT_THAT(valuesOf(resized(settings.with({"scale", 0.25})
                                   .with({"coordinates", Coordinates::AlignCorners})
                                   .with({"fractional_corners", true}))),
              closeTo({1, 1}));
}

TEST(ExtremeSettings, IntegersTakeInfiniteBounds) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  EXPECT_EQ(hardtanh(arange(3), -kInfinity, kInfinity).toVector<int64_t>(), (Ints{0, 1, 2}));
}

TEST(ExtremeSettings, AProbabilityPastOneStopsAStep) {
  const VARP p = parameter(vectorOf({0.5, 1.5}));
  SGD optimizer({p}, {.lr = 1});
  EXPECT_THAT(errorOf([&] { optimizer.step(binaryCrossEntropy(p, ones({2}))); }),
              HasSubstr("outside [0, 1]"));
  EXPECT_EQ(valuesOf(p), (Floats{0.5, 1.5}));
}

TEST(ExtremeSettings, AnyByteButZeroIsTrue) {
  const std::array<uint8_t, 3> bytes = {7, 0, 255};
  EXPECT_EQ(nonzero(constant(Tensor::copyOf({DType::Bool, {3}}, bytes.data()))).toVector<int64_t>(),
            (Ints{0, 2}));
}

TEST(ExtremeSettings, AnEmptySequenceMayBeVeryLong) {
  const Shape shape = {int64_t{1} << 40, 0, 2};
  const RecurrentWeights weights{.input = ones({2, 2}), .hidden = ones({2, 2})};
  EXPECT_EQ(recurrent(RecurrentCell::Tanh, zeros(shape), weights).output.read().shape(), shape);
}

/// Each loop starts afresh with a state that grows, so each passes twice over the one within.
VARP growingLoops(int depth) {  // NOLINT(misc-no-recursion)
  if (depth == 0) return ones({1});
  return whileLoop([](const VARPS& state) { return sum(state[0]) < 2; },
                   [&](const VARPS& state) { return VARPS{concat({state[0], growingLoops(depth - 1)})}; },
                   {ones({1})})[0];
}

TEST(ExtremeSettings, NestedLoopsTakeNoExponentialTime) {
  EXPECT_EQ(growingLoops(4).shape(), Shape{5});
  EXPECT_THAT(errorOf([] { growingLoops(30); }), HasSubstr("do not settle within the limit"));
}

}  // namespace
}  // namespace lz::test
