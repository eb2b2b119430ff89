#include "train/data/tables/cells.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "core/message.hpp"
#include "train/data/letter_case.hpp"

namespace lz {
namespace {

/// As "1,234" and "-12.500" do, and "0.125" does not.
bool mayGroupThousands(std::string_view number) {
  if (number.starts_with('-') || number.starts_with('+')) number.remove_prefix(1);
  const size_t mark = number.find_first_not_of("0123456789");
  return mark >= 1 && mark <= 3 && number[0] != '0' && number.size() == mark + 4 &&
         number.find_first_not_of("0123456789", mark + 1) == std::string_view::npos;
}

bool meansNoValue(const std::string& cell) {
  constexpr std::string_view kWords[] = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"};
  return std::ranges::find(kWords, cell) != std::end(kWords);
}

/// Two labels that differ only in letter case or a last period were meant as one. Single letters were not.
std::string withoutSlips(const std::string& label) {
  return label.size() > 1 ? lowerCase(label.substr(0, label.size() - (label.ends_with('.') ? 1 : 0))) : label;
}

std::vector<std::string> distinctLabels(const Table& table, size_t column) {
  std::map<std::string, const Table::Row*> firstUses;
  std::vector<std::string> names;
  for (const Table::Row& row : table.rows) {
    const std::string& cell = row.cells[column];
    if (meansNoValue(cell)) table.refuse(row, column, "is no label; fill it in or remove the row");
    const auto [first, isNew] = firstUses.try_emplace(withoutSlips(cell), &row);
    if (isNew) names.push_back(cell);
    if (const std::string& spelling = first->second->cells[column]; spelling != cell) {
      table.refuse(row, column, message("is spelled \"", spelling, "\" on line ", first->second->line));
    }
  }
  std::ranges::sort(names);
  if (std::ranges::all_of(names,
                          [](const std::string& name) { return parseNumber(name, '.').has_value(); })) {
    std::ranges::stable_sort(names, {}, [](const std::string& name) { return *parseNumber(name, '.'); });
  }
  return names;
}

}  // namespace

std::optional<double> parseNumber(std::string cell, char decimal) {
  if (decimal != '.' && cell.find('.') != std::string::npos) return {};
  std::ranges::replace(cell, decimal, '.');
  if (constexpr std::string_view kMinusSign = "\xE2\x88\x92"; cell.starts_with(kMinusSign)) {
    cell.replace(0, kMinusSign.size(), 1, '-');
  }
  const char* end = cell.data() + cell.size();
  double value = 0;
  const auto [stop, error] = std::from_chars(cell.data() + (cell.starts_with('+') ? 1 : 0), end, value);
  if (error != std::errc() || stop != end || !std::isfinite(value)) return {};
  return value;
}

bool looksLikeNumber(const std::string& cell) { return parseNumber(cell, '.') || parseNumber(cell, ','); }

char decimalMarkOf(const Table& table, const std::vector<size_t>& columns) {
  const Table::Row* doubtfulRow = nullptr;
  size_t doubtfulColumn = 0;
  for (const Table::Row& row : table.rows) {
    for (const size_t column : columns) {
      const std::string& cell = row.cells[column];
      const size_t at = cell.find_first_of(".,");
      if (at == std::string::npos || !looksLikeNumber(cell)) continue;
      // Semicolons come from places where a point groups thousands.
      if (!mayGroupThousands(cell) || (cell[at] == '.' && table.separator != ';')) return cell[at];
      if (doubtfulRow != nullptr) continue;
      doubtfulRow = &row;
      doubtfulColumn = column;
    }
  }
  if (doubtfulRow == nullptr) return '.';
  table.refuse(
      *doubtfulRow, doubtfulColumn,
      "may have decimals or a thousands separator; give the option \"decimal\", or remove the separators");
}

Ints numberClasses(const Table& table, size_t column, std::vector<std::string>& classNames) {
  if (classNames.empty()) classNames = distinctLabels(table, column);
  std::map<std::string_view, int64_t> numbers;
  for (int64_t number = 0; number < std::ssize(classNames); ++number)
    numbers.emplace(classNames[number], number);
  Ints labels;
  for (const Table::Row& row : table.rows) {
    const auto found = numbers.find(row.cells[column]);
    if (found == numbers.end()) table.refuse(row, column, "is not one of the classes");
    labels.push_back(found->second);
  }
  return labels;
}

}  // namespace lz
