// Writes the file with every op that tests/express/fixtures/ keeps for later versions to open.
#pragma once

#include <string>

namespace lz::test {

/// STEM.lz has a use of each op, and of each setting of an attribute, from the table of cases.
/// STEM.safetensors has its input and its results.
void writeFixture(const std::string& stem);

}  // namespace lz::test
