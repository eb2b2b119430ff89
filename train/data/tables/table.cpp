// Splits a CSV file into cells, and finds the table among its rows.
#include "train/data/tables/table.hpp"

#include <locale>
#include <map>
#include <utility>

#include "core/message.hpp"
#include "express/files/file_contents.hpp"
#include "train/data/letter_case.hpp"
#include "train/data/tables/cells.hpp"

namespace lz {
namespace {

using Rows = std::vector<Table::Row>;

bool isFilled(const std::string& cell) { return !cell.empty(); }

/// Without spaces, tabs and no-break spaces at its ends.
std::string trimmed(std::string_view text) {
  for (size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view space : {" ", "\t", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return std::string(text);
}

/// RFC 4180, with any line ends. A space as the separator stands for any run of them.
class Splitter {
 public:
  Splitter(std::string_view text, char separator) : text_(text), separator_(separator) {}

  /// The first `limit` rows that are not empty.
  Rows rows(size_t limit) {
    Rows rows;
    while (!text_.empty() && rows.size() < limit) {
      Table::Row row{.line = line_};
      do {
        row.cells.push_back(cell());
      } while (take(separator_));
      if (separator_ == ' ' && row.cells.back().empty()) row.cells.pop_back();
      take('\r');
      take('\n');
      ++line_;
      if (std::ranges::any_of(row.cells, isFilled)) rows.push_back(std::move(row));
    }
    return rows;
  }
  std::optional<int64_t> unclosedQuoteLine;

 private:
  bool take(char wanted) {
    if (!text_.starts_with(wanted)) return false;
    text_.remove_prefix(1);
    return true;
  }
  std::string_view takeUpTo(std::string_view ends) {
    const std::string_view part = text_.substr(0, text_.find_first_of(ends));
    text_.remove_prefix(part.size());
    return part;
  }

  std::string cell() {
    while (take(' ')) continue;
    std::string text;
    // Two quotes in a row stand for one.
    for (bool first = true; take('"'); first = false) {
      if (!first) text += '"';
      text += takeUpTo("\"");
      if (!take('"')) unclosedQuoteLine = line_;
    }
    line_ += std::ranges::count(text, '\n');
    const char ends[] = {separator_, '\r', '\n'};
    return trimmed(text.append(takeUpTo({ends, sizeof ends})));
  }

  std::string_view text_;
  char separator_;
  int64_t line_ = 1;
};

struct CommonWidth {
  size_t width = 1;
  size_t rows = 0;
};

CommonWidth commonWidth(const Rows& rows) {
  std::map<size_t, size_t> counts;
  for (const Table::Row& row : rows) ++counts[row.cells.size()];
  CommonWidth most;
  for (const auto& [width, count] : counts) {
    if (count >= most.rows) most = {width, count};
  }
  return most;
}

char separatorOf(std::string_view text) {
  constexpr size_t kRowsSampled = 200;
  // Commas and spaces also occur inside cells, so the others win a tie.
  char best = ',';
  size_t mostRows = 0;
  for (const char candidate : {'\t', ';', '|', ',', ' '}) {
    const CommonWidth common = commonWidth(Splitter(text, candidate).rows(kRowsSampled));
    if (common.width < 2 || common.rows <= mostRows || (candidate == ' ' && mostRows > 0)) continue;
    best = candidate;
    mostRows = common.rows;
  }
  return best;
}

std::string_view textOf(const FileContents& file) {
  std::string_view text(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  if (text.starts_with("PK\3\4")) fail<FileError>("it is a spreadsheet or an archive; save the sheet as CSV");
  std::mbstate_t state{};
  const auto* start = reinterpret_cast<const char8_t*>(text.data());
  if (text.size() > INT32_MAX)
    fail<FileError>("it is larger than the limit of 2 GB; save the numbers as .npy");
  const size_t valid = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic())
                           .length(state, start, start + text.size(), text.size());
  if (const size_t end = std::min(valid, text.find('\0')); end < text.size()) {
    fail<FileError>("line ", std::ranges::count(text.substr(0, end), '\n') + 1,
                    " is not UTF-8 text; save the file as \"CSV UTF-8\"");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return text;
}

/// Spreadsheets fill a title's row up with empty cells.
bool isTitle(const Table::Row& row, size_t width) {
  const bool hasOneCell = std::none_of(row.cells.begin() + 1, row.cells.end(), isFilled);
  return (row.cells.size() < width || (hasOneCell && width > 1)) && !looksLikeNumber(row.cells[0]);
}

void dropEmptyColumns(Rows& rows) {
  for (size_t column = rows[0].cells.size(); column-- > 0;) {
    if (std::ranges::any_of(rows, [&](const Table::Row& row) { return isFilled(row.cells[column]); }))
      continue;
    for (Table::Row& row : rows) row.cells.erase(row.cells.begin() + static_cast<ptrdiff_t>(column));
  }
}

}  // namespace

Table readTable(const std::filesystem::path& path, std::optional<char> separator) {
  const FileContents file = FileContents::map(path);
  const std::string_view text = textOf(file);
  Table table{.separator = separator ? *separator : separatorOf(text)};
  Splitter splitter(text, table.separator);
  Rows& rows = table.rows = splitter.rows(SIZE_MAX);
  if (splitter.unclosedQuoteLine)
    fail<FileError>("a quote on line ", *splitter.unclosedQuoteLine, " is never closed");

  const size_t width = commonWidth(rows).width;
  rows.erase(rows.begin(),
             std::ranges::find_if(rows, [&](const Table::Row& row) { return !isTitle(row, width); }));
  if (rows.empty()) fail<FileError>("it has no rows");
  for (Table::Row& row : rows) {
    while (row.cells.size() > width && row.cells.back().empty()) row.cells.pop_back();
    if (row.cells.size() + 1 == width && rows.back().cells.size() == width &&
        rows.back().cells.back().empty()) {
      row.cells.emplace_back();  // the other rows end in a separator
    }
    if (row.cells.size() == width) continue;
    fail<FileError>("line ", row.line, " has ", row.cells.size(), " cells where most have ", width,
                    ", with the separator \"",
                    table.separator == '\t' ? "\\t" : std::string(1, table.separator), "\"");
  }
  dropEmptyColumns(rows);
  for (size_t column = 0; column < rows[0].cells.size(); ++column)
    table.names.push_back(std::to_string(column));
  return table;
}

void Table::takeHeader() {
  names = std::move(rows[0].cells);
  rows.erase(rows.begin());
  if (rows.empty()) fail<FileError>("it has a header but no rows");
}

size_t Table::columnNamed(const std::string& name) const {
  const bool exact = std::ranges::count(names, name) > 0;
  const auto matches = [&](const std::string& each) {
    return exact ? each == name : lowerCase(each) == lowerCase(name);
  };
  const auto count = std::ranges::count_if(names, matches);
  if (count == 1) return std::ranges::find_if(names, matches) - names.begin();
  constexpr size_t kShown = 12;
  std::string known;
  for (size_t i = 0; i < std::min(width(), kShown); ++i)
    known += message(i == 0 ? "\"" : ", \"", names[i], "\"");
  fail<FileError>(count, " columns are named \"", name, "\"; it has ", known,
                  width() > kShown ? " and more" : "");
}

std::optional<size_t> Table::likelyLabelColumn() const {
  for (const std::string_view likely : {"label", "class", "target", "category"}) {
    for (size_t column = 0; column < width(); ++column) {
      if (lowerCase(names[column]) == likely) return columnNamed(names[column]);
    }
  }
  return {};
}

void Table::refuse(const Row& row, size_t column, std::string_view problem) const {
  fail<FileError>("line ", row.line, ", column \"", names[column], "\": \"", row.cells[column], "\" ",
                  problem);
}

}  // namespace lz
