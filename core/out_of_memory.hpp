// What stands between a want of memory and its exception. OpenMP, oneDNN, OpenBLAS and the C library end the
// process when an allocation of theirs fails, so we look for room before we call them.
#pragma once

#include <cstddef>
#include <new>

namespace lz {

/// Returns the pool's idle memory to the system, and whether there was any.
bool gaveBackIdleMemory();

/// Whether the process could take this much more, once idle memory has been given back.
bool hasRoomFor(size_t bytes);
/// Throws `std::bad_alloc` unless it could.
void requireRoomFor(size_t bytes);

/// Zeroed pages for `munmap` to free. They never take the last of what the process may have.
void* mapPages(size_t bytes);

/// `work()`, once more if memory ran out while some lay idle.
template <typename Work>
auto usingIdleMemory(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    if (!gaveBackIdleMemory()) throw;
  }
  return work();
}

}  // namespace lz
