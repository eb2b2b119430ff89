// `lazulite convert`: a model in another format.
#include "commands.hpp"
#include "lazulite/error.hpp"
#include "lazulite/pipeline_module.hpp"
#include "lazulite/save.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct ConvertArguments : Arguments {
  std::string output;
  LoadOptions load;
  Strings metadata;
  std::optional<size_t> maxFileMegabytes;
};

int convert(const ConvertArguments& arguments) {
  SaveOptions options;
  for (const std::string& text : arguments.metadata) {
    const size_t sign = text.find('=');
    if (sign == std::string::npos) throw Error("--metadata takes KEY=VALUE, not \"" + text + "\"");
    options.metadata[text.substr(0, sign)] = text.substr(sign + 1);
  }
  if (arguments.maxFileMegabytes) options.maxFileBytes = *arguments.maxFileMegabytes * 1'000'000;
  const auto model = Module::load(arguments.model, arguments.load);
  save(*model, arguments.output, options);
  Report report;
  report.json = {{"written", arguments.output}, {"parameters", model->info().parameterCount}};
  report.line("wrote " + arguments.output);
  return report.print(arguments);
}

}  // namespace

void addConvert(CLI::App& app) {
  const auto [command, arguments] = addCommand(app, "convert", "Write a model in another format",
                                               "lazulite convert distilgpt2/ distilgpt2.onnx", convert);
  command.add_option("IN", arguments.model, "The model")->required();
  command
      .add_option("OUT", arguments.output, "Ends in .lz, .onnx or .safetensors, or is a Hugging Face folder")
      ->required();
  addList(command, "--from", arguments.load.inputs, "NAME", "An inner tensor that becomes an input");
  addList(command, "--to", arguments.load.outputs, "NAME", "An inner tensor that becomes an output");
  addList(command, "--metadata", arguments.metadata, "KEY=VALUE", "Text to store with the model");
  command
      .add_option("--max-file-mb", arguments.maxFileMegabytes,
                  "Past this size, ONNX weights go to a second file and a folder's are sharded")
      ->check(CLI::Range(1, 1'000'000));
}

}  // namespace lz::cli
