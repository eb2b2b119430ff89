// Reads tensors that lie in an archive's entries with any strides.
#pragma once

#include <map>
#include <string>

#include "train/data/zip_reader.hpp"

namespace lz::torch_reader {

struct StridedPlace {
  std::string entry;
  Type type;
  /// Both in elements.
  int64_t offset = 0;
  Ints strides = {};
};

class StridedTensors {
 public:
  explicit StridedTensors(const ZipReader& zip) : zip_(zip) {}

  /// Row-major. Each entry is unpacked once, and a tensor that is row-major there is not copied.
  Tensor read(const StridedPlace& place);

 private:
  const ZipReader& zip_;
  std::map<std::string, FileContents> unpacked_;
  /// A stride of 0 repeats elements, so the copies get this much more than what was unpacked.
  uint64_t bytesLeftToCopy_ = uint64_t{1} << 28;
};

}  // namespace lz::torch_reader
