// PipelineModule, tracing, and the .lz file.
#include <sys/stat.h>

#include <cstring>
#include <random>
#include <thread>

#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/pipeline_module.hpp"
#include "lazulite/random_state.hpp"
#include "tests/express/expectations.hpp"
#include "tests/express/resealed.hpp"

namespace lz::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Bytes = std::vector<std::byte>;

struct Net : Module {
  LZ_CLONABLE(Net)
  Weight first = addParameter("first.weight", constant(pattern({4, 6}, 1)));
  Weight second = addParameter("second.weight", constant(pattern({2, 4}, 2)));
  Weight tied = addParameter("tied", second);
  Weight unused = addParameter("unused", constant(pattern({3})));
  Weight mean = addBuffer("mean", zeros({4}));
  Weight variance = addBuffer("variance", ones({4}));
  Weight shift = addBuffer("shift", ones({2}), /*persistent=*/false);

  VARPS onForward(const VARPS& inputs) override {
    const VARP rows = reshape(inputs[0], {inputs[0].size(0), -1});
    const VARP normal = batchNorm(linear(rows, first), mean, variance, {}, {}, {.training = getIsTraining()});
    const VARP features = relu(normal).setName("features");
    return {(linear(dropout(features, 0.5, getIsTraining()), second) + shift).setName("logits")};
  }
};

class Lambda : public Module {
 public:
  explicit Lambda(std::function<VARP(const VARPS&)> body) : body_(std::move(body)) {}
  VARPS onForward(const VARPS& inputs) override { return {body_(inputs)}; }

 private:
  std::function<VARP(const VARPS&)> body_;
};

VARP images(int64_t count) { return constant(pattern({count, 2, 3}, 5)); }
SaveOptions declared() { return {.inputs = {input({kFree, 2, 3}, DType::Float32, "images")}}; }

Bytes netBytes() {
  Net net;
  return saveToBytes(net, declared());
}

std::vector<std::string> namesOf(const NamedVariables& variables) {
  std::vector<std::string> names;
  for (const auto& each : variables) names.push_back(each.name);
  return names;
}

TEST(Extract, SharesParametersAndTakesAnyBatch) {
  const VARP x = input({kFree, 2}, DType::Float32, "x");
  const VARP w = parameter(vectorOf({1, 2}), "w");
  const auto module = Module::extract({x}, {sum(x * w, {1}).setName("y")});
  const VARP rows = constant(Floats{1, 1, 2, 3}, {2, 2});
  EXPECT_THAT(valuesOf(module->forward(rows)), ElementsAre(3, 8));
  EXPECT_THAT(valuesOf(grad(sum(module->forward(rows)), {w})[0]), ElementsAre(3, 4));
  w.write(vectorOf({0, 1}));
  EXPECT_THAT(valuesOf(module->forward(slice(rows, 0, 1))), ElementsAre(3));

  const ModuleInfo info = module->info();
  EXPECT_EQ(info.inputs[0].value.shape, (Shape{kFree, 2}));
  EXPECT_EQ(info.outputs[0].name, "y");
  EXPECT_EQ(info.parameterCount, 2);
}

TEST(Extract, CutsAtAnInnerFormulaAndFollowsTheMode) {
  const VARP x = input({kFree});
  const VARP inner = x * parameter(vectorOf({5}));
  const auto module = Module::extract({inner}, {dropout(inner + 1, 0.5)});
  EXPECT_TRUE(module->parameters().empty());
  EXPECT_THAT(valuesOf(module->forward(zeros({64}))), testing::Each(1));
  module->setIsTraining(true);
  EXPECT_THAT(valuesOf(module->forward(zeros({64}))), AllOf(testing::Contains(0), testing::Contains(2)));
  EXPECT_TRUE(Module::extract({x}, {inner}, /*forTraining=*/true)->getIsTraining());
}

TEST(Extract, NamesTheInputThatIsNotListed) {
  const VARP a = input({1});
  const VARP b = input({1}, DType::Float32, "forgotten");
  EXPECT_THAT(errorOf([&] { Module::extract({a}, {a + b}); }), HasSubstr("forgotten"));
}

