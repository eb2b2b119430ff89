// The check that every data set makes of the samples that it is asked for.
#pragma once

#include <span>

#include "core/message.hpp"

namespace lz {

inline void requireSamples(std::string_view dataset, std::span<const int64_t> indices, int64_t size) {
  for (const int64_t index : indices) {
    if (index < 0 || index >= size) fail<IndexError>(dataset, ": no sample ", index, " among ", size);
  }
}

}  // namespace lz
