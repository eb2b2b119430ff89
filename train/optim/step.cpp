// Turns an optimizer's step into one request to the engine.
#include "express/step.hpp"

#include <algorithm>
#include <typeinfo>
#include <utility>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "train/optim/member.hpp"

namespace lz {
namespace {

/// Which settings are on. A warm-up passes through a rate of 0, and no formula branches on that.
uint64_t variantOf(const OptimizerSettings& settings) {
  uint64_t bits = 0;
  for (const auto& [name, value] : settings) bits = bits << 1 | (value != 0 && name != "lr" ? 1 : 0);
  return bits;
}

[[noreturn]] void failUnreached(std::string_view call) {
  fail(call, ": the loss depends on none of the optimizer's trainable parameters. Are they frozen, ",
       "or of another model, or was the loss built with gradients off?");
}

}  // namespace

class Optimizer::Step {
 public:
  explicit Step(const Optimizer& optimizer) : optimizer_(optimizer) {
    const Clipping& clipping = optimizer.clipping_;
    if (optimizer.guardsGradients_) gradientsFinite_ = buffer(Tensor::scalar(true, DType::Bool));
    request_.rule = typeid(optimizer).hash_code() << 4 | 8 | (gradientsFinite_ ? 4 : 0) |
                    (clipping.maxNorm ? 2 : 0) | (clipping.maxValue ? 1 : 0);
    request_.update = [this](std::vector<TargetUpdate>& updates) { build(updates); };
    request_.targets.reserve(optimizer.members_.size());
    roles_.reserve(optimizer.members_.size());
    for (const OptimizerSettings& settings : optimizer.groups_) variants_.push_back(variantOf(settings));
  }

  /// `member` is null for a parameter of no group, whose gradient is only kept.
  void add(const VARP& parameter, Member* member, KeptGradient& kept, bool keepsGradient) {
    StepTarget& target = request_.targets.emplace_back(StepTarget{.parameter = parameter});
    if (member) {
      optimizer_.prepareState(*member, variants_[member->group]);
      target.state = member->state;
      if (gradientsFinite_) target.state.push_back(gradientsFinite_);
      target.operands = operandsFor(*member);
      target.variant = variants_[member->group] << 1 | 1;
      target.always = kept.present;
    }
    if (kept.present || keepsGradient) target.state.push_back(kept.sumFor(parameter));
    target.variant = target.variant << 2 | (kept.present ? 2 : 0) | (keepsGradient ? 1 : 0);
    roles_.push_back({member, &kept, keepsGradient});
  }

  /// Returns whether any parameter took part.
  bool run(const VARP& loss) {
    if (request_.targets.empty()) return false;
    const std::vector<size_t> reached = runStep(loss, request_);
    const bool updated = !gradientsFinite_ || gradientsFinite_.item<bool>();
    for (const size_t index : reached) {
      const Role& role = roles_[index];
      if (role.member && updated) ++role.member->steps;
      role.kept->present |= role.keepsGradient;
      role.kept->used = role.member != nullptr;
    }
    if (!updated) fail<NonFiniteLoss>("step: the gradients are not finite; nothing was updated");
    return !reached.empty();
  }

 private:
  struct Role {
    Member* member;
    KeptGradient* kept;
    bool keepsGradient;
  };
  /// Parameters that agree in these share their scalars.
  struct Cohort {
    size_t group;
    int64_t steps;
    DType dtype;
    VARPS operands;
  };

  /// The rule's coefficients, then the limits of the clipping that is on.
  const VARPS& operandsFor(const Member& member) {
    const DType dtype = member.computeType();
    for (const Cohort& cohort : cohorts_) {
      if (cohort.group == member.group && cohort.steps == member.steps && cohort.dtype == dtype) {
        return cohort.operands;
      }
    }
    std::vector<double> numbers = optimizer_.coefficients(optimizer_.groups_[member.group], member.steps + 1);
    for (const auto& limit : {optimizer_.clipping_.maxNorm, optimizer_.clipping_.maxValue}) {
      if (limit) numbers.push_back(*limit);
    }
    VARPS operands;
    operands.reserve(numbers.size());
    for (const double number : numbers) operands.push_back(literal(Tensor::scalar(number, dtype)));
    return cohorts_.emplace_back(Cohort{member.group, member.steps, dtype, std::move(operands)}).operands;
  }

  void build(std::vector<TargetUpdate>& targets) const {
    std::vector<TargetUpdate*> updated;
    for (TargetUpdate& target : targets) {
      const Role& role = roles_[target.index];
      if (role.kept->present) {
        target.gradient = target.gradient ? target.state.back() + target.gradient : target.state.back();
      }
      if (role.keepsGradient) target.state.back() = target.gradient;
      if (!role.member) continue;
      target.gradient = cast(target.gradient, role.member->computeType());
      updated.push_back(&target);
    }
    if (updated.empty()) return;
    const VARP finite = gradientsFinite_ ? noteWhetherFinite(updated) : VARP();
    clipGradients(updated);
    for (TargetUpdate* target : updated) applyRule(*target, *roles_[target->index].member, finite);
  }

