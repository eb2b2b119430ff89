// Checks a file's graphs before any op is converted.
#pragma once

#include <functional>

#include "formats/mnn/graph.hpp"

namespace lz::mnn_reader {

/// Throws for ops without a converter, and for sub-graphs past the limits. Sets how many conversions
/// `reading` has left.
void survey(Reading& reading, const std::function<bool(const StoredOp&)>& hasConverter);

}  // namespace lz::mnn_reader
