// Runs a training step: everything that can fail comes before the first write.
#include "express/step.hpp"

#include <cmath>

#include "backend/team.hpp"
#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/execution/lowering.hpp"
#include "express/execution/memory_budget.hpp"
#include "express/execution/step_program.hpp"
#include "express/graph/backpropagate.hpp"
#include "express/graph/context.hpp"
#include "express/graph/formula.hpp"
#include "express/graph/slot.hpp"

namespace lz {
namespace {

VARP checkedLoss(const VARP& loss) {
  VARP value = currentValue(loss, Freshness::AllSlots);
  const Type& type = declaredType(value);
  if (!isFloating(type.dtype) || type.count() != 1) {
    fail<ShapeError>("step: the loss is ", type, " but must be one floating-point number; take its mean");
  }
  if (value.node()->spent) failAlreadyStepped();
  if (!outputOf(value).tracked) {
    fail("step: the loss does not depend on a trainable parameter, or was built with gradients off");
  }
  return value;
}

/// What reading the loss left behind, or else a new capture.
EarlierRead forwardPassOf(const VARP& loss) {
  const Lock lock(LockRank::Graph);
  if (!loss) return {Capture({}, Capture::Purpose::Step)};
  if (const std::shared_ptr<EarlierRead> earlier = std::move(loss.node()->earlierRead)) {
    earlier->capture.restoreRoot(loss.node());
    const std::vector<NodePtr>& nodes = earlier->capture.nodes();
    if (std::none_of(nodes.begin(), nodes.end(), [](const NodePtr& node) { return node->spent; })) {
      return std::move(*earlier);
    }
  }
  return {Capture({loss}, Capture::Purpose::Step)};
}

class Step {
 public:
  Step(const VARP& loss, const StepRequest& request) : request_(request), forward_(forwardPassOf(loss)) {
    const std::shared_ptr<Executor>& scoped = context().executor;
    executor_ = loss ? executorOf(*loss.node()) : scoped ? scoped : Executor::global();
    layOut();
  }

  std::vector<size_t> run() {
    try {
      return planAndRun();
    } catch (const std::bad_alloc&) {
      if (forward_) forward_->capture.cancelEffects();
      throw;
    }
  }

 private:
  std::vector<size_t> planAndRun() {
    Executor::State& state = executor_->state();
    // Waiting keeps the thread count, and so every bit of the result, the same in each step.
    const TeamLease team(state.threads, TeamLease::IfBusy::Wait);
    const size_t budget = state.memoryBudget;
    hasher_.add(budget);
    const CachedPlanPtr entry =
        state.planFor(hasher_.digest(), team.threads(), [&](CachedPlan& fresh, const PlanOptions& options) {
          Program program = inlineComposites(stepProgram(forward_->capture, request_, layout_, fresh));
          return budget == 0 ? compile(std::move(program), options)
                             : compileWithinBudget(budget, std::move(program), options);
        });
    if (const CachedPlanPtr readPlan = forward_->readPlan.lock()) {
      const Lock lock(LockRank::Plans);
      readPlan->followedBy = entry;
    }

    std::vector<size_t> participants = entry->participants;
    const bool resumes = forward_->pausedRun && forward_->stepPlan == entry;
    if (!resumes) forward_->pausedRun.reset();
    const std::unique_ptr<Run> run =
        resumes ? std::move(forward_->pausedRun) : std::make_unique<Run>(entry->plan);
    runForward(*run, resumes);
    run->runToFirstWrite();
    forward_->capture.spend(entry->trainedLeaves);
    forward_.reset();
    overwrite(*run);
    const Plan& plan = *entry->plan;
    state.noteRun(plan, plan.steps.size() - (resumes ? plan.pause : 0));
    return participants;
  }

  PlanPtr compileWithinBudget(size_t megabytes, Program program, const PlanOptions& options) const {
    try {
      return compileWithin(megabytes, std::move(program), options, inputs());
    } catch (const Error&) {
      forward_->capture.cancelEffects();
      throw;
    }
  }

  int addInput(const VARP& variable) {
    layout_.extraInputs.push_back(variable);
    hasher_.addType(declaredType(variable));
    slots_.push_back(variable.node()->role == Role::Slot ? variable.node().get() : nullptr);
    return static_cast<int>(slots_.size() - 1);
  }

