// The expressions by which a layer takes sizes from its inputs, such as "-1,*(0h,2),1c".
#pragma once

#include <string_view>

#include "lazulite/varp.hpp"

namespace lz::ncnn_reader {

/// An int64 scalar for each entry of the list.
VARPS evaluateSizes(std::string_view expression, const VARPS& blobs);

}  // namespace lz::ncnn_reader
