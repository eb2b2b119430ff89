// The axes of a reduction.
#pragma once

#include "core/attributes.hpp"

namespace lz {

/// The attribute "axes" counted from the front; all axes if it is empty.
Ints reducedAxes(const Attributes& attributes, int rank);
/// `shape` with 1 on each reduced axis.
Shape keptShape(const Attributes& attributes, Shape shape);

}  // namespace lz
