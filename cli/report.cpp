#include "report.hpp"

#include <algorithm>
#include <cstdio>

namespace lz::cli {

std::string printable(std::string_view text, std::string_view allowed) {
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F, in UTF-8.
    const bool startsHighControl = byte == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    const bool isControl = byte < ' ' || byte == 127 || startsHighControl;
    shown += isControl && allowed.find(text[i]) == std::string_view::npos ? ' ' : text[i];
    if (startsHighControl) ++i;
  }
  return shown;
}

void Report::line(const std::string& text) { text_ += printable(text) + "\n"; }

void Report::table(const std::string& title, const std::vector<Strings>& rows) {
  if (rows.empty()) return;
  line(title);
  std::map<size_t, size_t> widths;
  for (const Strings& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Strings& row : rows) {
    std::string text;
    for (size_t i = 0; i < row.size(); ++i)
      text += "  " + row[i] + std::string(widths[i] - row[i].size(), ' ');
    line(text.substr(0, text.find_last_not_of(' ') + 1));
  }
}

int Report::print(const Arguments& arguments, int status) const {
  const std::string text =
      arguments.json ? json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n" : text_;
  std::fputs(text.c_str(), stdout);
  return status;
}

std::string number(double value, int digits) {
  char text[32];
  std::snprintf(text, sizeof(text), "%.*g", digits, value);
  return text;
}

std::string amount(int64_t count, const std::string& unit) {
  constexpr const char* kPrefixes[] = {" ", " k", " M", " G", " T", " P", " E"};
  auto value = static_cast<double>(count);
  size_t prefix = 0;
  while (value >= 999.5) {
    value /= 1000;
    ++prefix;
  }
  return number(value) + kPrefixes[prefix] + unit;
}

std::string milliseconds(double seconds) { return number(seconds * 1000, seconds < 1 ? 4 : 6) + " ms"; }

Json jsonOf(const std::string& name, const Type& type) {
  return {{"name", name}, {"dtype", nameOf(type.dtype)}, {"shape", type.shape}};
}

void addTypes(Report& report, const char* key, const std::string& title,
              const std::vector<Named<Type>>& tensors) {
  std::vector<Strings> rows;
  report.json[key] = Json::array();
  for (const auto& [name, type] : tensors) {
    rows.push_back({name, toString(type)});
    report.json[key].push_back(jsonOf(name, type));
  }
  report.table(title, rows);
}

std::vector<Named<Type>> typesOf(const NamedVariables& variables) {
  std::vector<Named<Type>> types;
  for (const auto& [name, value] : variables) types.push_back({name, value.type()});
  return types;
}

}  // namespace lz::cli
