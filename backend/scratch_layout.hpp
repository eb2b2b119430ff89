// Divides a kernel's scratch memory into arrays.
#pragma once

#include "backend/kernel.hpp"
#include "core/shape_math.hpp"

namespace lz {

/// Equal arrays in the scratch memory, such as one for each thread. Each starts on a cache line.
template <typename T>
struct ScratchArray {
  int64_t offset = 0;
  int64_t stride = 0;

  T* in(const Buffers& buffers, int64_t copy = 0) const {
    return reinterpret_cast<T*>(buffers.scratch + offset + copy * stride);
  }
};

class ScratchLayout {
 public:
  template <typename T>
  ScratchArray<T> add(int64_t count, int64_t copies = 1) {
    const ScratchArray<T> array{bytes_, roundUp(count * static_cast<int64_t>(sizeof(T)), 64)};
    bytes_ += array.stride * copies;
    return array;
  }
  size_t bytes() const { return static_cast<size_t>(bytes_); }

 private:
  int64_t bytes_ = 0;
};

}  // namespace lz
