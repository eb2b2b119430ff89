// The cells of a CSV file, as text. Errors give the cause alone; the caller adds the path.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lz {

struct Table {
  struct Row {
    /// In the file, from 1.
    int64_t line = 0;
    std::vector<std::string> cells;
  };

  size_t width() const { return names.size(); }
  /// Makes the first row the columns' names.
  void takeHeader();
  /// By its exact name, or else whatever the letter case.
  size_t columnNamed(const std::string& name) const;
  /// The one called "label", "class" or the like.
  std::optional<size_t> likelyLabelColumn() const;
  /// As pandas and R write before the first column.
  bool isUnnamedIndex(size_t column) const { return column == 0 && names[0].empty(); }
  /// Throws, naming the line, the column and the cell before `problem`.
  [[noreturn]] void refuse(const Row& row, size_t column, std::string_view problem) const;

  char separator = ',';
  /// "0", "1" and so on, until a header is taken.
  std::vector<std::string> names;
  /// At least one, and all of one width.
  std::vector<Row> rows;
};

/// Reads UTF-8. Leaves out empty rows, empty columns, titles above the table and spaces around cells.
/// Without a `separator`, it takes the one that splits most rows alike.
Table readTable(const std::filesystem::path& path, std::optional<char> separator);

}  // namespace lz