TEST(PipelineModule, ListsWhatItExpects) {
  const auto model = Module::load(netBytes());
  const auto expects = HasSubstr("\"images\": float32[?, 2, 3]");
  EXPECT_THAT(errorOf<ShapeError>([&] { model->forward(zeros({1, 3, 2})); }), expects);
  EXPECT_THAT(errorOf<TypeError>([&] { model->forward(zeros({1, 2, 3}, DType::Int64)); }), expects);
  EXPECT_THAT(errorOf([&] { model->forward({images(1), images(1)}); }), expects);
  EXPECT_THAT(errorOf([&] { model->forwardByName({{"image", images(1)}}); }), expects);
  EXPECT_THAT(errorOf([&] { model->forwardByName({}); }), HasSubstr("\"images\" is missing"));
  expectSame(model->forwardByName({{"images", images(2)}})[0], model->forward(images(2)));
}

TEST(PipelineModule, ClonesShareOrCopyParameters) {
  const auto model = Module::load(netBytes());
  const ModulePtr copy = model->clone();
  const ModulePtr sharing = model->clone(/*shareParameters=*/true);
  const VARP before = model->forward(images(2));
  model->variable("second.weight").write(Tensor::zeros({DType::Float32, {2, 4}}));
  expectSame(copy->forward(images(2)), before);
  EXPECT_THAT(valuesOf(sharing->forward(images(2))), testing::Each(1));
}

TEST(PipelineModule, IsSavedWithAReplacedParameter) {
  const auto model = Module::load(netBytes());
  model->setParameter("second.weight", constant(pattern({1, 4})));
  expectSame(Module::load(saveToBytes(*model))->forward(images(3)), model->forward(images(3)));
}

TEST(PipelineModule, ServesSeveralThreads) {
  const auto model = Module::load(netBytes());
  std::vector<Floats> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] {
        for (int call = 0; call < 50; ++call) results[i] = valuesOf(model->forward(images(1 + call % 5)));
      });
    }
  }
  EXPECT_THAT(results, testing::Each(valuesOf(model->forward(images(5)))));
}

TEST(Load, CutsAtNamedTensors) {
  const Bytes bytes = netBytes();
  EXPECT_THAT(Module::load(bytes)->tensorNames(), testing::Contains("features"));
  const auto body = Module::load(bytes, {.outputs = {"features"}});
  const auto head = Module::load(bytes, {.inputs = {"features"}});
  EXPECT_THAT(namesOf(body->namedParameters()), ElementsAre("first.weight"));
  EXPECT_THAT(namesOf(head->namedParameters()), ElementsAre("second.weight"));
  expectSame(head->forward(body->forward(images(3))), Module::load(bytes)->forward(images(3)));
  EXPECT_THAT(errorOf([&] { Module::load(bytes, {.outputs = {"feature"}}); }),
              AllOf(HasSubstr("no tensor named \"feature\""), HasSubstr("\"features\"")));
}

TEST(Load, RunsOnTheGivenExecutor) {
  const auto executor = std::make_shared<Executor>();
  Module::load(netBytes(), {.executor = executor})->forward(images(2)).read();
  EXPECT_EQ(executor->statistics().plansBuilt, 1);
}

TEST(Save, KeepsBothModesAndEverySlot) {
  Net net;
  net.freeze("first.*");
  const TemporaryFolder folder;
  save(net, folder / "net.lz", {.inputs = {images(2)}, .metadata = {{"classes", "cat,dog"}}});
  const auto loaded = Module::load(folder / "net.lz");

  EXPECT_FALSE(loaded->getIsTraining());
  EXPECT_THAT(namesOf(loaded->namedParameters()), ElementsAre("first.weight", "second.weight", "unused"));
  EXPECT_TRUE(loaded->variable("tied").isSame(loaded->variable("second.weight")));
  EXPECT_FALSE(loaded->variable("first.weight").requiresGrad());
  EXPECT_TRUE(loaded->variable("second.weight").requiresGrad());
  EXPECT_EQ(loaded->info().metadata.at("classes"), "cat,dog");
  EXPECT_THAT(loaded->outputNames(), ElementsAre("logits"));
  EXPECT_NO_THROW(loaded->loadParameters(net.stateDict()));
  EXPECT_FALSE(loaded->model().training);

  for (const bool training : {false, true}) {
    net.setIsTraining(training);
    loaded->setIsTraining(training);
    for (const int64_t batch : {training ? 2 : 0, training ? 3 : 1, 7}) {
      EXPECT_EQ(loaded->forward(images(batch)).shape(), (Shape{batch, 2}));
      if (training) net.forward(images(batch)).read();
    }
  }
  expectSame(loaded->variable("mean"), net.mean);
  net.setIsTraining(false);
  loaded->setIsTraining(false);
  expectSame(loaded->forward(images(5)), net.forward(images(5)));
}

