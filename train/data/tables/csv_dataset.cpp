// Chooses a table's features and target, and turns them into tensors.
#include <cmath>

#include "core/message.hpp"
#include "lazulite/csv.hpp"
#include "train/data/tables/cells.hpp"

namespace lz {
namespace {

/// A header has text above every column of numbers.
bool hasHeader(const Table& table, const CsvOptions& options) {
  const Table::Row& first = table.rows[0];
  const auto isHeading = [&](const std::string& name) {
    return !name.empty() && !looksLikeNumber(name) && std::ranges::count(first.cells, name) > 0;
  };
  if (isHeading(options.label) || std::ranges::any_of(options.features, isHeading)) return true;
  if (table.width() > 2 && first.cells == table.names) {
    fail<FileError>("line ", first.line, " may be data or numbered columns; give the option \"header\"");
  }
  std::optional<size_t> overText;
  bool overNumber = false;
  for (size_t column = 0; column < table.width(); ++column) {
    if (looksLikeNumber(first.cells[column])) {
      overNumber = true;
    } else if (looksLikeNumber(table.rows.back().cells[column]) ||
               (table.rows.size() > 1 && looksLikeNumber(table.rows[1].cells[column]))) {
      overText = column;
    }
  }
  if (overText && overNumber) {
    table.refuse(first, *overText, "is not a number; if that line is a header, give the option \"header\"");
  }
  return !overNumber;
}

std::vector<double> numbersIn(const Table& table, const std::vector<size_t>& columns, char decimal) {
  std::vector<double> numbers;
  numbers.reserve(table.rows.size() * columns.size());
  for (const Table::Row& row : table.rows) {
    for (const size_t column : columns) {
      const std::optional<double> number = parseNumber(row.cells[column], decimal);
      if (!number) {
        table.refuse(
            row, column,
            message("is not a number such as -1", std::string(1, decimal),
                    "5; correct it, or choose the columns with the options \"label\" and \"features\""));
      }
      if (!std::isfinite(static_cast<float>(*number))) table.refuse(row, column, "is too large for float32");
      numbers.push_back(*number);
    }
  }
  return numbers;
}

Tensor targetIn(const Table& table, size_t column, CsvTarget kind, char decimal,
                std::vector<std::string>& classNames) {
  const int64_t rows = std::ssize(table.rows);
  const auto numeric =
      std::ranges::count_if(table.rows, [&](const auto& row) { return looksLikeNumber(row.cells[column]); });
  if (kind != CsvTarget::Numbers &&
      (!classNames.empty() || numeric == 0 || (kind == CsvTarget::Classes && numeric < rows))) {
    return Tensor::from(numberClasses(table, column, classNames), {rows});
  }
  for (const Table::Row& row : table.rows) {
    if (kind == CsvTarget::Numbers || looksLikeNumber(row.cells[column])) continue;
    table.refuse(row, column,
                 "is text among numbers; if all of them name classes, say so with the option \"target\"");
  }
  const std::vector<double> numbers = numbersIn(table, {column}, decimal);
  const auto fraction =
      std::ranges::find_if(numbers, [](double x) { return x != std::floor(x) || std::abs(x) > 0x1p53; });
  if (kind == CsvTarget::Classes && fraction != numbers.end()) {
    table.refuse(table.rows[fraction - numbers.begin()], column, "is no class number");
  }
  return kind != CsvTarget::Numbers && fraction == numbers.end()
             ? Tensor::from(numbers, {rows}).to(DType::Int64)
             : Tensor::from(numbers, {rows, 1}).to(DType::Float32);
}

void requireSensible(const CsvOptions& options) {
  if (options.decimal && options.decimal != '.' && options.decimal != ',') {
    fail("CsvDataset: the decimal mark is a point or a comma");
  }
  if (options.separator && std::string_view("\"\r\n").find(*options.separator) != std::string_view::npos) {
    fail("CsvDataset: a quote or a line end cannot be the separator");
  }
  if (options.target == CsvTarget::None && !options.label.empty()) {
    fail("CsvDataset: a label column is named, but no target is wanted");
  }
  if (!options.classNames.empty() &&
      (options.target == CsvTarget::None || options.target == CsvTarget::Numbers)) {
    fail("CsvDataset: classes are named, but the target is not one of classes");
  }
}

}  // namespace

struct CsvDataset::Contents {
  Contents(const std::filesystem::path& path, const CsvOptions& options) : classNames(options.classNames) {
    requireSensible(options);
    try {
      Table table = readTable(path, options.separator);
      if (options.header ? *options.header : hasHeader(table, options)) table.takeHeader();
      read(table, options);
    } catch (const Error& error) {
      fail<FileError>("cannot read \"", path.string(), "\": ", error.what());
    }
  }

  void read(const Table& table, const CsvOptions& options) {
    std::optional<size_t> target;
    if (options.target != CsvTarget::None) {
      target = options.label.empty() ? table.likelyLabelColumn().value_or(table.width() - 1)
                                     : table.columnNamed(options.label);
    }
    std::vector<size_t> columns;
    for (const std::string& name : options.features) columns.push_back(table.columnNamed(name));
    for (size_t column = 0; column < table.width() && options.features.empty(); ++column) {
      if (column != target && !table.isUnnamedIndex(column)) columns.push_back(column);
    }
    if (columns.empty())
      fail<FileError>("it has one column, so no features; is the separator an unusual one?");
    for (const size_t column : columns) featureNames.push_back(table.names[column]);

    std::vector<size_t> used = columns;
    if (target) used.push_back(*target);
    const char decimal = options.decimal ? *options.decimal : decimalMarkOf(table, used);
    const Shape shape{std::ssize(table.rows), std::ssize(columns)};
    fields.push_back(Tensor::from(numbersIn(table, columns, decimal), shape).to(DType::Float32));
    if (target) fields.push_back(targetIn(table, *target, options.target, decimal, classNames));
  }

  std::vector<Tensor> fields;
  std::vector<std::string> featureNames;
  std::vector<std::string> classNames;
};

CsvDataset::CsvDataset(const std::filesystem::path& path, const CsvOptions& options)
    : CsvDataset(Contents(path, options)) {}

CsvDataset::CsvDataset(Contents contents)
    : TensorDataset(std::move(contents.fields)),
      featureNames_(std::move(contents.featureNames)),
      classNames_(std::move(contents.classNames)) {}

}  // namespace lz
