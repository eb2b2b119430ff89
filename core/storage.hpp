// The memory behind a Tensor, and what has been derived from its contents.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "core/memory_pool.hpp"

namespace lz {

class Storage;
using StoragePtr = std::shared_ptr<Storage>;

/// The part of a mapped file that holds a tensor.
class FilePart {
 public:
  virtual ~FilePart() = default;
  /// Its first `bytes`. Throws if the file has changed since it was opened.
  virtual void copyTo(void* target, size_t bytes) const = 0;
  /// Its pages stop counting as the process's memory until they are read again.
  virtual void dropPages() const = 0;
};

class Storage {
 public:
  explicit Storage(size_t bytes);
  /// Read-only memory that `owner` keeps alive.
  Storage(const void* data, std::shared_ptr<const void> owner);
  /// Read-only contents in a file: at `data`, or if that is null, in a copy that is made when it is needed.
  Storage(const void* data, size_t bytes, std::shared_ptr<const FilePart> part);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::byte* data() const {
    std::byte* present = dataIfPresent();
    return present != nullptr || filePart_ == nullptr ? present : fetch();
  }
  /// Null while the contents have not been copied from their file.
  std::byte* dataIfPresent() const { return data_.load(std::memory_order_acquire); }
  /// The size of such contents, or else 0.
  size_t absentBytes() const { return dataIfPresent() == nullptr ? fileBytes_ : 0; }
  /// Reads the first `bytes` without making the rest present.
  void copyTo(void* target, size_t bytes) const;
  /// Null unless the contents come from a file.
  const FilePart* filePart() const { return filePart_; }
  bool isWritable() const { return writable_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  /// Stands for the present contents: no other storage has it, nor this one after a write.
  uint64_t stamp() const { return stamp_; }
  /// To be called by the only holder, before it writes.
  void willWrite();

  /// Packed or folded weights live here, so that all plans share them and they go when the weight does.
  /// `recipe` says how one is made, and `sources` from which contents.
  StoragePtr findDerived(uint64_t recipe, uint64_t sources) const;
  /// Returns the one that is kept, which is another thread's if that came first.
  StoragePtr keepDerived(uint64_t recipe, uint64_t sources, StoragePtr result);

 private:
  struct Derived {
    uint64_t recipe;
    uint64_t sources;
    StoragePtr result;
  };

  std::byte* fetch() const;

  mutable std::atomic<std::byte*> data_;
  mutable MemoryBlock block_;
  const FilePart* filePart_ = nullptr;
  size_t fileBytes_ = 0;
  bool writable_ = true;
  uint64_t stamp_;
  std::shared_ptr<const void> owner_;
  std::vector<Derived> derived_;
  /// A scalar needs no block.
  alignas(8) std::array<std::byte, 8> scalar_{};
};

}  // namespace lz
