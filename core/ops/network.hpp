// The families of rows that make up `networkOps`, and the checks that they share.
#pragma once

#include "core/ops/families.hpp"

namespace lz {

OpRows linalgOps();
OpRows convOps();
OpRows poolOps();

/// The kernels compute in float32 or float64; the op functions cast to one of them.
void requireWideFloat(const Type& type, std::string_view role);
/// Throws unless `type` can have this dtype and shape.
void requireType(const Type& type, const Type& expected, std::string_view role);

}  // namespace lz
