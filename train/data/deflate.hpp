// What zip and gzip files have in common.
#pragma once

#include <cstdint>

namespace lz {

/// Deflate packs no tighter than this, so a file that claims more is refused before memory is taken.
inline constexpr uint64_t kTightestPacking = 1032;

}  // namespace lz
