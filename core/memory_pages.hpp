// Memory in huge pages for a loaded model's first run, whose time goes largely to page faults.
#pragma once

#include <cstddef>
#include <memory>

namespace lz {

class MappedPages;

/// Hands one thread blocks that are written once and then kept, such as packed weights. They lie side by
/// side, so that small ones share huge pages.
class LastingMemory {
 public:
  /// The blocks, each rounded up to 64 bytes, take at most `mostBytes`. That is only address space.
  explicit LastingMemory(size_t mostBytes);
  ~LastingMemory();
  LastingMemory(const LastingMemory&) = delete;
  LastingMemory& operator=(const LastingMemory&) = delete;

  /// A block gives its pages back when its last owner goes.
  std::shared_ptr<std::byte> take(size_t bytes);

 private:
  std::shared_ptr<MappedPages> pages_;
  size_t used_ = 0;
};

/// Working memory for jobs that come largest first. None of it stays behind in a pool.
class ShrinkingMemory {
 public:
  explicit ShrinkingMemory(size_t mostBytes);

  /// The first `bytes`. The pages after them are given back.
  std::byte* first(size_t bytes);

 private:
  std::shared_ptr<MappedPages> pages_;
  size_t used_ = 0;
};

}  // namespace lz
