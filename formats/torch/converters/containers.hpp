// What the converters of Python's operators need of lists.
#pragma once

#include "formats/torch/value.hpp"

namespace lz::torch_reader {

inline constexpr int64_t kMostListItems = 16'384;

/// Python's `first + second`.
Value joinedLists(const Value& first, const Value& second);

}  // namespace lz::torch_reader
