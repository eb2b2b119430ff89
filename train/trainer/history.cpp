#include "train/trainer/history.hpp"

#include <charconv>
#include <cmath>
#include <set>

#include "core/message.hpp"
#include "train/trainer/prefixed_state.hpp"

namespace lz {
namespace {

constexpr std::pair<const char*, int64_t EpochReport::*> kReportCounts[] = {
    {"epoch", &EpochReport::epoch},
    {"steps", &EpochReport::steps},
    {"skipped_steps", &EpochReport::skippedSteps}};
constexpr std::pair<const char*, double EpochReport::*> kAmounts[] = {{"seconds", &EpochReport::seconds},
                                                                      {"lr", &EpochReport::learningRate}};
constexpr std::pair<const char*, Scores EpochReport::*> kScores[] = {{"train_", &EpochReport::training},
                                                                     {"val_", &EpochReport::validation}};

std::string csvCell(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace

std::vector<Named<std::vector<double>>> columnsOf(const History& history) {
  std::vector<Named<std::vector<double>>> columns;
  const auto add = [&](std::string name, const auto& valueOf) {
    columns.push_back({std::move(name), {}});
    for (const EpochReport& epoch : history)
      columns.back().value.push_back(static_cast<double>(valueOf(epoch)));
  };
  for (const auto& [name, member] : kReportCounts) add(name, std::mem_fn(member));
  for (const auto& [name, member] : kAmounts) add(name, std::mem_fn(member));
  for (const auto& [prefix, member] : kScores) {
    std::set<std::string> names;
    for (const EpochReport& epoch : history) {
      for (const auto& score : epoch.*member) names.insert(score.first);
    }
    for (const std::string& name : names) {
      add(prefix + name, [&, scores = member](const EpochReport& epoch) {
        return (epoch.*scores).contains(name) ? (epoch.*scores).at(name) : NAN;
      });
    }
  }
  return columns;
}

TensorMap stateOf(const History& history) {
  TensorMap state;
  for (const auto& [name, values] : columnsOf(history))
    state[name] = Tensor::from(values, {std::ssize(values)});
  return state;
}

History historyIn(const TensorMap& state) {
  History history(state.contains("epoch") ? state.at("epoch").count() : 0);
  const auto column = [&](const std::string& name) {
    if (!state.contains(name) || state.at(name).count() != std::ssize(history)) {
      fail("the history's \"", name, "\" does not have a value for each epoch");
    }
    return state.at(name);
  };
  const auto fill = [&](const auto& values, const auto& place) {
    for (size_t i = 0; i < history.size(); ++i) place(history[i]) = values[i];
  };
  for (const auto& [name, member] : kReportCounts)
    fill(column(name).toVector<int64_t>(), std::mem_fn(member));
  for (const auto& [name, member] : kAmounts) fill(column(name).toVector<double>(), std::mem_fn(member));
  for (const auto& [prefix, member] : kScores) {
    for (const auto& score : partUnder(prefix, state)) {
      fill(column(prefix + score.first).toVector<double>(),
           [&, scores = member](EpochReport& epoch) -> double& { return (epoch.*scores)[score.first]; });
    }
  }
  return history;
}

std::string numberText(double number, int digits) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), number, std::chars_format::general, digits).ptr};
}

std::string describe(const Scores& scores, std::string_view prefix) {
  std::string text;
  for (const auto& [name, value] : scores) {
    text.insert(name == "loss" ? 0 : text.size(), message("  ", prefix, name, " ", numberText(value, 4)));
  }
  return text;
}

std::string asCsv(const History& history) {
  std::vector<std::string> lines(history.size() + 1);
  for (const auto& [name, values] : columnsOf(history)) {
    const char* separator = lines[0].empty() ? "" : ",";
    lines[0] += separator + csvCell(name);
    for (size_t i = 0; i < values.size(); ++i) lines[i + 1] += separator + numberText(values[i], 9);
  }
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

}  // namespace lz
