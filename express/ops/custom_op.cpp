#include "lazulite/custom_op.hpp"

#include "core/message.hpp"
#include "core/ops/custom.hpp"
#include "express/apply.hpp"
#include "express/op_rules.hpp"
#include "lazulite/ops/creation.hpp"

namespace lz {

struct CustomOp::Code : CustomKernelCode {
  Forward forward;
  Gradient gradient;
};

namespace {

/// A composition's node has its results as operands, before the inputs.
size_t resultOperands(const Attributes& attributes) {
  return attributes.has("results") ? static_cast<size_t>(attributes.integer("results")) : 0;
}

Gradients userGradient(const Expr& node, const VARPS& dys) {
  const auto& code = dynamic_cast<const CustomOp::Code&>(customKernelOf(node.attributes()));
  if (!code.gradient) fail("grad: the op \"", code.name, "\" was defined without a gradient");
  const size_t skipped = resultOperands(node.attributes());
  VARPS inputs = node.inputs();
  inputs.erase(inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(skipped));
  VARPS arriving = dys;
  for (int i = 0; i < node.outputCount(); ++i) {
    if (!arriving[i]) arriving[i] = zerosLike(node.output(i));
  }
  Gradients gradients = code.gradient(inputs, node.outputs(), arriving);
  if (gradients.size() != inputs.size()) {
    fail(code.name, ": its gradient gave ", gradients.size(), " results for ", inputs.size(), " inputs");
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i] || gradients[i].shape() == inputs[i].shape()) continue;
    fail<ShapeError>(code.name, ": gradient ", i, " is ", gradients[i].type(), " but its input is ",
                     inputs[i].type());
  }
  gradients.insert(gradients.begin(), skipped, VARP());
  return gradients;
}

VARPS passResults(const VARPS& operands, const Attributes& attributes) {
  return {operands.begin(), operands.begin() + static_cast<ptrdiff_t>(resultOperands(attributes))};
}

}  // namespace

CustomOp CustomOp::composition(std::string name, Forward forward, Gradient gradient) {
  if (!forward || !gradient) fail(name, ": a composition needs a forward function and a gradient");
  auto code = std::make_shared<Code>();
  code->name = std::move(name);
  code->forward = std::move(forward);
  code->gradient = std::move(gradient);
  return CustomOp(std::move(code));
}

CustomOp CustomOp::kernel(std::string name, ShapeRule shapeRule, Compute compute, Gradient gradient) {
  if (!shapeRule || !compute) fail(name, ": a kernel needs a shape rule and a function that computes it");
  auto code = std::make_shared<Code>();
  code->name = std::move(name);
  code->resultTypes = std::move(shapeRule);
  code->compute = std::move(compute);
  code->gradient = std::move(gradient);
  return CustomOp(std::move(code));
}

VARPS CustomOp::operator()(const VARPS& inputs) const {
  const Attributes attributes = {{"code", ExtensionPtr(code_)}};
  if (!code_->forward) return applyAll(Op::CustomKernel, inputs, attributes);
  VARPS operands = code_->forward(inputs);
  const size_t results = operands.size();
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return applyAll(Op::CustomGradient, operands, attributes.with({"results", results}));
}

RuleRows customOpRules() {
  return {{Op::CustomGradient, nullptr, passResults, userGradient},
          {Op::CustomKernel, nullptr, nullptr, userGradient}};
}

}  // namespace lz
