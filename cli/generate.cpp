// Generating text with `lazulite run`.
#include "commands.hpp"

namespace lz::cli {

Generation addGeneration(CLI::App& /*run*/) {
  return [](const Arguments&) { return std::optional<int>(); };
}

}  // namespace lz::cli
