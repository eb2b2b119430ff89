// Module: registering, finding, loading, freezing and cloning.
#include "lazulite/module.hpp"

#include <gmock/gmock.h>

#include "lazulite/error.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct Scale : Module {
  explicit Scale(float factor) : Module("Scale"), weight(addParameter("weight", full({1}, factor))) {}
  LZ_CLONABLE(Scale)
  VARPS onForward(const VARPS& inputs) override { return {inputs[0] * weight}; }
  void onClearCache() override { ++clears; }

  Weight weight;
  Weight calls = addBuffer("calls", zeros({1}, DType::Int64));
  Weight scratch = addBuffer("scratch", zeros({1}), false);
  int clears = 0;
};

/// Computes (x * 2 * 3 * 3) + 1, with one child used twice.
struct Chain : Module {
  Chain() {
    const auto shared = std::make_shared<Scale>(3);
    rest.emplace_back(registerModel("second", shared));
    rest.emplace_back(registerModel("third", shared));
  }
  LZ_CLONABLE(Chain)
  VARPS onForward(const VARPS& inputs) override { return {rest[1](rest[0](first(inputs[0]))) + offset}; }

  Child<Scale> first = registerModel("first", Scale(2));
  Weight offset = addParameter("offset", ones({1}));
  std::vector<Child<>> rest;
};

float atOne(Module& module) { return module.forward(ones({1})).item<float>(); }
Tensor one(float value) { return Tensor::from<float>({value}, {1}); }

template <typename T>
std::vector<std::string> namesOf(const std::vector<Named<T>>& named) {
  std::vector<std::string> names;
  for (const auto& entry : named) names.push_back(entry.name);
  return names;
}

TEST(Module, ListsMembersInOrderAndSharedOnesOnce) {
  const Chain chain;
  EXPECT_THAT(namesOf(chain.namedParameters()), ElementsAre("offset", "first.weight", "second.weight"));
  EXPECT_THAT(namesOf(chain.namedParameters(false)), ElementsAre("offset"));
  EXPECT_THAT(namesOf(chain.namedModules()), ElementsAre("first", "second"));
  EXPECT_THAT(namesOf(chain.children()), ElementsAre("first", "second", "third"));
  EXPECT_THAT(namesOf(chain.namedState()),
              ElementsAre("offset", "first.weight", "first.calls", "second.weight", "second.calls",
                          "third.weight", "third.calls"));
  EXPECT_EQ(chain.first->weight.name(), "first.weight");
  EXPECT_EQ(chain.info().parameterCount, 3);
}

TEST(Module, ModeAndClearCacheReachEveryChildOnce) {
  Chain chain;
  chain.setIsTraining(false);
  chain.clearCache();
  EXPECT_FALSE(chain.rest[1]->getIsTraining());
  EXPECT_EQ(chain.first->clears, 1);
  EXPECT_EQ(dynamic_cast<Scale&>(*chain.rest[1]).clears, 1);
}

TEST(Module, MembersFollowReplacements) {
  Chain chain;
  EXPECT_EQ(atOne(chain), 19);
  chain.replaceChild("third", std::make_shared<Scale>(5));
  EXPECT_EQ(atOne(chain), 31);
  chain.setParameter("offset", chain.variable("third.weight"));
  EXPECT_EQ(atOne(chain), 35);
  EXPECT_EQ(chain.parameters().size(), 3);
}

TEST(Module, RefusesBadRegistrations) {
  const auto chain = std::make_shared<Chain>();
  EXPECT_THROW(chain->replaceChild("first", std::make_shared<Chain>()), TypeError);
  EXPECT_THAT([&] { chain->replaceChild("third", chain); },
              ThrowsMessage<Error>(HasSubstr("its own parent")));
  EXPECT_THAT([&] { (void)chain->addParameter("first.weight", ones({1})); },
              ThrowsMessage<Error>(HasSubstr("already")));
  EXPECT_THAT([&] { chain->variable("first.wieght"); }, ThrowsMessage<Error>(HasSubstr("first.wieght")));
  EXPECT_EQ(atOne(*chain), 19);
}

TEST(Module, ACopyingCloneIsIndependentAndKeepsTies) {
  Chain chain;
  chain.setParameter("offset", chain.first->weight);
  chain.freeze("second.*");
  const auto clone = std::dynamic_pointer_cast<Chain>(chain.clone());
  EXPECT_EQ(clone->rest[0].shared(), clone->rest[1].shared());
  EXPECT_NE(clone->rest[0].shared(), chain.rest[0].shared());
  EXPECT_FALSE(clone->variable("third.weight").requiresGrad());
  clone->variable("first.weight").write(one(10));
  EXPECT_EQ(atOne(*clone), 100);
  EXPECT_EQ(atOne(chain), 20);
}

