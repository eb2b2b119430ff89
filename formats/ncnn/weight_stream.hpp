// A .bin file: the layers' weights one after the other, with no names or sizes.
#pragma once

#include <string>

#include "express/files/file_contents.hpp"

namespace lz::ncnn_reader {

/// A tagged weight starts with four bytes that say how it is coded. A plain one is float32.
enum class Coding : uint8_t { Tagged, Plain };

class WeightStream {
 public:
  /// The weights follow a zero byte in `param` or else, if it has a path, are in the .bin file beside it.
  WeightStream(const FileContents& param, size_t textSize);

  /// float32, or int8 codes.
  Tensor next(const Shape& shape, Coding coding);
  /// Throws if weights are left over.
  void requireEnd() const;

 private:
  Tensor take(const Type& type);

  FileContents file_;
  /// What errors call the weights.
  std::string title_;
  /// Why there are none, which matters only once a layer asks.
  std::string absence_;
  size_t position_ = 0;
};

}  // namespace lz::ncnn_reader
