// Counter-based random numbers: word number `index` of a stream is a hash of the stream's key and `index`.
#pragma once

#include <cstdint>

namespace lz {

/// Fills `out` with the words from number `first` on.
void randomWords(uint64_t key, int64_t first, int64_t count, uint32_t* out);
/// The same words as numbers in [0, 1).
void randomFloats(uint64_t key, int64_t first, int64_t count, float* out);
/// Whether each of those numbers is below `probability`.
void randomMask(uint64_t key, int64_t first, int64_t count, double probability, bool* out);

}  // namespace lz
