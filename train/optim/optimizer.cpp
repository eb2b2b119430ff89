// An optimizer's groups and settings, and its state on the way in and out.
#include <cmath>
#include <set>

#include "core/message.hpp"
#include "train/optim/member.hpp"
#include "train/optim/state_reader.hpp"

namespace lz {
namespace {

double& settingNamed(OptimizerSettings& settings, const std::string& name) {
  const auto found = settings.find(name);
  if (found != settings.end()) return found->second;
  std::string known;
  for (const auto& setting : settings) known += message(known.empty() ? "" : ", ", setting.first);
  fail("the optimizer has no setting \"", name, "\"; it has ", known);
}

std::string groupKey(size_t group, std::string_view name) { return message("group.", group, ".", name); }
std::string stateKey(size_t member, std::string_view name) { return message("state.", member, ".", name); }

}  // namespace

Optimizer::Optimizer(OptimizerSettings defaults) : defaults_(std::move(defaults)) {
  // One bit of a plan's key stands for each setting.
  constexpr size_t kMostSettings = 60;
  if (!defaults_.contains("lr") || defaults_.size() > kMostSettings) {
    fail("an optimizer needs the setting \"lr\", and has at most ", kMostSettings, " settings");
  }
}

Optimizer::~Optimizer() = default;

void Optimizer::requireValid(const OptimizerSettings& settings) const {
  for (const auto& [name, value] : settings) {
    if (!std::isfinite(value)) fail("the optimizer's \"", name, "\" must be finite, not ", value);
  }
  for (const char* name : {"lr", "weight_decay", "momentum", "eps", "alpha"}) {
    const auto found = settings.find(name);
    if (found != settings.end() && found->second < 0) {
      fail("the optimizer's \"", name, "\" must be at least 0, not ", found->second);
    }
  }
  check(settings);
}

size_t Optimizer::addGroup(const VARPS& parameters, const OptimizerSettings& overrides) {
  OptimizerSettings settings = defaults_;
  for (const auto& [name, value] : overrides) settingNamed(settings, name) = value;
  requireValid(settings);

  std::set<const Node*> seen;
  for (const auto& member : members_) seen.insert(member->parameter.node().get());
  for (const VARP& parameter : parameters) {
    if (!parameter || parameter.kind() != Kind::Parameter) {
      fail("an optimizer updates only variables made by parameter() or addParameter()");
    }
    if (!seen.insert(parameter.node().get()).second) {
      fail("the parameter \"", parameter.name(), "\" of shape ", parameter.shape(),
           " is given to the optimizer twice");
    }
  }
  for (const VARP& parameter : parameters) {
    members_.push_back(
        std::make_unique<Member>(Member{parameter, groups_.size(), KeptGradient::of(parameter)}));
  }
  groups_.push_back(std::move(settings));
  return groups_.size() - 1;
}

const OptimizerSettings& Optimizer::settings(size_t group) const {
  if (group >= groups_.size()) {
    fail<IndexError>("the optimizer has ", groups_.size(), " parameter groups, and no group ", group);
  }
  return groups_[group];
}

VARPS Optimizer::parameters(size_t group) const {
  settings(group);
  VARPS found;
  for (const auto& member : members_) {
    if (member->group == group) found.push_back(member->parameter);
  }
  return found;
}

void Optimizer::setSetting(size_t group, const std::string& name, double value) {
  OptimizerSettings changed = settings(group);
  settingNamed(changed, name) = value;
  requireValid(changed);
  settingNamed(groups_[group], name) = value;
}

void Optimizer::setLearningRate(double rate) {
  for (size_t group = 0; group < groups_.size(); ++group) setSetting(group, "lr", rate);
}

void Optimizer::setClipping(const Clipping& clipping) {
  for (const auto& limit : {clipping.maxNorm, clipping.maxValue}) {
    if (limit && !(*limit >= 0)) fail("setClipping: a limit must be at least 0, not ", *limit);
  }
  clipping_ = clipping;
}

TensorMap Optimizer::stateDict() const {
  TensorMap state;
  for (size_t group = 0; group < groups_.size(); ++group) {
    for (const auto& [name, value] : groups_[group]) {
      state[groupKey(group, name)] = Tensor::scalar(value, DType::Float64);
    }
  }
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = *members_[i];
    if (member.steps == 0) continue;
    state[stateKey(i, "step")] = Tensor::scalar(member.steps, DType::Int64);
    for (const auto& [name, shape] : stateShapes(groups_[member.group], member.parameter.shape())) {
      const auto slot = member.stateByName.find(name);
      state[stateKey(i, name)] = slot != member.stateByName.end()
                                     ? slot->second.read()
                                     : Tensor::zeros({member.computeType(), shape});
    }
  }
  return state;
}

void Optimizer::loadStateDict(const TensorMap& state) {
  StateReader reader(state, "optimizer");
  std::vector<OptimizerSettings> groups = groups_;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (auto& [name, value] : groups[group]) value = reader.take(groupKey(group, name), {}).item<double>();
    requireValid(groups[group]);
  }
  std::vector<std::unique_ptr<Member>> members;
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& old = *members_[i];
    Member& member =
        *members.emplace_back(std::make_unique<Member>(Member{old.parameter, old.group, old.gradient}));
    if (!reader.has(stateKey(i, "step"))) continue;
    member.steps = reader.takeCount(stateKey(i, "step"));
    for (const auto& [name, shape] : stateShapes(groups[member.group], member.parameter.shape())) {
      member.stateByName[name] = buffer(reader.take(stateKey(i, name), shape).to(member.computeType()));
    }
  }
  reader.requireAllTaken();
  groups_ = std::move(groups);
  members_ = std::move(members);
}

}  // namespace lz
