// How a subcommand declares itself, and the list of them. Each lives in the file of its name.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <optional>

#include "arguments.hpp"

namespace lz::cli {

/// Adds `--json`. `action` runs once `arguments` are filled and the threads and the precision are set; it
/// prints its report and returns the exit status.
CLI::App& addCommand(CLI::App& app, const char* name, const char* summary, const char* example,
                     Arguments& arguments, std::function<int()> action);

template <typename Own>
struct Command {
  CLI::App& command;
  Own& arguments;
};

/// The same, with new arguments of a type derived from `Arguments`, which live as long as `app`.
template <typename Own>
Command<Own> addCommand(CLI::App& app, const char* name, const char* summary, const char* example,
                        int (*action)(const Own&)) {
  const auto own = std::make_shared<Own>();
  return {addCommand(app, name, summary, example, *own, [own, action] { return action(*own); }), *own};
}

/// An option that is repeated for more values, so that it never swallows a positional argument.
void addList(CLI::App& command, const char* name, Strings& values, const char* form, const char* help);
/// `--threads` and `--precision`.
void addComputing(CLI::App& command, Arguments& arguments);
/// Those two, `--input`, `--text` and `--tokenizer`, and `--shape` if inputs are `madeUpUnlessGiven`.
void addInputs(CLI::App& command, Arguments& arguments, bool madeUpUnlessGiven);

void addInfo(CLI::App& app);
void addRun(CLI::App& app);
void addConvert(CLI::App& app);
void addCompare(CLI::App& app);
void addBench(CLI::App& app);
void addFinetune(CLI::App& app);
void addQuantize(CLI::App& app);
void addCompile(CLI::App& app);

/// Gives the exit status, or nothing if the arguments do not ask for text to be generated.
using Generation = std::function<std::optional<int>(const Arguments&)>;
/// Adds its options to `run`, which calls the result before it loads anything.
Generation addGeneration(CLI::App& run);

}  // namespace lz::cli
