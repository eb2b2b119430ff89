// Shapes, and a tensor's type: its dtype with its shape.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lazulite/dtype.hpp"

namespace lz {

using Shape = std::vector<int64_t>;
/// A list of axes or of per-axis sizes. A negative axis counts from the last.
using Ints = std::vector<int64_t>;

/// A dimension of an input, or of a formula over it, that is not fixed until the input is written.
inline constexpr int64_t kFree = -1;
inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

/// The product of the dimensions, or `kFree` if one is free. Throws past `kMaxElements`.
int64_t elementCount(const Shape& shape);
bool isFixed(const Shape& shape);
/// "[8, 3, 56, 56]", with "?" for a free dimension.
std::string toString(const Shape& shape);

struct Type {
  DType dtype = DType::Float32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return elementCount(shape); }
  size_t bytes() const { return static_cast<size_t>(count()) * byteSize(dtype); }
  /// Whether `other` has this dtype and rank, and agrees in every dimension that both fix.
  bool accepts(const Type& other) const;
  bool operator==(const Type&) const = default;
};

/// "float32[8, 3]".
std::string toString(const Type& type);

}  // namespace lz
