// What several subcommands take. Each derives its own arguments from these.
#pragma once

#include <string>
#include <vector>

namespace lz::cli {

/// Exit statuses.
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;
inline constexpr int kModelsDiffer = 3;

using Strings = std::vector<std::string>;

struct Arguments {
  std::string model;
  bool json = false;
  int threads = 0;
  std::string precision = "float32";

  /// Arrays and images. `named` and `shapes` hold "NAME=..." each.
  Strings files;
  Strings named;
  Strings shapes;
  Strings texts;
  std::string tokenizer;
};

}  // namespace lz::cli
