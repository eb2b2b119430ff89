#include "core/storage.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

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
  data_.store(block_.data != nullptr ? block_.data : scalar_.data(), std::memory_order_relaxed);
}

Storage::Storage(const void* data, std::shared_ptr<const void> owner)
    : data_(static_cast<std::byte*>(const_cast<void*>(data))),
      writable_(false),
      stamp_(nextStamp()),
      owner_(std::move(owner)) {}

Storage::Storage(const void* data, size_t bytes, std::shared_ptr<const FilePart> part)
    : Storage(data, std::move(part)) {
  filePart_ = static_cast<const FilePart*>(owner_.get());
  fileBytes_ = bytes;
}

Storage::~Storage() {
  if (block_.data != nullptr) returnTensorMemory(block_);
}

std::byte* Storage::fetch() const {
  Storage copy(std::max(fileBytes_, kAlignment));
  filePart_->copyTo(copy.block_.data, fileBytes_);
  std::byte* first = nullptr;
  if (!data_.compare_exchange_strong(first, copy.block_.data)) return first;
  block_ = std::exchange(copy.block_, {});
  return block_.data;
}

void Storage::copyTo(void* target, size_t bytes) const {
  if (const std::byte* present = dataIfPresent()) {
    std::memcpy(target, present, bytes);
  } else if (filePart_ != nullptr) {
    filePart_->copyTo(target, bytes);
  }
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

StoragePtr Storage::keepDerived(uint64_t recipe, uint64_t sources, StoragePtr result) {
  // Layouts can differ with the input's shape, and shapes have no bound.
  constexpr size_t kMostKept = 6;
  const Lock lock(LockRank::Derived);
  if (StoragePtr first = findDerived(recipe, sources)) return first;
  std::erase_if(derived_, [&](const Derived& derived) { return derived.recipe == recipe; });
  if (derived_.size() == kMostKept) derived_.erase(derived_.begin());
  return derived_.emplace_back(recipe, sources, std::move(result)).result;
}

}  // namespace lz
