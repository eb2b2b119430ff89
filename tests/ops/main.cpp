// Runs the table of op cases, one test for each op.
// --avx2 keeps Highway and oneDNN from using AVX-512; --time [FILTER] times the rows instead of checking
// them; --write-fixture STEM writes a file with every op, for tests/express/fixtures/.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdlib>
#include <map>

#include "tests/ops/checks.hpp"
#include "tests/ops/fixture.hpp"

namespace lz::test {
namespace {

class RowsOfOp : public testing::Test {
 public:
  explicit RowsOfOp(std::vector<const OpCase*> rows) : rows_(std::move(rows)) {}

  void TestBody() override {
    for (const OpCase* row : rows_) {
      for (const std::string& fault : faultsOf(*row)) ADD_FAILURE() << row->name << ": " << fault;
    }
  }

 private:
  std::vector<const OpCase*> rows_;
};

void registerRows() {
  std::map<std::string, std::vector<const OpCase*>> byOp;
  for (const OpCase& row : allCases()) byOp[row.name.substr(0, row.name.find('/'))].push_back(&row);
  for (const auto& entry : byOp) {
    testing::RegisterTest("Op", entry.first.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [rows = entry.second] { return new RowsOfOp(rows); });
  }
}

void limitToAvx2() {
  // Highway gives its better targets the lower bits.
  hwy::DisableTargets(HWY_AVX2 - 1);
  setenv("ONEDNN_MAX_CPU_ISA", "AVX2", 1);
}

}  // namespace
}  // namespace lz::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--avx2") lz::test::limitToAvx2();
    if (arguments[i] == "--write-fixture" && i + 1 < arguments.size()) {
      lz::test::writeFixture(arguments[i + 1]);
      return 0;
    }
    if (arguments[i] == "--time") {
      lz::test::printTimes(i + 1 < arguments.size() ? arguments[i + 1] : "");
      return 0;
    }
  }
  lz::test::registerRows();
  return RUN_ALL_TESTS();
}
