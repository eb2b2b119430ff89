// Gathers the kernels of the array ops.
#include "backend/arrays/rows.hpp"

#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/shape_math.hpp"

namespace lz {

KernelRows arrayKernels() {
  KernelRows rows;
  for (const KernelRows& part : {movementKernels(), lookupKernels(), gatherKernels(), argMaxKernels(),
                                 sortKernels(), scanKernels(), randomKernels(), ctcKernels()}) {
    rows.insert(rows.end(), part.begin(), part.end());
  }
  return rows;
}

AroundAxis::AroundAxis(const Attributes& attributes, const Type& type)
    : axis(axisOf(attributes, type)),
      outer(productOf(type.shape, 0, axis)),
      size(type.shape[axis]),
      inner(productOf(type.shape, axis + 1, type.rank())) {}

void failIndex(std::string_view role, int64_t index, int64_t size) {
  fail<IndexError>(role, " ", index, " is out of range for an axis of size ", size);
}

}  // namespace lz
