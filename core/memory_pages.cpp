#include "core/memory_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "core/memory_pool.hpp"
#include "core/out_of_memory.hpp"

namespace lz {

class MappedPages {
 public:
  static constexpr size_t kHugePage = size_t{2} << 20;

  static size_t roundedUp(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

  /// Linux aligns a mapping of whole huge pages to them.
  explicit MappedPages(size_t bytes)
      : bytes_(roundedUp(std::max<size_t>(bytes, 1), kHugePage)), data_(mapPages(bytes_)) {
#ifdef MADV_HUGEPAGE
    // Clearing a huge page takes about as long as the faults of this many bytes of small ones.
    constexpr size_t kWorthAHugePage = size_t{256} << 10;
    if (bytes >= kWorthAHugePage) ::madvise(data_, bytes_, MADV_HUGEPAGE);
#endif
  }
  ~MappedPages() { ::munmap(data_, bytes_); }
  MappedPages(const MappedPages&) = delete;
  MappedPages& operator=(const MappedPages&) = delete;

  std::byte* data() const { return static_cast<std::byte*>(data_); }

  /// Gives back the whole pages within the range.
  void drop(size_t begin, size_t end) const {
    const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
    begin = roundedUp(begin, page);
    end = end / page * page;
    if (begin < end) ::madvise(data() + begin, end - begin, MADV_DONTNEED);
  }

 private:
  size_t bytes_;
  void* data_;
};

LastingMemory::LastingMemory(size_t mostBytes) : pages_(std::make_shared<MappedPages>(mostBytes)) {}

LastingMemory::~LastingMemory() {
  pages_->drop(used_, MappedPages::roundedUp(used_, MappedPages::kHugePage));
}

std::shared_ptr<std::byte> LastingMemory::take(size_t bytes) {
  const size_t begin = used_;
  used_ += MappedPages::roundedUp(bytes, kAlignment);
  return {pages_->data() + begin,
          [pages = pages_, begin, end = used_](std::byte*) { pages->drop(begin, end); }};
}

ShrinkingMemory::ShrinkingMemory(size_t mostBytes) : pages_(std::make_shared<MappedPages>(mostBytes)) {}

std::byte* ShrinkingMemory::first(size_t bytes) {
  const size_t needed = MappedPages::roundedUp(bytes, MappedPages::kHugePage);
  pages_->drop(needed, used_);
  used_ = needed;
  return pages_->data();
}

}  // namespace lz
