// The safetensors format's row in the table of formats.
#pragma once

#include "express/files/model_format.hpp"

namespace lz {

/// Saves a module's parameters and buffers. Loading one as a model is an error that says what to do.
ModelFormat safetensorsFormat();

}  // namespace lz
