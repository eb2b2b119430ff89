// The commands that a C++ side of a comparison reads, and its answers. sides.py describes them.
#pragma once

#include <iomanip>
#include <iostream>
#include <map>
#include <sstream>
#include <vector>

#include "lazulite/error.hpp"
#include "lazulite/executor.hpp"

using Report = std::map<std::string, double>;

class Settings {
 public:
  void add(const std::string& word) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) throw lz::Error("expected NAME=VALUE, not " + word);
    values_[word.substr(0, equals)] = word.substr(equals + 1);
  }
  std::string text(const std::string& name) const { return values_.contains(name) ? values_.at(name) : ""; }
  double number(const std::string& name, double otherwise = 0) const {
    return values_.contains(name) ? std::stod(values_.at(name)) : otherwise;
  }
  std::vector<std::string> list(const std::string& name) const {
    std::vector<std::string> items;
    std::istringstream all(text(name));
    for (std::string item; std::getline(all, item, ',');) items.push_back(item);
    return items;
  }

 private:
  std::map<std::string, std::string> values_;
};

/// The global executor, with the threads and the precision that the settings ask for.
inline lz::Executor& configuredExecutor(const Settings& settings) {
  lz::Executor& executor = *lz::Executor::global();
  executor.setThreads(static_cast<int>(settings.number("threads")));
  executor.setPrecision(settings.number("bf16") != 0 ? lz::Precision::BFloat16 : lz::Precision::Float32);
  return executor;
}

inline void print(const Report& report) {
  for (const auto& [name, value] : report) std::cout << name << '=' << std::setprecision(7) << value << ' ';
  std::cout << '\n' << std::flush;
}

inline std::pair<std::string, Settings> parseCommand(const std::string& line) {
  std::istringstream words(line);
  std::string command;
  words >> command;
  Settings settings;
  for (std::string word; words >> std::quoted(word);) settings.add(word);
  return {command, settings};
}
