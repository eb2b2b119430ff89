// `lazulite info`: what a model takes, gives, holds and costs.
#include "commands.hpp"
#include "inputs.hpp"
#include "lazulite/analysis.hpp"
#include "lazulite/error.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct InfoArguments : Arguments {
  bool listsParameters = false;
};

int info(const InfoArguments& arguments) {
  constexpr size_t kLongestValue = 70;
  const auto model = Module::load(arguments.model);
  const ModuleInfo facts = model->info();
  Report report;
  addTypes(report, "inputs", "inputs", facts.inputs);
  addTypes(report, "outputs", "outputs", facts.outputs);
  report.json["parameters"] = facts.parameterCount;
  report.json["trainable_parameters"] = facts.trainableCount;
  report.json["weight_bytes"] = facts.bytes;
  report.table("parameters", {{"all", std::to_string(facts.parameterCount),
                               "in " + std::to_string(model->parameters().size()) + " tensors"},
                              {"trainable", std::to_string(facts.trainableCount)},
                              {"memory", amount(facts.bytes, "B")}});
  if (arguments.listsParameters)
    addTypes(report, "parameter_list", "each parameter", typesOf(model->namedParameters()));

  std::vector<Strings> rows;
  const std::map<std::string, int64_t> ops = countOps(*model);
  report.json["ops"] = ops;
  for (const auto& [op, count] : ops) rows.push_back({op, std::to_string(count)});
  report.table("ops", rows);
  rows.clear();
  report.json["metadata"] = facts.metadata;
  for (const auto& [key, value] : facts.metadata)
    rows.push_back({key, value.size() > kLongestValue ? value.substr(0, kLongestValue) + "..." : value});
  report.table("metadata", rows);

  try {
    const NamedVariables inputs = givenOrMadeUp(*model, arguments);
    const Costs costs = costsOf(*model, inputs);
    addTypes(report, "measured_on", "one call on", typesOf(inputs));
    report.json["flops"] = costs.flops;
    report.json["planned_bytes"] = costs.arenaBytes;
    report.table("takes", {{"arithmetic", amount(costs.flops, "FLOPs")},
                           {"planned memory", amount(costs.arenaBytes, "B")}});
  } catch (const Error& error) {
    if (!arguments.shapes.empty() || !arguments.named.empty() || !arguments.texts.empty()) throw;
    report.json["flops"] = report.json["planned_bytes"] = nullptr;
    report.line(std::string("FLOPs and planned memory need --shape or --input, since made-up inputs fail: ") +
                error.what());
  }
  return report.print(arguments);
}

}  // namespace

void addInfo(CLI::App& app) {
  const auto [command, arguments] =
      addCommand(app, "info", "Show a model's inputs, outputs, parameters, ops, FLOPs and planned memory",
                 "lazulite info model.onnx --shape input=8,3,224,224", info);
  command.add_option("MODEL", arguments.model, "The model")->required();
  command.add_flag("--parameters", arguments.listsParameters, "List every parameter");
  addInputs(command, arguments, true);
}

}  // namespace lz::cli
