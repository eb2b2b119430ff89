// The plainest training step, so that the engine is tested without an optimizer.
#pragma once

#include "express/step.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz::test {

inline void descend(const VARP& loss, const VARPS& parameters, float rate) {
  StepRequest request{.rule = 1, .update = [](std::vector<TargetUpdate>& updates) {
                        for (TargetUpdate& next : updates)
                          next.parameter = next.parameter - next.operands[0] * next.gradient;
                      }};
  const VARP operand = constant(Tensor::scalar(rate, parameters[0].dtype()));
  for (const VARP& each : parameters) request.targets.push_back({.parameter = each, .operands = {operand}});
  runStep(loss, request);
}

}  // namespace lz::test
