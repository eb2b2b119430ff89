// Replays the corpus. A file whose name begins with "refused" must be refused, and every other accepted.

#include <gtest/gtest.h>
#include <filesystem>
#include <fstream>
#include <vector>

#include "tests/fuzz/readers.hpp"

namespace lz::fuzz {
namespace {

class Corpus : public testing::TestWithParam<Reader> {};

TEST_P(Corpus, EachFileIsAcceptedOrRefusedAsItsNameSays) {
  const auto folder = std::filesystem::path(LAZULITE_SOURCE_DIR) / "tests/fuzz/corpus" / GetParam().name;
  int accepted = 0;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    SCOPED_TRACE(path);
    std::ifstream file(path, std::ios::binary);
    const std::vector<char> contents(std::istreambuf_iterator<char>(file), {});
    const bool isValid = !path.filename().string().starts_with("refused");
    EXPECT_EQ(accepts(GetParam(), std::as_bytes(std::span(contents))), isValid);
    accepted += isValid ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
}

INSTANTIATE_TEST_SUITE_P(Readers, Corpus, testing::ValuesIn(readers().begin(), readers().end()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace lz::fuzz