TEST(Save, LeavesTheModuleAsItWas) {
  Net net;
  const ModulePtr child = Module::createEmpty();
  std::ignore = net.registerModel("child", child);
  child->setIsTraining(false);
  manualSeed(3);
  saveToBytes(net, declared());
  EXPECT_TRUE(net.getIsTraining());
  EXPECT_FALSE(child->getIsTraining());
  EXPECT_THAT(valuesOf(net.mean), testing::Each(0));
  EXPECT_EQ(randomState().counter, 0);
}

TEST(Save, KeepsATrainingGraphThatDiffers) {
  Lambda module([&](const VARPS& x) { return module.getIsTraining() ? x[0] * 2 : exp(x[0]); });
  const auto loaded = Module::load(saveToBytes(*Module::load(saveToBytes(module, {.inputs = {zeros({2})}}))));
  EXPECT_THAT(valuesOf(loaded->forward(zeros({1}))), ElementsAre(1));
  loaded->setIsTraining(true);
  EXPECT_THAT(valuesOf(loaded->forward(ones({1}))), ElementsAre(2));
}

TEST(Save, KeepsEqualParametersApart) {
  const VARP x = input({1});
  const auto module = Module::extract({x}, {x * parameter(vectorOf({2})) + parameter(vectorOf({2}))});
  const auto loaded = Module::load(saveToBytes(*module));
  ASSERT_EQ(loaded->parameters().size(), 2);
  loaded->parameters()[0].write(vectorOf({10}));
  EXPECT_THAT(valuesOf(loaded->forward(ones({1}))), ElementsAre(12));
}

TEST(Save, KeepsGradientsUnderNoGrad) {
  Net net;
  Bytes bytes;
  {
    const NoGrad noGrad;
    bytes = saveToBytes(net, declared());
  }
  const auto loaded = Module::load(bytes);
  net.setIsTraining(false);
  expectSame(grad(sum(loaded->forward(images(2))), {loaded->variable("first.weight")})[0],
             grad(sum(net.forward(images(2))), {net.first})[0]);
}

TEST(Save, GivesTheSameBytesEachTime) { EXPECT_EQ(netBytes(), netBytes()); }

TEST(Save, ReplacesAFileThatIsMappedAndKeepsItsPermissions) {
  const TemporaryFolder folder;
  Net net;
  save(net, folder / "net.lz", declared());
  chmod((folder / "net.lz").c_str(), 0600);
  std::filesystem::create_symlink("net.lz", folder / "link.lz");
  const auto loaded = Module::load(folder / "net.lz");
  const Floats before = valuesOf(loaded->forward(images(2)));

  net.second.write(Tensor::zeros(net.second.type()));
  save(net, folder / "link.lz", declared());
  EXPECT_EQ(valuesOf(loaded->forward(images(2))), before);
  EXPECT_THAT(valuesOf(Module::load(folder / "net.lz")->forward(images(2))), testing::Each(1));
  EXPECT_EQ(std::filesystem::status(folder / "net.lz").permissions(), std::filesystem::perms(0600));
}

