// Updates all averages in place, in one cached plan.
#include "lazulite/optim/moving_average.hpp"

#include <set>
#include <typeinfo>
#include <utility>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/step.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "train/optim/state_reader.hpp"
#include "train/weights/layer_weights.hpp"

namespace lz {
namespace {

constexpr const char* kUpdatesKey = "updates";

std::string keyOf(const std::string& path) { return "average." + path; }

void moveAverages(std::vector<TargetUpdate>& updates) {
  for (TargetUpdate& next : updates) {
    const VARP average = next.parameter;
    const VARP live = cast(next.operands[0], average.dtype());
    // The difference of two equal infinities, as in a mask, would be NaN.
    next.parameter = where(equal(live, average), average,
                           average + (live - average) * cast(next.operands[1], average.dtype()));
  }
}

}  // namespace

MovingAverage::MovingAverage(const Module& model, const MovingAverageOptions& options) : options_(options) {
  if (!(options.decay >= 0 && options.decay <= 1))
    fail("MovingAverage: the decay must be from 0 to 1, not ", options.decay);
  std::set<const Node*> seen;
  for (const auto& [path, live] : model.namedState()) {
    const bool moves = live.kind() == Kind::Parameter
                           ? live.requiresGrad()
                           : options.buffers && isFloating(live.dtype()) && !isWeightStorage(path);
    if (!moves || !seen.insert(live.node().get()).second) continue;
    followed_.push_back({path, live, parameter(live.read().to(promote(live.dtype(), DType::Float32)), path)});
  }
  if (followed_.empty()) fail("MovingAverage: the model has no trainable parameter");
}

void MovingAverage::requireRestored(std::string_view call) const {
  if (followed_[0].setAside)
    fail("MovingAverage: ", call, " is called while the averages are in the model; restore it first");
}

void MovingAverage::update() {
  requireRestored("update");
  const auto count = static_cast<double>(updates_ + 1);
  const double decay =
      options_.warmup ? std::min(options_.decay, (1 + count) / (10 + count)) : options_.decay;
  const VARP share = literal(Tensor::scalar(1 - decay, DType::Float64));
  StepRequest request{.rule = typeid(MovingAverage).hash_code(), .update = moveAverages};
  for (const Followed& each : followed_) {
    request.targets.push_back({.parameter = each.average, .operands = {each.live, share}, .always = true});
  }
  runStep({}, request);
  ++updates_;
}

void MovingAverage::apply() {
  requireRestored("apply");
  for (Followed& each : followed_) {
    each.setAside = each.live.read();
    each.live.write(each.average.read().to(each.live.dtype()));
  }
}

void MovingAverage::restore() {
  if (!followed_[0].setAside) fail("MovingAverage: restore is called without apply");
  for (Followed& each : followed_) each.live.write(std::exchange(each.setAside, {}));
}

TensorMap MovingAverage::weights() const {
  TensorMap averages;
  for (const Followed& each : followed_) averages[each.path] = each.average.read();
  return averages;
}

TensorMap MovingAverage::stateDict() const {
  // A checkpoint taken now would lack the model's own weights.
  requireRestored("stateDict");
  TensorMap state{{kUpdatesKey, Tensor::scalar(updates_, DType::Int64)}};
  for (const Followed& each : followed_) state[keyOf(each.path)] = each.average.read();
  return state;
}

void MovingAverage::loadStateDict(const TensorMap& state) {
  requireRestored("loadStateDict");
  StateReader reader(state, "moving average");
  const int64_t updates = reader.takeCount(kUpdatesKey);
  std::vector<Tensor> averages;
  for (const Followed& each : followed_)
    averages.push_back(reader.take(keyOf(each.path), each.average.shape()).to(each.average.dtype()));
  reader.requireAllTaken();
  for (size_t i = 0; i < averages.size(); ++i) followed_[i].average.write(averages[i]);
  updates_ = updates;
}

}  // namespace lz
