// `lazulite compile`: a model, or its training step, as C++ source.
#include "lazulite/compile.hpp"

#include "commands.hpp"
#include "inputs.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct CompileArguments : Arguments {
  std::string folder;
  CompileOptions options;
  bool trains = false;
  CompiledTraining training;
  Strings unfreeze;
};

int compile(const CompileArguments& arguments) {
  const auto model = Module::load(arguments.model);
  CompileOptions options = arguments.options;
  options.shapes = givenShapes(*model, arguments);
  if (arguments.trains) options.train = arguments.training;
  if (!arguments.unfreeze.empty()) model->freeze();
  for (const std::string& pattern : arguments.unfreeze) model->unfreeze(pattern);
  const CompiledModel compiled = compileToCpp(*model, arguments.folder, options);

  Report report;
  for (const std::filesystem::path& file : compiled.files) {
    report.json["written"].push_back(file.string());
    report.line("wrote " + file.string());
  }
  addTypes(report, "inputs", "inputs", compiled.inputs);
  addTypes(report, "outputs", "outputs", compiled.outputs);
  report.json["arena_bytes"] = compiled.arenaBytes;
  report.json["live_bytes"] = compiled.liveBytes;
  report.json["params_bytes"] = compiled.paramsBytes;
  report.line("arena " + amount(compiled.arenaBytes, "B") + " for at most " +
              amount(compiled.liveBytes, "B") + " of live tensors; parameters " +
              amount(compiled.paramsBytes, "B"));
  return report.print(arguments);
}

void addTrainingStep(CLI::App& command, CompileArguments& arguments) {
  CLI::Option* train = command.add_flag("--train", arguments.trains, "Add a whole training step");
  CompiledTraining& training = arguments.training;
  command.add_option("--loss", training.loss, "cross_entropy, mse, or output if the model gives its loss")
      ->capture_default_str()
      ->needs(train);
  command.add_option("--optimizer", training.optimizer, "adamw or sgd")->capture_default_str()->needs(train);
  command.add_option("--lr", training.learningRate, "The learning rate to start with")
      ->capture_default_str()
      ->needs(train);
  command.add_option("--momentum", training.momentum, "For sgd")->needs(train);
  command.add_option("--weight-decay", training.weightDecay, "Left out, 0.01 for adamw and 0 for sgd")
      ->needs(train);
  addList(command, "--unfreeze", arguments.unfreeze, "PATTERN",
          "Train only these parameters, such as 'fc.*'");
  command.get_option("--unfreeze")->needs(train);
}

}  // namespace

void addCompile(CLI::App& app) {
  const auto [command, arguments] =
      addCommand(app, "compile", "Write a model as C++ source that needs no library",
                 "lazulite compile model.onnx --name net --output generated --main", compile);
  CompileOptions& options = arguments.options;
  command.add_option("MODEL", arguments.model, "The model")->required();
  command.add_option("--name", options.name, "Of the files, and of the class compiled::NAME::Model")
      ->required();
  command.add_option("-o,--output", arguments.folder, "The folder to write to")->type_name("DIR")->required();
  addList(command, "--shape", arguments.shapes, "NAME=1,3,224,224",
          "The shape of an input that the model leaves open");
  addList(command, "--keep", options.keep, "NAME", "An inner tensor to give after the outputs");
  command.add_flag("--embed", options.embed, "Put the weights into NAME.cpp");
  command.add_flag("--main", options.main, "Add main.cpp: PROGRAM NAME.params INPUT.raw... OUTPUT.raw...");
  addTrainingStep(command, arguments);
}

}  // namespace lz::cli
