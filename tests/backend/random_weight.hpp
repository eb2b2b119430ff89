#pragma once

#include "lazulite/ops/random.hpp"
#include "lazulite/varp.hpp"

namespace lz {

inline VARP weight(const Shape& shape) { return parameter(randomNormal(shape).read()); }

}  // namespace lz
