// The options that several subcommands share.
#include "commands.hpp"

#include "lazulite/executor.hpp"

namespace lz::cli {

CLI::App& addCommand(CLI::App& app, const char* name, const char* summary, const char* example,
                     Arguments& arguments, std::function<int()> action) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer(std::string("Example: ") + example);
  command.add_flag("--json", arguments.json, "Print one JSON object");
  command.callback([&arguments, action = std::move(action)] {
    Executor::global()->setThreads(arguments.threads);
    Executor::global()->setPrecision(arguments.precision == "bf16" ? Precision::BFloat16
                                                                   : Precision::Float32);
    if (const int status = action(); status != 0) throw CLI::RuntimeError(status);
  });
  return command;
}

void addList(CLI::App& command, const char* name, Strings& values, const char* form, const char* help) {
  command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
}

void addInputs(CLI::App& command, Arguments& arguments, bool madeUpUnlessGiven) {
  addList(command, "-i,--input", arguments.named, "NAME=FILE", "An input from a .npy file or an image");
  if (madeUpUnlessGiven) {
    addList(command, "--shape", arguments.shapes, "NAME=1,3,224,224",
            "The shape of an input that is made up");
  }
  addList(command, "--text", arguments.texts, "TEXT", "Text for a language model; several make a batch");
  command
      .add_option("--tokenizer", arguments.tokenizer,
                  "A tokenizer.json or its folder, unless it is with the model")
      ->type_name("PATH");
  addComputing(command, arguments);
}

void addComputing(CLI::App& command, Arguments& arguments) {
  command.add_option("--threads", arguments.threads, "0 is one for each CPU")->capture_default_str();
  command.add_option("--precision", arguments.precision, "Of matrix products and convolutions")
      ->check(CLI::IsMember({"float32", "bf16"}))
      ->capture_default_str();
}

}  // namespace lz::cli
