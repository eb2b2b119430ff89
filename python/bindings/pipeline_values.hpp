// A pipeline's values to and from Python's.
#pragma once

#include "arrays.hpp"
#include "lazulite/pipeline_value.hpp"

namespace lz::python {

/// Arrays become tensors, bytes a uint8 vector, and paths text.
pipelines::Value pipelineValueOf(py::handle object);
/// Tensors become NumPy arrays.
py::object pipelineObjectOf(const pipelines::Value& value);

}  // namespace lz::python
