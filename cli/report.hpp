// What a subcommand prints, as text or as JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "arguments.hpp"
#include "lazulite/module.hpp"

namespace lz::cli {

using Json = nlohmann::ordered_json;

/// Names and generated text come from files, so their control characters become spaces, but for the
/// `allowed`.
std::string printable(std::string_view text, std::string_view allowed = "");

/// Gathers both forms of a report, and prints the one that was asked for.
class Report {
 public:
  Json json = Json::object();

  void line(const std::string& text);
  /// Indented, with its cells in columns.
  void table(const std::string& title, const std::vector<Strings>& rows);
  /// Returns `status`.
  int print(const Arguments& arguments, int status = 0) const;

 private:
  std::string text_;
};

std::string number(double value, int digits = 3);
/// "11.7 M" followed by `unit`.
std::string amount(int64_t count, const std::string& unit);
std::string milliseconds(double seconds);

Json jsonOf(const std::string& name, const Type& type);
/// A list under `key`, and a table under `title`.
void addTypes(Report& report, const char* key, const std::string& title,
              const std::vector<Named<Type>>& tensors);
std::vector<Named<Type>> typesOf(const NamedVariables& variables);

}  // namespace lz::cli
