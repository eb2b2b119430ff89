// The memory behind a Tensor, and what has been derived from its contents.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/memory_pool.hpp"

namespace lz {

class Storage;
using StoragePtr = std::shared_ptr<Storage>;

class Storage {
 public:
  explicit Storage(size_t bytes);
  /// Read-only memory that `owner` keeps alive.
  Storage(const void* data, std::shared_ptr<const void> owner);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::byte* data() const { return data_; }
  bool isWritable() const { return writable_; }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  /// Stands for the present contents: no other storage has it, nor this one after a write.
  uint64_t stamp() const { return stamp_; }
  /// To be called by the only holder, before it writes.
  void willWrite();

  /// Packed or folded weights live here, so that all plans share them and they go when the weight does.
  /// `recipe` says how one is made, and `sources` from which contents.
  StoragePtr findDerived(uint64_t recipe, uint64_t sources) const;
  void keepDerived(uint64_t recipe, uint64_t sources, StoragePtr result);

 private:
  struct Derived {
    uint64_t recipe;
    uint64_t sources;
    StoragePtr result;
  };

  std::byte* data_;
  MemoryBlock block_;
  bool writable_ = true;
  uint64_t stamp_;
  std::shared_ptr<const void> owner_;
  std::vector<Derived> derived_;
  /// A scalar needs no block.
  alignas(8) std::array<std::byte, 8> scalar_{};
};

}  // namespace lz
