// The bytes of a file, memory-mapped, and tensors that read them in place.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "lazulite/tensor.hpp"

namespace lz {

struct FileContents {
  std::span<const std::byte> bytes;
  /// Keeps `bytes` alive.
  std::shared_ptr<const void> owner;
  /// Empty for bytes in memory. A format that spans several files finds the others beside it.
  std::filesystem::path path = {};

  /// Throws a `FileError` with the cause alone; the caller adds the path.
  static FileContents map(const std::filesystem::path& path);
  static FileContents copyOf(std::span<const std::byte> bytes);

  /// The tensor that starts at `offset`. Throws unless it lies within the file and holds valid elements.
  /// It reads the file in place, unless it is small or not aligned.
  Tensor tensorAt(uint64_t offset, const Type& type) const;
};

/// `file.tensorAt` as a copy. From a mapped file, a large one is made only when its elements are first
/// needed, so a weight that is only packed never takes memory.
Tensor copyOfTensorAt(const FileContents& file, uint64_t offset, const Type& type);

/// The file's pages stop counting as the process's memory until they are read again.
void dropResidentPages(const FileContents& file);
/// If `tensor` reads a mapped file, its pages stop counting as the process's memory until they are read
/// again.
void dropResidentPages(const Tensor& tensor);

}  // namespace lz
