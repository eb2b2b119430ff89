// Describes a module as a tree or as a table.
#include "lazulite/nn/summary.hpp"

#include <array>
#include <limits>

#include "core/message.hpp"
#include "express/module/call_observer.hpp"
#include "express/recording.hpp"

namespace lz {
namespace {

struct Line {
  int depth;
  std::string name;
  const Module* module;
};

std::vector<Line> linesOf(const Module& root, int deepest) {
  std::vector<Line> lines;
  std::vector<Line> pending{{0, "", &root}};
  while (!pending.empty()) {
    const Line& line = lines.emplace_back(std::move(pending.back()));
    pending.pop_back();
    if (line.depth >= deepest) continue;
    const auto children = line.module->children();
    for (size_t i = children.size(); i-- > 0;) {
      pending.push_back({line.depth + 1, children[i].name, children[i].value.get()});
    }
  }
  return lines;
}

std::string heading(const Line& line) {
  return message(std::string(2L * line.depth, ' '), line.name, line.depth > 0 ? ": " : "",
                 line.module->type());
}

std::string withCommas(int64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

/// The types from each module's first call.
std::map<const Module*, std::string> outputTypes(Module& root, const VARPS& inputs) {
  std::map<const Module*, std::string> types;
  const CallObserver observer([&](const Module& module, const VARPS& outputs) {
    std::string text;
    for (const VARP& output : outputs) {
      if (output) text += message(text.empty() ? "" : ", ", output.type());
    }
    types.emplace(&module, std::move(text));
  });
  const RecordingScope withoutEffects;
  root.forward(inputs);
  return types;
}

}  // namespace

std::string toString(const Module& module) {
  std::string text;
  for (const Line& line : linesOf(module, std::numeric_limits<int>::max())) {
    const std::string settings = line.module->settings();
    text += message(text.empty() ? "" : "\n", heading(line), settings.empty() ? "" : "(" + settings + ")");
  }
  return text;
}

std::string summary(Module& module, const VARPS& inputs, int depth) {
  std::map<const Module*, std::string> types;
  if (!inputs.empty()) types = outputTypes(module, inputs);
  std::vector<std::array<std::string, 4>> rows{
      {"module", inputs.empty() ? "" : "output", "parameters", "trainable"}};
  for (const Line& line : linesOf(module, depth)) {
    const ModuleInfo info = line.module->info();
    rows.push_back({heading(line), types[line.module], withCommas(info.parameterCount),
                    withCommas(info.trainableCount)});
  }
  std::array<size_t, 4> widths{};
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += message(i == 0 ? "" : "  ", i < 2 ? row[i] + padding : padding + row[i]);
    }
    text += '\n';
  }
  return message(text, withCommas(module.info().bytes), " bytes of parameters and buffers");
}

}  // namespace lz
