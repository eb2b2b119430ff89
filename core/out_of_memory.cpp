#include "core/out_of_memory.hpp"

#include <sys/mman.h>

namespace lz {
namespace {

void* tryToMap(size_t bytes) {
  return ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

bool canMap(size_t bytes) {
  void* pages = tryToMap(bytes);
  return pages != MAP_FAILED && ::munmap(pages, bytes) == 0;
}

}  // namespace

bool hasRoomFor(size_t bytes) { return canMap(bytes) || (gaveBackIdleMemory() && canMap(bytes)); }

void requireRoomFor(size_t bytes) {
  if (!hasRoomFor(bytes)) throw std::bad_alloc();
}

void* mapPages(size_t bytes) {
  // For the small allocations of the other libraries. The heap grows by up to 1 MB at a time.
  constexpr size_t kLeftOver = size_t{4} << 20;
  requireRoomFor(bytes + kLeftOver);
  void* pages = tryToMap(bytes);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return pages;
}

}  // namespace lz
