// The MNN format: one FlatBuffers file with the graph and, as a rule, its weights.
#pragma once

#include "express/files/model_format.hpp"

namespace lz {

ModelFormat mnnFormat();

/// Each with a note on its limits.
std::map<std::string, std::string> builtInMnnOps();

}  // namespace lz
