// `lazulite quantize`.
#include "commands.hpp"

namespace lz::cli {

void addQuantize(CLI::App& /*app*/) {}

}  // namespace lz::cli
