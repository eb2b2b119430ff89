// `lazulite compare`: where two models differ.
#include "commands.hpp"
#include "inputs.hpp"
#include "lazulite/analysis.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct CompareArguments : Arguments {
  std::string other;
  double tolerance = 1e-4;
};

std::string textOf(const Difference& difference) {
  if (difference.first.shape != difference.second.shape)
    return toString(difference.first) + " against " + toString(difference.second);
  if (difference.absolute == 0) return "equal";
  return "off by " + number(difference.absolute) + " (relative " + number(difference.relative) + ")";
}

/// JSON has no infinity, so that is null.
Json entryFor(const Difference& difference) {
  return {{"name", difference.name},
          {"shapes", {difference.first.shape, difference.second.shape}},
          {"absolute", difference.absolute},
          {"relative", difference.relative},
          {"agrees", difference.isWithinTolerance}};
}

int compare(const CompareArguments& arguments) {
  constexpr size_t kWeightsShown = 5;
  const auto first = Module::load(arguments.model);
  const auto second = Module::load(arguments.other);
  const NamedVariables inputs = givenOrMadeUp(*first, arguments);
  const Comparison comparison = compareModels(*first, *second, inputs, arguments.tolerance);
  Report report;
  report.json = {{"agree", comparison.outputsAgree()},
                 {"nodes_compared", comparison.nodesCompared},
                 {"first_difference", nullptr}};
  addTypes(report, "inputs", "inputs", typesOf(inputs));
  const auto addDifferences = [&](const char* key, const std::string& title,
                                  const std::vector<Difference>& differences, size_t shown) {
    std::vector<Strings> rows;
    report.json[key] = Json::array();
    for (const Difference& each : differences) {
      report.json[key].push_back(entryFor(each));
      if (rows.size() < shown) rows.push_back({each.name, textOf(each)});
    }
    if (differences.size() > shown)
      rows.push_back({"and " + std::to_string(differences.size() - shown) + " more"});
    report.table(title, rows);
  };
  addDifferences("outputs", "outputs", comparison.outputs, comparison.outputs.size());
  addDifferences("weights", "weights that differ", comparison.weights, kWeightsShown);
  if (const std::optional<Difference>& node = comparison.firstNode) {
    Json& entry = report.json["first_difference"] = entryFor(*node);
    entry["op"] = node->op;
    entry["weights"] = node->weights;
    std::string source = node->op;
    for (size_t i = 0; i < node->weights.size(); ++i) source += (i == 0 ? " with " : ", ") + node->weights[i];
    report.table("first node that differs", {{node->name, source, textOf(*node)}});
  }
  report.line(std::string(comparison.outputsAgree() ? "The outputs agree" : "The outputs differ") + "; " +
              std::to_string(comparison.nodesCompared) + " inner tensors were compared.");
  return report.print(arguments, comparison.outputsAgree() ? 0 : kModelsDiffer);
}

}  // namespace

void addCompare(CLI::App& app) {
  const auto [command, arguments] =
      addCommand(app, "compare", "Name the first node at which two models differ",
                 "lazulite compare model.onnx tuned.lz", compare);
  command.add_option("A", arguments.model, "The first model, whose input names count")->required();
  command.add_option("B", arguments.other, "The second model")->required();
  command
      .add_option("--tolerance", arguments.tolerance,
                  "The largest difference allowed, relative to a tensor's largest value")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  addInputs(command, arguments, true);
}

}  // namespace lz::cli
