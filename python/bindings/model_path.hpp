// Where a model is, from what Python was given.
#pragma once

#include <filesystem>

#include "package.hpp"

namespace lz::python {

/// A path as it is. For a name on the Hugging Face hub, the folder that it was downloaded to.
std::filesystem::path modelPath(const py::object& source);

}  // namespace lz::python
