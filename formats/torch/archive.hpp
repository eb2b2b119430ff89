// Reads the archive that `torch.export.save` writes.
#pragma once

#include "formats/torch/stored_program.hpp"
#include "train/data/zip_reader.hpp"

namespace lz::torch_reader {

/// `root` is the folder that holds everything, with its slash. No pickle is ever opened.
StoredProgram readArchive(const ZipReader& zip, const std::string& root);

}  // namespace lz::torch_reader
