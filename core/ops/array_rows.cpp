// Gathers the rows of the array ops.
#include "core/ops/array_rows.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz {

OpRows arrayOps() {
  OpRows rows;
  for (const OpRows& part : {movementOps(), indexingOps(), orderingOps(), randomOps(), lossOps()}) {
    rows.insert(rows.end(), part.begin(), part.end());
  }
  return rows;
}

int axisOf(const Attributes& attributes, const Type& x) {
  return normalizeAxis(attributes.integer("axis"), x.rank());
}

Type withSize(Type type, int axis, int64_t size) {
  type.shape[axis] = size;
  return type;
}

bool mayEqual(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](int64_t x, int64_t y) { return mayEqual(x, y); });
}

DType widened(DType dtype) {
  if (dtype == DType::Float64 || dtype == DType::UInt64) return dtype;
  return isFloating(dtype) ? DType::Float32 : DType::Int64;
}

void requireWidened(const Type& type, std::string_view role) {
  if (type.dtype != widened(type.dtype)) {
    fail<TypeError>(role, " must be float32, float64, int64 or uint64, not ", type);
  }
}

void requireIndices(const Type& type, std::string_view role) {
  if (type.dtype != DType::Int64) fail<TypeError>(role, " must be integers, not ", type);
}

int64_t choiceOf(const Attributes& attributes, std::string_view name, int64_t last) {
  const int64_t choice = attributes.integer(name);
  if (choice < 0 || choice > last) fail("there is no ", name, " number ", choice);
  return choice;
}

}  // namespace lz
