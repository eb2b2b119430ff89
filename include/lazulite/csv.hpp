// Samples in a CSV file, as spreadsheets and scripts save it.
#pragma once

#include "lazulite/data.hpp"

namespace lz {

enum class CsvTarget : uint8_t {
  /// Classes if the column holds text or whole numbers, otherwise numbers.
  Automatic,
  /// int64 [N]. Whole numbers stand for themselves, and text is numbered in sorted order.
  Classes,
  /// float32 [N, 1].
  Numbers,
  /// Every column is a feature.
  None,
};

/// What is left out is worked out from the file. Where the file is ambiguous, the error names the option.
struct CsvOptions {
  /// The target column's name. Left empty, it is one called "label", "class" or "target", or else the last.
  std::string label = {};
  /// Left empty, they are all other columns, but for an unnamed index.
  std::vector<std::string> features = {};
  CsvTarget target = CsvTarget::Automatic;
  /// The order of the classes, such as that of a training file for its test file.
  std::vector<std::string> classNames = {};
  std::optional<char> separator = {};
  /// '.' or ','.
  std::optional<char> decimal = {};
  /// Without a header row, columns are named "0", "1" and so on.
  std::optional<bool> header = {};
};

/// Its fields are the features, as float32 [N, columns], and the target.
class CsvDataset : public TensorDataset {
 public:
  explicit CsvDataset(const std::filesystem::path& path, const CsvOptions& options = {});

  const std::vector<std::string>& featureNames() const { return featureNames_; }
  /// Empty unless the target column holds text, or the options name the classes.
  const std::vector<std::string>& classNames() const { return classNames_; }

 private:
  struct Contents;
  explicit CsvDataset(Contents contents);

  std::vector<std::string> featureNames_;
  std::vector<std::string> classNames_;
};

}  // namespace lz
