// PyTorch's archives as a row of the table of formats.
#pragma once

#include <map>
#include <string>

#include "express/files/model_format.hpp"

namespace lz {

ModelFormat torchFormat();

/// Each with a note on its limits.
std::map<std::string, std::string> builtInTorchOps();

}  // namespace lz
