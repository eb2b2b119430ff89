// One call of a model in eval mode, with a variable for every inner tensor.
#pragma once

#include "express/model.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {

struct UnrolledCall {
  /// Inputs that may be left out get their defaults.
  UnrolledCall(const PipelineModule& module, const NamedVariables& inputs);

  const Program& program() const { return model.eval.program; }

  Model model;
  /// By the program's value. They are lazy, and their shapes are fixed.
  VARPS values;
};

}  // namespace lz
