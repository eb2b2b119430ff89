// The ONNX format's row in the table of formats.
#pragma once

#include <map>
#include <string>

#include "express/files/model_format.hpp"

namespace lz {

ModelFormat onnxFormat();

/// The ops with a converter of their own, each with a note on its limits.
std::map<std::string, std::string> builtInOnnxOps();

}  // namespace lz
