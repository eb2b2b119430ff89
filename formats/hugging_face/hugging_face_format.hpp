// The row of Hugging Face folders in the table of formats.
#pragma once

#include "express/files/model_format.hpp"

namespace lz {

ModelFormat huggingFaceFormat();

}  // namespace lz