  /// Every target carries the flag, since any of them may be the only one that the loss reaches.
  VARP noteWhetherFinite(const std::vector<TargetUpdate*>& targets) const {
    VARPS gradients;
    for (const TargetUpdate* target : targets) gradients.push_back(target->gradient);
    return targets[0]->state[roles_[targets[0]->index].member->state.size()] =
               isFinite(jointNorm(gradients, 2));
  }

  void clipGradients(const std::vector<TargetUpdate*>& targets) const {
    VARPS gradients;
    for (TargetUpdate* target : targets) {
      if (optimizer_.clipping_.maxValue) {
        const VARP limit = target->operands.back();
        target->gradient = minimum(maximum(target->gradient, -limit), limit);
        target->operands.pop_back();
      }
      gradients.push_back(target->gradient);
    }
    if (!optimizer_.clipping_.maxNorm) return;
    const VARP factor = clippingFactor(gradients, targets[0]->operands.back(), 2).first;
    for (TargetUpdate* target : targets) {
      target->gradient = target->gradient * cast(factor, target->gradient.dtype());
      target->operands.pop_back();
    }
  }

  /// Where `finite` is given and false, everything keeps its value.
  void applyRule(TargetUpdate& target, const Member& member, const VARP& finite) const {
    const OptimizerSettings& settings = optimizer_.groups_[member.group];
    const auto maximize = settings.find("maximize");
    Update next{cast(target.parameter, member.computeType()),
                maximize != settings.end() && maximize->second != 0 ? -target.gradient : target.gradient,
                {target.state.begin(), target.state.begin() + std::ssize(member.state)},
                target.operands};
    optimizer_.update(settings, next);
    const auto assign = [&](VARP& old, const VARP& value) {
      old = finite ? where(finite, value, old) : value;
    };
    assign(target.parameter, cast(next.parameter, target.parameter.dtype()));
    for (size_t i = 0; i < next.state.size(); ++i) assign(target.state[i], next.state[i]);
  }

  const Optimizer& optimizer_;
  StepRequest request_;
  /// Empty unless the gradients are guarded.
  VARP gradientsFinite_;
  std::vector<Role> roles_;
  std::vector<uint64_t> variants_;
  std::vector<Cohort> cohorts_;
};

void Optimizer::prepareState(Member& member, uint64_t variant) const {
  if (member.variant == variant) return;
  member.state.clear();
  for (const auto& [name, shape] : stateShapes(groups_[member.group], member.parameter.shape())) {
    VARP& slot = member.stateByName[name];
    if (!slot) slot = buffer(Tensor::zeros({member.computeType(), shape}));
    member.state.push_back(slot);
  }
  member.variant = variant;
}

void Optimizer::dropUsedGradients() {
  for (const auto& member : members_) {
    member->gradient->settle();
    if (member->gradient->used) member->gradient->clear();
  }
}

void Optimizer::step(const VARP& loss) {
  if (!loss) fail("step: the loss is an empty variable");
  dropUsedGradients();
  Step step(*this);
  for (const auto& member : members_) {
    if (member->parameter.requiresGrad()) step.add(member->parameter, member.get(), *member->gradient, false);
  }
  if (!step.run(loss)) failUnreached("step");
  zeroGrad();
}

void Optimizer::accumulate(const VARP& loss) {
  if (!loss) fail("accumulate: the loss is an empty variable");
  dropUsedGradients();
  VARPS parameters;
  std::vector<std::shared_ptr<KeptGradient>> gradients;
  for (const auto& member : members_) {
    if (!member->parameter.requiresGrad()) continue;
    parameters.push_back(member->parameter);
    gradients.push_back(member->gradient);
  }
  if (!addGradients(loss, parameters, gradients)) failUnreached("accumulate");
  accumulating_ = true;
}

void Optimizer::step() {
  // One owed loss runs in the step's own plan. Any other, from another thread, is computed first.
  std::shared_ptr<PendingLoss> owed;
  for (const auto& member : members_) {
    if (!owed) owed = member->gradient->pending;
    if (member->gradient->pending != owed) member->gradient->settle();
  }
  // A parameter whose gradient was cleared after `backward` must get no share of that loss, and only a
  // plan of its own can tell it from one that the loss does not reach.
  const auto stillWaits = [&](const auto& weak) {
    const auto kept = weak.lock();
    return kept && (kept->pending == owed || !kept->present);
  };
  if (owed && !std::ranges::all_of(owed->gradients, stillWaits)) std::exchange(owed, nullptr)->settle();

  Step step(*this);
  for (const auto& member : members_) {
    KeptGradient& kept = *member->gradient;
    const bool waits = std::exchange(kept.pending, nullptr) != nullptr;
    if (member->parameter.requiresGrad() && (waits || kept.present)) {
      step.add(member->parameter, member.get(), kept, waits);
    }
  }
  if (owed) {
    // The graph is used up by this step, so the gradients of other optimizers' parameters are kept now.
    owed->release(
        [&](const VARP& parameter, const auto& kept) { step.add(parameter, nullptr, *kept, true); });
  }
  step.run(owed ? owed->loss : VARP());
  if (accumulating_) zeroGrad();
}

void Optimizer::zeroGrad() {
  for (const auto& member : members_) member->gradient->clear();
  accumulating_ = false;
}

}  // namespace lz
