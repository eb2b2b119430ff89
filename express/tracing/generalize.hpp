// From traces of one module at different sizes to one program that takes any size.
#pragma once

#include <vector>

#include "core/program.hpp"

namespace lz {

/// An input dimension that differs between the traces becomes free, and an integer attribute that differs is
/// computed from dimensions. Any other difference is an error that names the op.
Program generalize(const std::vector<const Program*>& traces);

}  // namespace lz
