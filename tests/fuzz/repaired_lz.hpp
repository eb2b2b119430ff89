// Lets a changed .lz file or checkpoint past its checksums, to the checks behind them.
#pragma once

#include <vector>

#include "tests/fuzz/readers.hpp"

namespace lz::fuzz {

/// With the checksums of the header, the graph and each tensor repaired, as far as they can be found.
std::vector<std::byte> repairedLz(Bytes input);

}  // namespace lz::fuzz
