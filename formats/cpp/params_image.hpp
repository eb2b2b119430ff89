// The contents of a .params file while it is put together.
#pragma once

#include <map>

#include "formats/cpp/routines.hpp"

namespace lz::cpp {

class ParamsImage {
 public:
  explicit ParamsImage(const std::vector<State>& states);

  size_t offsetOfState(size_t index) const { return stateOffsets_[index]; }
  /// Returns its offset. Equal constants share one.
  size_t addConstant(const Tensor& contents);
  /// Writes the header. The fingerprint that it returns stands for `code` and for these contents.
  uint64_t seal(std::string_view code);
  const std::string& bytes() const { return bytes_; }

 private:
  size_t append(const void* data, size_t size);

  std::string bytes_;
  std::vector<size_t> stateOffsets_;
  size_t listOffset_ = 0;
  size_t listBytes_ = 0;
  /// Offsets, by a hash of the contents.
  std::map<uint64_t, size_t> constants_;
};

}  // namespace lz::cpp
