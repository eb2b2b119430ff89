// Sizes and text of shapes and types.
#include "lazulite/shape.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz {

int64_t elementCount(const Shape& shape) { return productOf(shape, 0, static_cast<int>(shape.size())); }

bool isFixed(const Shape& shape) { return std::find(shape.begin(), shape.end(), kFree) == shape.end(); }

std::string toString(const Shape& shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.size(); ++i) {
    text += message(i == 0 ? "" : ", ", shape[i] == kFree ? "?" : std::to_string(shape[i]));
  }
  return text + "]";
}

bool Type::accepts(const Type& other) const {
  return dtype == other.dtype &&
         std::equal(shape.begin(), shape.end(), other.shape.begin(), other.shape.end(),
                    [](int64_t a, int64_t b) { return mayEqual(a, b); });
}

std::string toString(const Type& type) { return message(type.dtype, type.shape); }

}  // namespace lz