TEST(Save, ThatFailsLeavesTheOldFileAndNoOther) {
  const TemporaryFolder folder;
  writeFile(folder / "net.lz", "old");
  Net net;
  EXPECT_THAT(errorOf([&] { save(net, folder / "net.lz"); }), HasSubstr("pass `inputs`"));
  EXPECT_THAT(errorOf<FileError>([&] { save(net, folder / "net.bin", declared()); }), HasSubstr(".lz"));
  EXPECT_THAT(errorOf<FileError>([&] { save(net, folder / "no/net.lz", declared()); }),
              AllOf(HasSubstr("no/net.lz"), HasSubstr("No such file")));
  EXPECT_EQ(readFile(folder / "net.lz"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

struct SizeCase {
  const char* name;
  VARP (*body)(const VARPS&);
};

TEST(Trace, FollowsSizesThatCodeReads) {
  const SizeCase cases[] = {
      {"rows", [](const VARPS& x) { return reshape(x[0], {x[0].size(0), -1}); }},
      {"heads", [](const VARPS& x) { return reshape(x[0], {x[0].size(0), x[0].size(1), 2, 2}); }},
      {"product", [](const VARPS& x) { return reshape(x[0], {x[0].size(0) * x[0].size(1), 4}); }},
      {"zeros", [](const VARPS& x) { return zeros({x[0].size(1) * x[0].size(0), 2 * x[0].size(1) + 1}); }},
      {"sum", [](const VARPS& x) { return ones({x[0].size(0) + x[0].size(1)}); }},
      {"all but last", [](const VARPS& x) { return slice(x[0], 1, 0, x[0].size(1) - 1); }},
      {"half", [](const VARPS& x) { return slice(x[0], 1, x[0].size(1) / 2); }},
      {"positions", [](const VARPS& x) { return x[0] + unsqueeze(arange(x[0].size(1)), {1}); }},
      {"mask", [](const VARPS& x) { return tril(ones({x[0].size(1), x[0].size(1)})); }},
      {"mean", [](const VARPS& x) { return mean(x[0], {0, 1}); }},
  };
  for (const auto& [name, body] : cases) {
    SCOPED_TRACE(name);
    Lambda module(body);
    const auto loaded = Module::load(saveToBytes(module, {.inputs = {input({kFree, kFree, 4})}}));
    for (const Shape& shape : {Shape{1, 1, 4}, Shape{3, 11, 4}, Shape{10, 4, 4}}) {
      expectSame(loaded->forward(constant(pattern(shape))), module.forward(constant(pattern(shape))));
    }
  }
}

TEST(Trace, RefusesToBakeInASize) {
  const SizeCase cases[] = {
      {"divide", [](const VARPS& x) { return x[0] / x[0].size(0); }},
      {"exp", [](const VARPS& x) { return x[0].size(0) > 8 ? exp(x[0]) : x[0]; }},
      {"slice", [](const VARPS& x) { return slice(x[0], 0, 0, std::min<int64_t>(x[0].size(0) - 1, 64)); }},
  };
  for (const auto& [op, body] : cases) {
    Lambda module(body);
    EXPECT_THAT(errorOf([&] { trace(module, {zeros({4, 2})}); }),
                AllOf(HasSubstr("a size would be baked in"), HasSubstr(op)));
    expectSame(trace(module, {input({4, 2})})->forward(ones({4, 2})), module.forward(ones({4, 2})));
  }
}

TEST(Trace, VariesTogetherWhatMustBeEqual) {
  Lambda module([](const VARPS& x) {
    return concat({flatten(x[0] * x[1]), ones({x[1].size(1) + 1}), zeros({x[2].size(0)})});
  });
  const auto traced = trace(module, {input({kFree, kFree}), input({kFree, kFree}), input({kFree})});
  const VARPS inputs{ones({2, 5}), ones({2, 5}), ones({3})};
  expectSame(traced->forward(inputs)[0], module.forward(inputs)[0]);
}

TEST(Trace, StartsFromAWrittenDeclaration) {
  Lambda module([](const VARPS& x) { return sum(reshape(x[0], {x[0].size(0) / 13, 13}), {1}); });
  const VARP declaration = input({kFree});
  EXPECT_THAT(errorOf([&] { trace(module, {declaration}); }), HasSubstr("write an example"));
  declaration.write(pattern({26}));
  EXPECT_THAT(valuesOf(trace(module, {declaration})->forward(ones({39}))), ElementsAre(13, 13, 13));
}

TEST(Trace, SaysWhatToDoWhenTheLeadingAxisIsFixed) {
  Lambda module([](const VARPS& x) { return reshape(x[0], {3, 2}); });
  EXPECT_THAT(errorOf([&] { trace(module, {zeros({6})}); }),
              AllOf(HasSubstr("axis 0 of the input \"input\" cannot be free"), HasSubstr("fixed size")));
}

TEST(Trace, RefusesAndUndoesAWrite) {
  Lambda module([&](const VARPS& x) {
    module.variable("calls").write(vectorOf({1}));
    return x[0];
  });
  std::ignore = module.addBuffer("calls", zeros({1}));
  EXPECT_THAT(errorOf([&] { trace(module, {zeros({2})}); }), HasSubstr("writes \"calls\""));
  EXPECT_THAT(valuesOf(module.variable("calls")), ElementsAre(0));
}

TEST(LzFile, NamesWhyItCannotBeRead) {
  const TemporaryFolder folder;
  const auto cause = [&](const std::string& name) {
    return errorOf<FileError>([&] { Module::load(folder / name); });
  };
  EXPECT_THAT(cause("absent.lz"), AllOf(HasSubstr("absent.lz"), HasSubstr("No such file")));
  writeFile(folder / "empty.lz", "");
  EXPECT_THAT(cause("empty.lz"), HasSubstr("it is empty"));
  writeFile(folder / "text.lz", "version https://git-lfs");
  EXPECT_THAT(cause("text.lz"), HasSubstr("none of the formats"));
  mkfifo((folder / "pipe.lz").c_str(), 0600);
  EXPECT_THAT(cause("pipe.lz"), HasSubstr("not a regular file"));
}

TEST(LzFile, IsRefusedWhereverItIsCutOrChanged) {
  Bytes bytes = netBytes();
  for (size_t i = 1; i < bytes.size(); ++i) {
    ASSERT_THAT(errorOf<FileError>([&] { Module::load(std::span(bytes).first(i)); }), HasSubstr("truncated"))
        << i;
  }
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
    ASSERT_THAT(errorOf<FileError>([&] { Module::load(bytes); }), HasSubstr("damaged")) << bit;
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
  }
  for (const size_t appended : {1, 64}) {
    Bytes longer = bytes;
    longer.resize(bytes.size() + appended);
    EXPECT_THAT(errorOf<FileError>([&] { Module::load(longer); }), HasSubstr("follow its end"));
  }
  LzHeader header;
  std::memcpy(&header, bytes.data(), sizeof header);
  bytes[header.dataStart()] ^= std::byte{1};
  EXPECT_THAT(errorOf([&] { Module::load(bytes); }),
              HasSubstr("\"first.weight\" does not match its checksum"));
}

TEST(LzFile, IsCheckedWholeThoughItsWeightsStayInTheFile) {
  const TemporaryFolder folder;
  const VARP x = input({1});
  const VARP large = parameter(pattern({5000}), "large");
  const VARP small = parameter(pattern({3}), "small");
  save(*Module::extract({x}, {(x * large).setName("y"), (x * small).setName("z")}), folder / "net.lz");
  const std::string whole = readFile(folder / "net.lz");
  std::fstream file(folder / "net.lz", std::ios::in | std::ios::out | std::ios::binary);
  constexpr std::streamoff kStride = 7;
  for (std::streamoff at = 0; at < std::ssize(whole); at += kStride) {
    file.seekp(at).put(static_cast<char>(whole[at] ^ 1 << at % 8)).flush();
    ASSERT_THAT(errorOf<FileError>([&] { Module::load(folder / "net.lz", {.outputs = {"z"}}); }),
                HasSubstr("damaged"))
        << at;
    file.seekp(at).put(whole[at]).flush();
  }
  expectSame(Module::load(folder / "net.lz")->forward(VARPS{ones({1})})[0], large);
}

TEST(LzFile, FromANewerVersionSaysSo) {
  Bytes bytes = netBytes();
  Bytes newer = bytes;
  newer[offsetof(LzHeader, version)] = std::byte{2};
  EXPECT_THAT(errorOf<FileError>([&] { Module::load(resealed(newer)); }), HasSubstr("format version 2"));
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  bytes.at(text.find("matmul")) = std::byte{'c'};
  EXPECT_THAT(errorOf<FileError>([&] { Module::load(resealed(bytes)); }), HasSubstr("the op \"catmul\""));
}

TEST(LzFile, WithAWrongGraphThrowsOrRuns) {
  const Bytes original = netBytes();
  LzHeader header;
  std::memcpy(&header, original.data(), sizeof header);
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the test must repeat
  int refused = 0;
  for (size_t i = 0; i < header.graphBytes; ++i) {
    Bytes bytes = original;
    bytes[sizeof header + i] ^= static_cast<std::byte>(1 << (random() % 8));
    try {
      Module::load(resealed(bytes))->forward(images(2)).read();
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, header.graphBytes / 2);
}

}  // namespace
}  // namespace lz::test
