// Control flow, user ops, and the tools for seeing inside.
#include <gmock/gmock.h>
#include <cmath>

#include "lazulite/control_flow.hpp"
#include "lazulite/custom_op.hpp"
#include "lazulite/inspect.hpp"
#include "lazulite/lazulite.hpp"

namespace lz {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor floats(const std::vector<float>& values) { return Tensor::from(values, {std::ssize(values)}); }

TEST(ControlFlow, ABranchFollowsItsInputInValueAndGradient) {
  const VARP x = input({kFree});
  const VARP w = parameter<float>({3}, {1});
  const VARP scaled = w * 2;
  const VARP y = cond(sum(x) > 0, [&] { return VARPS{x * scaled}; }, [&] { return VARPS{x - w}; })[0];
  const VARP dw = grad(sum(y), {w})[0];
  x.write(floats({1, 2}));
  EXPECT_THAT(y.toVector<float>(), ElementsAre(6, 12));
  EXPECT_EQ(dw.item<float>(), 6);
  x.write(floats({-1, -2, -3}));
  EXPECT_THAT(y.toVector<float>(), ElementsAre(-4, -5, -6));
  EXPECT_EQ(dw.item<float>(), -3);
}

TEST(ControlFlow, TheOtherBranchDoesNotRun) {
  const VARP table = constant(floats({1, 2}));
  const VARP index = constant<int64_t>({7}, {1});
  const VARPS y =
      cond(all(index < 2), [&] { return VARPS{gather(table, 0, index)}; }, [] { return VARPS{zeros({1})}; });
  EXPECT_EQ(y[0].item<float>(), 0);
}

VARPS powersBelow(const VARP& limit, const VARP& base) {
  return whileLoop([&](const VARPS& state) { return state[0] < limit; },
                   [&](const VARPS& state) { return VARPS{state[0] * base, state[0]}; }, {scalar(1.0)});
}

TEST(ControlFlow, ALoopStacksResultsAndDifferentiatesTwice) {
  const VARP base = parameter<float>({2}, {});
  const VARPS results = powersBelow(scalar(10.0), base);
  EXPECT_EQ(results[0].item<float>(), 16);
  EXPECT_THAT(results[1].toVector<float>(), ElementsAre(1, 2, 4, 8));
  const VARP slope = grad(results[0], {base})[0];
  EXPECT_EQ(slope.item<float>(), 32);
  EXPECT_EQ(grad(slope, {base})[0].item<float>(), 48);
  EXPECT_EQ(powersBelow(scalar(0.0), base)[1].shape(), Shape{0});
}

TEST(ControlFlow, ALoopIsPartOfAnExtractedModuleAndTrains) {
  const VARP limit = input({});
  const VARP base = parameter<float>({2}, {});
  const auto model = Module::extract({limit}, {powersBelow(limit, base)[0]}, true);
  EXPECT_EQ(model->forward(scalar(100.0)).item<float>(), 128);
  SGD optimizer(model->parameters(), {.lr = 0.125});
  optimizer.step(model->forward(scalar(3.0)));
  EXPECT_EQ(base.item<float>(), 1.5);
}

TEST(ControlFlow, AStateMayGrow) {
  const VARPS grown = whileLoop(
      [](const VARPS& state) { return sum(state[0]) < 5; },
      [](const VARPS& state) { return VARPS{concat({state[0], onesLike(state[0])})}; }, {ones({1})});
  EXPECT_EQ(grown[0].shape(), Shape{8});
}

TEST(ControlFlow, AScanRunsEitherWayAndHoldsABranch) {
  const VARP items = parameter(floats({1, -2, 3}));
  const auto addPositive = [](const VARPS& state, const VARPS& item) {
    const VARP total = cond(item[0] > 0, [&] { return VARPS{state[0] + item[0]}; }, [&] { return state; })[0];
    return VARPS{total, total};
  };
  const VARP forward = scan(addPositive, {scalar(0.0)}, {items})[1];
  EXPECT_THAT(forward.toVector<float>(), ElementsAre(1, 1, 4));
  EXPECT_THAT(grad(sum(forward), {items})[0].toVector<float>(), ElementsAre(3, 0, 1));
  EXPECT_THAT(scan(addPositive, {scalar(0.0)}, {items}, true)[1].toVector<float>(), ElementsAre(4, 3, 3));
}

TEST(ControlFlow, BranchesMustAgree) {
  EXPECT_THAT(
      [] { cond(scalar(true), [] { return VARPS{zeros({2})}; }, [] { return VARPS{zeros({2, 2})}; }); },
      ThrowsMessage<Error>(HasSubstr("cond: the branches' results must agree")));
}

TEST(CustomOps, ACompositionUsesItsOwnGradient) {
  const CustomOp straightThrough = CustomOp::composition(
      "straightThrough", [](const VARPS& in) { return VARPS{round(in[0])}; },
      [](const VARPS&, const VARPS&, const VARPS& dys) { return dys; });
  const VARP w = parameter(floats({0.75, 2.25}));
  SGD optimizer({w}, {.lr = 0.25});
  const VARP loss = sum(square(straightThrough({w})[0]));
  optimizer.step(loss);
  EXPECT_EQ(loss.item<float>(), 5);
  EXPECT_THAT(w.toVector<float>(), ElementsAre(0.25, 1.25));
}

CustomOp reversal(const CustomOp::Gradient& gradient) {
  return CustomOp::kernel(
      "reversal", [](const std::vector<Type>& types) { return types; },
      [](const std::vector<Tensor>& in) {
        const std::vector<float> values = in[0].toVector<float>();
        return std::vector{floats({values.rbegin(), values.rend()})};
      },
      gradient);
}

TEST(CustomOps, AKernelRunsInsideAPlan) {
  const VARP w = parameter(floats({1, 2, 3}));
  const CustomOp op =
      reversal([](const VARPS&, const VARPS&, const VARPS& dys) { return VARPS{flip(dys[0])}; });
  const VARP y = op({w * 2})[0] * constant(floats({1, 10, 100}));
  EXPECT_THAT(y.toVector<float>(), ElementsAre(6, 40, 200));
  EXPECT_THAT(grad(sum(y), {w})[0].toVector<float>(), ElementsAre(200, 20, 2));
  EXPECT_THAT([&] { grad(sum(reversal({})({w})[0]), {w}); },
              ThrowsMessage<Error>(HasSubstr("without a gradient")));
  EXPECT_THAT([&] { op({ones({2, 2})})[0].read(); },
              ThrowsMessage<ShapeError>(HasSubstr("its shape rule gave")));
}

TEST(CustomOps, AKernelThatFailsInTheBackwardPassChangesNoParameter) {
  const CustomOp failing = CustomOp::kernel(
      "failing", [](const std::vector<Type>& types) { return types; },
      [](const std::vector<Tensor>&) -> std::vector<Tensor> { throw Error("out of order"); });
  const CustomOp op = reversal([&](const VARPS&, const VARPS&, const VARPS& dys) { return failing(dys); });
  const VARP first = parameter(floats({1, 2}));
  const VARP last = parameter(floats({3, 4}));
  SGD optimizer({first, last}, {.lr = 1});
  EXPECT_THAT([&] { optimizer.step(sum(square(op({first})[0] + last))); },
              ThrowsMessage<Error>(HasSubstr("out of order")));
  EXPECT_THAT(last.toVector<float>(), ElementsAre(3, 4));
}

TEST(Inspect, TheNanCheckNamesTheFirstOp) {
  const VARP x = constant(floats({1, -1}));
  {
    const NanCheck check;
    EXPECT_THAT([&] { sum(exp(log(x * 2))).read(); }, ThrowsMessage<Error>(testing::StartsWith("log [2]")));
    EXPECT_THAT([&] { softmax(x * INFINITY).read(); },
                ThrowsMessage<Error>(HasSubstr("subtract in softmax")));
  }
  EXPECT_TRUE(std::isnan(sum(exp(log(x * 2))).item<float>()));
}

TEST(Inspect, ADrawingKeepsNamesAsText) {
  const VARP y = tanh(parameter(floats({1}), "a\"]; evil [\\\n"));
  EXPECT_THAT(toDot({y}),
              testing::AllOf(HasSubstr(R"(parameter\na\"]; evil [\\ : float32[1]")"), HasSubstr("n0 -> n2")));
}

/// The check says yes only once, so an exception that is swallowed on the way makes the test hang.
void expectInterruption(const std::function<void()>& endless) {
  int asked = 0;
  setInterruptCheck([&] { return ++asked == 3; });
  EXPECT_THROW(endless(), Interrupted);
  setInterruptCheck({});
}

TEST(Inspect, AnEndlessLoopCanBeInterrupted) {
  expectInterruption([] { powersBelow(scalar(2.0), scalar(1.0)); });
  EXPECT_EQ(powersBelow(scalar(2.0), scalar(3.0))[0].item<float>(), 3);
}

TEST(Inspect, SoCanOneThatRunsNoKernel) {
  expectInterruption([] {
    whileLoop([](const VARPS& state) { return state[0]; }, [](const VARPS& state) { return state; },
              {scalar(true)});
  });
}

TEST(Inspect, SoCanOneInALoadedModelThatIsTrained) {
  const VARP limit = input({});
  const auto original = Module::extract({limit}, {powersBelow(limit, parameter<float>({1}, {}))[0]});
  const auto model = Module::load(saveToBytes(*original));
  SGD optimizer(model->parameters(), {.lr = 0.125});
  expectInterruption([&] { optimizer.step(model->forward(scalar(3.0))); });
  EXPECT_EQ(model->parameters()[0].item<float>(), 1);
  model->parameters()[0].write(Tensor::scalar(2, DType::Float32));
  optimizer.step(model->forward(scalar(3.0)));
  EXPECT_EQ(model->parameters()[0].item<float>(), 1.5);
}

TEST(Inspect, SoCanOneThatIsBeingTraced) {
  struct Endless : Module {
    VARPS onForward(const VARPS& inputs) override {
      return {inputs[0] + powersBelow(scalar(2.0), scalar(1.0))[0].item<float>()};
    }
  } module;
  expectInterruption([&] { trace(module, {input({kFree})}); });
}

}  // namespace
}  // namespace lz
