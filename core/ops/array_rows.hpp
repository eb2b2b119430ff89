// The parts of `arrayOps()`, and the checks that their shape rules share.
#pragma once

#include "core/ops/families.hpp"

namespace lz {

OpRows movementOps();
OpRows indexingOps();
OpRows orderingOps();
OpRows randomOps();
OpRows lossOps();

/// The attribute "axis" of an op on `x`, counted from the front.
int axisOf(const Attributes& attributes, const Type& x);
/// `type` with another size along `axis`.
Type withSize(Type type, int axis, int64_t size);
bool mayEqual(const Shape& a, const Shape& b);
/// The attribute "value" of a `Pad` on `dtype`.
Scalar paddingValue(const Attributes& attributes, DType dtype);

/// The dtype, of float32, float64, int64 and uint64, that holds every value of `dtype`. Kernels that compare
/// or add elements exist for those four only.
DType widened(DType dtype);
void requireWidened(const Type& type, std::string_view role);
void requireIndices(const Type& type, std::string_view role);

/// An attribute that holds one of the values of `Enum` up to `last`.
int64_t choiceOf(const Attributes& attributes, std::string_view name, int64_t last);
template <typename Enum>
Enum choiceOf(const Attributes& attributes, std::string_view name, Enum last) {
  return static_cast<Enum>(choiceOf(attributes, name, static_cast<int64_t>(last)));
}

}  // namespace lz