  void layOut() {
    const std::vector<Capture::Leaf>& leaves = forward_->capture.leaves();
    hasher_.add(forward_->capture.key().low, forward_->capture.key().high, request_.rule);
    slots_.resize(leaves.size());
    const Lock lock(LockRank::Graph);
    const Walk parameters;
    for (size_t i = 0; i < request_.targets.size(); ++i) {
      const VARP& parameter = request_.targets[i].parameter;
      if (parameter.kind() != Kind::Parameter) fail("step: \"", parameter.name(), "\" is not a parameter");
      if (!parameter.requiresGrad()) continue;
      if (!parameters.mark(*parameter.node())) fail("step: \"", parameter.name(), "\" is listed twice");
      parameter.node()->position = static_cast<int>(layout_.targets.size());
      layout_.targets.push_back({.index = i, .inputs = {-1}});
    }
    for (int i = 0; i < std::ssize(leaves); ++i) {
      const NodePtr* slot = slotUnder(*leaves[i].node);
      if (slot == nullptr || !parameters.has(**slot)) continue;
      StepLayout::Target& target = layout_.targets[(*slot)->position];
      if (leaves[i].node->output().tracked) target.versions.push_back(i);
      if ((*slot)->slot->version.lock() != leaves[i].node) continue;
      target.inputs[0] = i;
      slots_[i] = slot->get();
    }
    const Walk shared;
    for (StepLayout::Target& target : layout_.targets) layOut(target, shared);
  }

  void layOut(StepLayout::Target& target, const Walk& shared) {
    const StepTarget& given = request_.targets[target.index];
    target.inputs.reserve(1 + given.state.size() + given.operands.size());
    if (target.inputs[0] < 0) target.inputs[0] = addInput(given.parameter);
    for (const VARP& state : given.state) {
      if (state.kind() != Kind::Buffer) fail("step: an optimizer's state must be buffers");
      target.inputs.push_back(addInput(state));
    }
    for (const VARP& operand : given.operands) {
      Node& node = nodeOf(operand);
      if (shared.mark(node) || node.outputCount > 1) node.position = addInput(operand);
      target.inputs.push_back(node.position);
    }
    hasher_.add(target.index, given.variant, given.always, given.state.size(), target.versions.size(),
                target.inputs.size());
    for (const int version : target.versions) hasher_.add(version);
    for (const int input : target.inputs) hasher_.add(input);
  }

  std::vector<StoragePtr> inputs() const {
    std::vector<StoragePtr> all;
    all.reserve(slots_.size());
    for (const Capture::Leaf& leaf : forward_->capture.leaves()) all.push_back(leaf.storage);
    for (const VARP& extra : layout_.extraInputs) all.push_back(extra.read().storage());
    return all;
  }

  void runForward(Run& run, bool alreadyRun) const {
    const Capture& capture = forward_->capture;
    size_t next = 0;
    for (StoragePtr& input : inputs()) run.setInput(next++, std::move(input));
    const std::vector<Tensor> results = alreadyRun ? std::vector{capture.firstResult()} : run.runToPause();
    if (!results.empty() && !std::isfinite(results[0].item<double>())) {
      capture.cancelEffects();
      fail<NonFiniteLoss>("step: the loss is ", results[0].item<double>(), "; nothing was updated");
    }
    if (!alreadyRun) capture.commit(results);
  }

  void overwrite(Run& run) const {
    const std::vector<int>& written = run.plan().overwrittenInputs;
    Lock lock(LockRank::Graph);
    for (const int input : written) {
      run.setInput(input, nullptr);
      forgetVersion(*slots_[input]);
      Tensor& contents = contentsOf(*slots_[input]);
      contents.mutableData();  // copies it if anyone else can still see it
      run.setInput(input, contents.storage());
    }
    for (const int input : written) {
      noteWrite(*slots_[input]);
      slots_[input]->slot->busy = true;
    }
    lock.unlock();

    const auto release = [&] {
      for (const int input : written) {
        slots_[input]->slot->busy = false;
        slots_[input]->slot->busy.notify_all();
      }
    };
    try {
      run.finish();
    } catch (...) {
      release();
      throw;
    }
    release();
  }

  const StepRequest& request_;
  std::optional<EarlierRead> forward_;
  std::shared_ptr<Executor> executor_;
  StepLayout layout_;
  /// For each input that is a slot's present contents, the slot.
  std::vector<Node*> slots_;
  Hasher hasher_;
};

}  // namespace

std::vector<size_t> runStep(const VARP& loss, const StepRequest& request) {
  const VARP value = loss ? checkedLoss(loss) : VARP();
  return Step(value, request).run();
}

}  // namespace lz
