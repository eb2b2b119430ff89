// Checks of a layer's settings, made where the layer is built rather than where it is first called.
#pragma once

#include "core/message.hpp"

namespace lz {

inline void requireAtLeast(int64_t least, std::string_view layer, std::string_view setting, int64_t value) {
  if (value < least) fail<ShapeError>(layer, ": ", setting, " must be at least ", least, ", not ", value);
}

inline void requireDivides(std::string_view layer, int64_t parts, std::string_view partName, int64_t whole,
                           std::string_view wholeName) {
  if (parts < 1 || whole % parts != 0) {
    fail<ShapeError>(layer, ": ", whole, " ", wholeName, " do not split evenly into ", parts, " ", partName);
  }
}

inline void requireProbability(std::string_view layer, double value) {
  if (!(value >= 0 && value <= 1)) fail(layer, ": a probability must be from 0 to 1, not ", value);
}

}  // namespace lz
