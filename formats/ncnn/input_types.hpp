// The types of a model's inputs. A .param seldom states them, so they follow from the layers that read them.
#pragma once

#include "formats/ncnn/param_file.hpp"

namespace lz::ncnn_reader {

/// By blob, for each Input layer, and without the batch axis. Sizes that the layers do not fix are free.
std::map<std::string, Type> inputTypes(const std::vector<StoredLayer>& layers);

}  // namespace lz::ncnn_reader
