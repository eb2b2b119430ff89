#include "core/storage.hpp"

#include <atomic>

#include "core/fork_safe_mutex.hpp"

namespace lz {
namespace {

uint64_t nextStamp() {
  static std::atomic<uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace

Storage::Storage(size_t bytes) : stamp_(nextStamp()) {
  if (bytes > scalar_.size()) block_ = takeTensorMemory(bytes);
  data_ = block_.data != nullptr ? block_.data : scalar_.data();
}

Storage::Storage(const void* data, std::shared_ptr<const void> owner)
    : data_(static_cast<std::byte*>(const_cast<void*>(data))),
      writable_(false),
      stamp_(nextStamp()),
      owner_(std::move(owner)) {}

Storage::~Storage() {
  if (block_.data != nullptr) returnTensorMemory(block_);
}

void Storage::willWrite() {
  stamp_ = nextStamp();
  derived_.clear();
}

StoragePtr Storage::findDerived(uint64_t recipe, uint64_t sources) const {
  const Lock lock(LockRank::Derived);
  for (const Derived& derived : derived_) {
    if (derived.recipe == recipe && derived.sources == sources) return derived.result;
  }
  return nullptr;
}

void Storage::keepDerived(uint64_t recipe, uint64_t sources, StoragePtr result) {
  // Layouts can differ with the input's shape, and shapes have no bound.
  constexpr size_t kMostKept = 6;
  const Lock lock(LockRank::Derived);
  std::erase_if(derived_, [&](const Derived& derived) { return derived.recipe == recipe; });
  if (derived_.size() == kMostKept) derived_.erase(derived_.begin());
  derived_.push_back({recipe, sources, std::move(result)});
}

}  // namespace lz
