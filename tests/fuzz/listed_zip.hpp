// Builds a zip round an input, since a zip's checksums would turn away nearly every mutation.
#pragma once

#include "tests/fuzz/readers.hpp"
#include "train/data/zip_writer.hpp"

namespace lz::fuzz {

/// The path of a zip. An input that is one stays as it is. Any other lists an entry on each line: its name, a
/// space, and its text or else "*N" for N bytes of zeros. `others` are added, unless it has their names.
std::filesystem::path zipListedBy(Bytes input, const std::vector<ZipEntry>& others = {});

}  // namespace lz::fuzz
