// Safetensors both ways. tests/python/test_files.py compares with the format's own library.
#include "lazulite/safetensors.hpp"

#include "lazulite/save.hpp"
#include "tests/express/expectations.hpp"

namespace lz::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class Safetensors : public testing::Test {
 protected:
  void writeRaw(const std::string& header, const std::string& data) const {
    const uint64_t length = header.size();
    writeFile(path, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data);
  }
  std::string loadError() const {
    return errorOf<FileError>([&] { loadSafetensors(path); });
  }

  TemporaryFolder folder;
  std::filesystem::path path = folder / "weights.safetensors";
};

TEST_F(Safetensors, KeepsEveryDTypeAndShape) {
  TensorMap tensors{{"scalar", Tensor::scalar(2.5, DType::Float32)}, {"no \"rows\"", pattern({0, 3})}};
  for (int i = 0; i <= static_cast<int>(DType::Bool); ++i) {
    const auto dtype = static_cast<DType>(i);
    tensors.emplace(nameOf(dtype), vectorOf({0, 1, 7}).to(dtype));
  }
  saveSafetensors(tensors, path, {{"format", "pt"}});
  const TensorMap loaded = loadSafetensors(path);
  EXPECT_EQ(loaded.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(loaded.at(name).type(), tensor.type());
    EXPECT_EQ(loaded.at(name).toVector<float>(), tensor.toVector<float>());
  }
  EXPECT_EQ(loadSafetensorsMetadata(path).at("format"), "pt");
}

TEST_F(Safetensors, WritingALoadedTensorLeavesTheFile) {
  saveSafetensors({{"w", vectorOf({1, 2})}}, path);
  Tensor loaded = loadSafetensors(path).at("w");
  loaded.mutableValues<float>()[0] = 9;
  EXPECT_THAT(loadSafetensors(path).at("w").toVector<float>(), ElementsAre(1, 2));
}

TEST_F(Safetensors, HoldsAModulesWeightsButNoModel) {
  save(*Module::createEmpty({parameter(vectorOf({1, 2}), "w")}), path);
  EXPECT_THAT(loadSafetensors(path).at("w").toVector<float>(), ElementsAre(1, 2));
  EXPECT_THAT(errorOf<FileError>([&] { Module::load(path); }), HasSubstr("loadSafetensors"));
}

TEST_F(Safetensors, ReadsDataThatIsNotAligned) {
  writeRaw(R"({"w":{"dtype":"I16","shape":[1],"data_offsets":[0,2]}} )", "\x01\x02");
  EXPECT_EQ(loadSafetensors(path).at("w").item<int>(), 0x0201);
}

TEST_F(Safetensors, IsRefusedWhereverItIsCut) {
  EXPECT_THAT(loadError(), AllOf(HasSubstr("weights.safetensors"), HasSubstr("No such file")));
  saveSafetensors({{"w", pattern({5})}}, path);
  const std::string whole = readFile(path);
  for (size_t size = 0; size < whole.size(); ++size) {
    writeFile(path, whole.substr(0, size));
    EXPECT_THAT(loadError(), HasSubstr("truncated")) << size;
  }
}

TEST_F(Safetensors, NamesWhatIsWrongWithAHeader) {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"w":)", "header is damaged"},
      {R"({"w":{"dtype":"U8","shape":[2]}})", "data_offsets"},
      {R"({"w":{"dtype":"F8_E5M2","shape":[2],"data_offsets":[0,2]}})", "F8_E5M2"},
      {R"({"w":{"dtype":"U8","shape":[3],"data_offsets":[0,2]}})", "do not fit"},
      {R"({"w":{"dtype":"U8","shape":[-2],"data_offsets":[0,2]}})", "not negative"},
      {R"({"w":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", "\"w\""},
      {R"({"w":{"dtype":"BOOL","shape":[2],"data_offsets":[0,2]}})", "neither 0 nor 1"},
      {R"({"w":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})", "gap"},
      {R"({"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})", "bytes follow"},
      {R"({"w":)" + std::string(100000, '[') + std::string(100000, ']') + "}", "header is damaged"},
  };
  for (const auto& [header, cause] : cases) {
    writeRaw(header, "ab");
    EXPECT_THAT(loadError(), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace lz::test