TEST(Module, ASharingCloneHasTheSameParametersAndItsOwnMode) {
  Chain chain;
  const ModulePtr clone = chain.clone(true);
  clone->setIsTraining(false);
  chain.first->weight.write(one(10));
  EXPECT_EQ(atOne(*clone), 91);
  EXPECT_TRUE(chain.first->getIsTraining());
}

TEST(Module, RefusesACloneThatWouldBeWrong) {
  struct Sliced : Scale {
    Sliced() : Scale(1) {}
  };
  struct KeepsPointer : Scale {
    KeepsPointer() : Scale(1) { (void)registerModel("inner", inner); }
    LZ_CLONABLE(KeepsPointer)
    ModulePtr inner = std::make_shared<Scale>(2);
  };
  struct KeepsVariable : Scale {
    KeepsVariable() : Scale(1) { (void)addParameter("own", own); }
    LZ_CLONABLE(KeepsVariable)
    VARP own = parameter(one(1));
  };
  EXPECT_THAT([] { Sliced().clone(); }, ThrowsMessage<Error>(HasSubstr("LZ_CLONABLE")));
  EXPECT_THAT([] { KeepsPointer().clone(); }, ThrowsMessage<Error>(HasSubstr("\"inner\" in a plain member")));
  EXPECT_THAT([] { KeepsVariable().clone(); }, ThrowsMessage<Error>(HasSubstr("\"own\" in a plain member")));
}

TEST(Module, LoadingIsAllOrNothing) {
  const ModulePtr holder = Module::createEmpty(
      {parameter(one(1), "first"), parameter(Tensor::zeros({DType::Float32, {2, 3}}), "last")});
  for (const Shape& wrong : {Shape{2, 4}, Shape{3, 2}}) {
    EXPECT_THAT([&] { holder->loadParameters(VARPS{full({1}, 7.0), ones(wrong)}); },
                ThrowsMessage<ShapeError>(HasSubstr("\"last\"")));
    EXPECT_THROW(holder->loadParameters({{"first", one(7)}, {"last", ones(wrong).read()}}), ShapeError);
  }
  EXPECT_THAT([&] { holder->loadParameters(TensorMap{{"first", one(7)}, {"other", one(7)}}); },
              ThrowsMessage<Error>(HasSubstr("missing: \"last\"; unexpected: \"other\"")));
  EXPECT_EQ(holder->variable("first").item<float>(), 1);

  const LoadReport report = holder->loadParameters(TensorMap{{"first", one(7).to(DType::Float16)}}, false);
  EXPECT_THAT(report.missing, ElementsAre("last"));
  EXPECT_EQ(holder->variable("first").item<float>(), 7);
}

TEST(Module, ATiedParameterLoadsFromEitherNameButNotFromTwoValues) {
  Chain chain;
  TensorMap state = chain.stateDict();
  state["third.weight"] = one(1);
  EXPECT_THAT([&] { chain.loadParameters(state); }, ThrowsMessage<Error>(HasSubstr("are tied")));
  state.erase("second.weight");
  chain.loadParameters(state);
  EXPECT_EQ(atOne(chain), 3);
}

TEST(Module, FreezesByPattern) {
  Chain chain;
  chain.freeze();
  chain.unfreeze("f?rst.*");
  EXPECT_EQ(chain.info().trainableCount, 1);
  EXPECT_THAT([&] { chain.freeze("first"); }, ThrowsMessage<Error>(HasSubstr("matches \"first\"")));
}

TEST(Module, ConvertsFloatingVariablesAndKeepsTies) {
  Chain chain;
  chain.setParameter("offset", chain.first->weight);
  chain.convertTo(DType::Float64);
  EXPECT_EQ(chain.forward(ones({1})).dtype(), DType::Float64);
  EXPECT_TRUE(chain.offset.isSame(chain.first->weight));
  EXPECT_EQ(chain.first->calls.dtype(), DType::Int64);
}

TEST(Module, RunsOnItsExecutor) {
  Chain chain;
  chain.setExecutor(std::make_shared<Executor>());
  EXPECT_EQ(atOne(chain), 19);
  EXPECT_GT(chain.executor()->statistics().plansBuilt, 0);
}

}  // namespace
}  // namespace lz
