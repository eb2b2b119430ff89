#include "formats/cpp/training_step.hpp"

#include <algorithm>
#include <cmath>

#include "core/message.hpp"
#include "core/passes/passes.hpp"
#include "express/apply.hpp"
#include "express/execution/lowering.hpp"
#include "express/graph/backpropagate.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/optim/optimizers.hpp"
#include "lazulite/random_state.hpp"
#include "train/optim/formulas.hpp"

namespace lz::cpp {
namespace {

void requireValid(const CompiledTraining& options) {
  if (options.loss != "cross_entropy" && options.loss != "mse" && options.loss != "output") {
    fail("there is no loss \"", options.loss, "\"; there are cross_entropy, mse and output");
  }
  if (options.optimizer != "adamw" && options.optimizer != "sgd") {
    fail("there is no optimizer \"", options.optimizer, "\"; there are adamw and sgd");
  }
  if (options.optimizer != "sgd" && options.momentum != 0) fail("a momentum is for the optimizer sgd");
  for (const double setting : {options.learningRate, options.momentum, options.weightDecay.value_or(0)}) {
    if (!std::isfinite(setting) || setting < 0) {
      fail("the learning rate, momentum and weight decay must be finite and at least 0, not ", setting);
    }
  }
}

class StepBuilder {
 public:
  StepBuilder(const Model& model, const CompiledTraining& options, Routines& routines, Leaves& leaves)
      : model_(model),
        options_(options),
        graph_(model.training ? *model.training
                              : ModelGraph{withMode(model.eval.program, true), model.eval.slots}),
        routines_(routines),
        leaves_(leaves),
        rate_(addState(Tensor::scalar(options.learningRate, DType::Float32))) {}

  std::optional<Program> build(Obstacles& obstacles) {
    const VARP output = forward(obstacles);
    if (!obstacles.empty()) return std::nullopt;
    const VARP loss = cast(lossOf(output), DType::Float32);
    VARPS roots = {loss, pause({loss})};
    const VARPS gradients =
        outputOf(loss).tracked ? backpropagate({loss}, {onesLike(loss)}, trained_) : VARPS();
    if (std::ranges::none_of(gradients, [](const VARP& gradient) { return !!gradient; })) {
      fail("the loss depends on no trainable parameter");
    }
    roots.push_back(pause({}));  // marks where the updates begin
    if (key_) next_.emplace_back(key_, key_ + randomOps_);
    options_.optimizer == "sgd" ? addSgd(gradients) : addAdamW(gradients);

    const size_t firstPair = roots.size();
    for (const auto& [old, next] : next_) roots.insert(roots.end(), {old, cast(next, old.dtype())});
    Program program = programOver(leaves_.placeholders(), roots);
    for (size_t i = firstPair; i < roots.size(); i += 2)
      program.updates.push_back({program.outputs[i], program.outputs[i + 1]});
    const int marker = producersOf(program)[program.outputs[firstPair - 1]];
    program.instructions.erase(program.instructions.begin() + marker);
    program.outputs.resize(1);
    return scheduleUpdates(std::move(program), marker);
  }

 private:
  static VARP pause(const VARPS& after) {
    return {makeNode(Op::Pause, Role::Value, after, {}, {{DType::Bool, {0}}}), 0};
  }

  VARP addState(Tensor initial, std::string name = {}, bool tracked = false) {
    leaves_.states.push_back(placeholder(initial.type(), tracked));
    routines_.states.push_back({std::move(name), std::move(initial)});
    return leaves_.states.back();
  }

  VARP addInput(const std::string& name, const Type& type) {
    std::unordered_set<std::string> taken(model_.inputNames.begin(), model_.inputNames.end());
    routines_.inputs.push_back({claimName(name, taken), type});
    return leaves_.inputs.emplace_back(placeholder(type, false));
  }

