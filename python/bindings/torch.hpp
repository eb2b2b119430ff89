// Loading TorchScript, which takes the installed PyTorch.
#pragma once

#include "lazulite/module.hpp"
#include "package.hpp"

namespace lz::python {

/// From a path or bytes.
std::shared_ptr<PipelineModule> loadTorchScript(const py::object& source, const LoadOptions& options);

}  // namespace lz::python
