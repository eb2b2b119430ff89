// The `lazulite` command: its help and its exit statuses.
#include <cstdio>

#include "commands.hpp"
#include "lazulite/error.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

int parseAndRun(int count, char** words) {
  CLI::App app{"Inspects, runs, converts and fine-tunes models on the CPU.", "lazulite"};
  app.set_version_flag("--version", LAZULITE_VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "A MODEL is a model's file or a Hugging Face folder. `lazulite COMMAND --help` tells more.\n"
      "Exit status: 0 done, 1 failed, 2 wrong arguments, 3 the compared models differ.");
  for (const auto add :
       {addInfo, addRun, addConvert, addCompare, addBench, addFinetune, addQuantize, addCompile})
    add(app);
  try {
    app.parse(count, words);
  } catch (const CLI::RuntimeError& outcome) {
    return outcome.get_exit_code();
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return kBadUsage;
}

}  // namespace
}  // namespace lz::cli

int main(int count, char** words) {
  try {
    const int status = lz::cli::parseAndRun(count, words);
    if (std::fflush(stdout) != 0) throw lz::FileError("the report cannot be written");
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("lazulite: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lazulite: %s\n", lz::cli::printable(error.what(), "\n").c_str());
  }
  return lz::cli::kFailed;
}