  VARP forward(Obstacles& obstacles) {
    const Program& program = graph_.program;
    if (program.outputs.empty()) fail("the model has no output to train on");
    std::vector<bool> isMoved(program.values.size());
    for (const Instruction& instruction : program.instructions) {
      randomOps_ += isRandom(instruction.op, instruction.attributes) ? 1 : 0;
      for (const Effect& effect : effectsOf(instruction.op, instruction.attributes))
        isMoved[instruction.inputs[effect.input]] = true;
    }
    if (randomOps_ > 0)
      key_ = addState(Tensor::scalar(static_cast<int64_t>(drawRandomKeys(0)), DType::Int64));

    ValueIds wanted = {program.outputs[0]};
    VARPS buffers;
    for (size_t i = 0; i < graph_.slots.size(); ++i) {
      const ModelSlot& slot = model_.slots[graph_.slots[i]];
      const ValueId id = program.inputs[graph_.inputCount() + i];
      const bool trains = slot.value.kind() == Kind::Parameter && slot.value.requiresGrad();
      if (!trains && !isMoved[id]) continue;
      const VARP state = leaves_.slots[graph_.slots[i]] = addState(slot.value.read(), slot.name, trains);
      (trains ? trained_ : buffers).push_back(state);
      if (!trains) wanted.push_back(id);
    }
    const VARPS values = replayFixed(program, leaves_.operandsOf(model_, graph_), wanted, key_, obstacles);
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (!values[i + 1].isSame(buffers[i])) next_.emplace_back(buffers[i], values[i + 1]);
    }
    return values[0];
  }

  VARP lossOf(const VARP& output) {
    if (options_.loss == "output") return mean(output);
    if (options_.loss == "mse") return mseLoss(output, addInput("targets", output.type()));
    Shape shape = output.shape();
    if (shape.empty())
      fail<ShapeError>("cross_entropy needs an output with an axis of classes, not one number");
    shape.erase(shape.begin() + (shape.size() > 1 ? 1 : 0));
    return crossEntropy(output, addInput("labels", {DType::Int64, shape}));
  }

  /// `formula` changes a parameter and its `stateCount` tensors of state, which start as zeros.
  template <typename Coefficients>
  void updateEach(const VARPS& gradients, size_t stateCount,
                  void (*formula)(VARP&, const VARP&, VARPS&, const Coefficients&),
                  const Coefficients& coefficients) {
    for (size_t i = 0; i < trained_.size(); ++i) {
      if (!gradients[i]) continue;
      VARPS old(stateCount);
      for (VARP& each : old) each = addState(Tensor::zeros(trained_[i].type()));
      VARPS state = old;
      VARP parameter = trained_[i];
      formula(parameter, gradients[i], state, coefficients);
      for (size_t k = 0; k < stateCount; ++k) next_.emplace_back(old[k], state[k]);
      next_.emplace_back(trained_[i], parameter);
    }
  }

  void addSgd(const VARPS& gradients) {
    const auto unlessZero = [](double value) { return value != 0 ? scalar(value) : VARP(); };
    updateEach(gradients, options_.momentum != 0 ? 1 : 0, updateBySgd,
               {rate_, unlessZero(options_.weightDecay.value_or(0)), unlessZero(options_.momentum)});
  }

  /// `Adam` works its coefficients out between steps. Here no host does, so they are part of the graph.
  void addAdamW(const VARPS& gradients) {
    const AdamOptions adam;
    const VARP stepsBefore = addState(Tensor::scalar(0, DType::Float64));
    const VARP step = next_.emplace_back(stepsBefore, stepsBefore + 1).second;
    const VARP correction = sqrt(-expm1(step * std::log(adam.beta2)));
    updateEach(gradients, 2, updateByAdam,
               {.stepSize = rate_ * cast(correction / -expm1(step * std::log(adam.beta1)), DType::Float32),
                .epsilon = cast(correction * adam.epsilon, DType::Float32),
                .firstWeight = scalar(1 - adam.beta1),
                .secondWeight = scalar(1 - adam.beta2),
                .kept = 1 - rate_ * options_.weightDecay.value_or(0.01)});
  }

  const Model& model_;
  const CompiledTraining& options_;
  ModelGraph graph_;
  Routines& routines_;
  Leaves& leaves_;
  VARP rate_;
  VARP key_;
  int64_t randomOps_ = 0;
  VARPS trained_;
  /// States, each with its contents after the step.
  std::vector<std::pair<VARP, VARP>> next_;
};

}  // namespace

std::optional<Program> trainingStep(const Model& model, const CompiledTraining& options, Routines& routines,
                                    Leaves& leaves, Obstacles& obstacles) {
  requireValid(options);
  return StepBuilder(model, options, routines, leaves).build(obstacles);
}

}  // namespace lz::cpp
