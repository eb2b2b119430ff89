#include "tests/memory/failing_new.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

namespace lz::test {

static std::atomic<int64_t> allocationsLeft = INT64_MAX;

bool runsOutAfter(int64_t granted, const std::function<void()>& work) {
  struct Restore {
    ~Restore() { allocationsLeft = INT64_MAX; }
  } const restore;
  allocationsLeft = granted;
  try {
    work();
    return false;
  } catch (const std::bad_alloc&) {
    return true;
  }
}

}  // namespace lz::test

// The sanitizers replace every form, so each that can be paired with these must be replaced too.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return lz::test::allocationsLeft-- > 0 ? std::malloc(bytes + (bytes == 0 ? 1 : 0)) : nullptr;
}

void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
