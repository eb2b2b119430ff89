// `lazulite compile`.
#include "commands.hpp"

namespace lz::cli {

void addCompile(CLI::App& /*app*/) {}

}  // namespace lz::cli
