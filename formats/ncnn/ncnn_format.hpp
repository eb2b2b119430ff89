// The ncnn format: a .param text and the weights in its .bin.
#pragma once

#include "express/files/model_format.hpp"

namespace lz {

ModelFormat ncnnFormat();

/// Each with a note on its limits.
std::map<std::string, std::string> builtInNcnnLayers();

}  // namespace lz
