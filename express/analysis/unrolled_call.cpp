#include "express/analysis/unrolled_call.hpp"

#include "lazulite/grad.hpp"

namespace lz {

UnrolledCall::UnrolledCall(const PipelineModule& module, const NamedVariables& inputs)
    : model(module.model()) {
  // A model that gives its inputs back checks them, orders them and fills in defaults as this one does.
  Model echo{.inputNames = model.inputNames, .outputNames = model.inputNames, .metadata = model.metadata};
  for (size_t i = 0; i < model.inputNames.size(); ++i)
    echo.eval.program.addInput(program().typeOf(program().inputs[i]));
  echo.eval.program.outputs = echo.eval.program.inputs;
  const GradMode noGradients(false);
  VARPS operands = PipelineModule(std::move(echo)).forwardByName(inputs);
  for (const int slot : model.eval.slots) operands.push_back(model.slots[slot].value);
  values = replayAll(program(), operands);
}

}  // namespace lz
