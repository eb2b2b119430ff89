// Files for the readers that take a path.
#pragma once

#include <filesystem>
#include <string_view>

#include "tests/fuzz/readers.hpp"

namespace lz::fuzz {

/// Writes a new file into a folder that the process removes when it ends, and returns its path.
std::filesystem::path scratchFile(std::string_view name, Bytes contents);

}  // namespace lz::fuzz
