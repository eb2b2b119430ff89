// What each subcommand takes, and the functions that run them. main.cpp fills these from the arguments.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lazulite/analysis.hpp"
#include "lazulite/finetune.hpp"

namespace lz::cli {

/// Exit statuses.
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;
inline constexpr int kModelsDiffer = 3;

using Strings = std::vector<std::string>;

struct Arguments {
  std::string model;
  /// The second model, or the file to write.
  std::string other;
  bool json = false;

  /// Arrays and images. `named` and `shapes` hold "NAME=..." each.
  Strings files;
  Strings named;
  Strings shapes;
  Strings texts;
  std::string tokenizer;

  std::string outputFolder;
  int64_t top = 5;
  bool listsParameters = false;
  double tolerance = 1e-4;
  TimingOptions timing;

  LoadOptions load;
  Strings metadata;
  std::optional<size_t> maxFileMegabytes;

  FinetuneOptions tuning;
};

/// Each prints its report and returns the exit status.
int info(const Arguments& arguments);
int run(const Arguments& arguments);
int convert(const Arguments& arguments);
int compare(const Arguments& arguments);
int bench(const Arguments& arguments);
int finetune(const Arguments& arguments);

}  // namespace lz::cli
