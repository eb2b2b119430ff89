// Short ways to make variables in a test, and to say what they or an error should hold.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "lazulite/error.hpp"
#include "lazulite/varp.hpp"

namespace lz::test {

using Floats = std::vector<float>;

inline Tensor vectorOf(const Floats& values) { return Tensor::from(values, {std::ssize(values)}); }
inline Floats valuesOf(const VARP& x) { return x.toVector<float>(); }

/// Varied numbers in [-1, 1] that are the same in every run.
inline Tensor pattern(const Shape& shape, int seed = 0) {
  Floats values(elementCount(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(7 * i + 13 * seed + 1));
  return Tensor::from(values, shape);
}

inline auto closeTo(const Floats& expected, float tolerance = 1e-5f) {
  return testing::Pointwise(testing::FloatNear(tolerance), expected);
}

inline void expectSame(const VARP& actual, const VARP& expected) {
  EXPECT_EQ(actual.read().type(), expected.read().type());
  EXPECT_THAT(valuesOf(actual), closeTo(valuesOf(expected)));
}

/// The text of the `Exception` that `action` throws.
template <typename Exception = Error>
std::string errorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// A new folder that is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "lazulite-XXXXXX").string();
    if (!mkdtemp(name.data())) throw FileError("cannot create " + name);
    path_ = name;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

inline std::string readFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline void writeFile(const std::filesystem::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

}  // namespace lz::test
