#include "train/trainer/run_state.hpp"

#include "core/message.hpp"
#include "train/trainer/prefixed_state.hpp"

namespace lz {
namespace {

constexpr std::pair<const char*, int64_t RunState::*> kCounts[] = {
    {"first_epoch", &RunState::firstEpoch},
    {"batches", &RunState::batches},
    {"steps", &RunState::steps},
    {"skipped_steps", &RunState::skippedSteps},
    {"skipped_in_a_row", &RunState::skippedInARow},
    {"best_epoch", &RunState::bestEpoch}};

}  // namespace

TensorMap RunState::stateDict() const {
  TensorMap state{{"seconds", Tensor::scalar(seconds, DType::Float64)},
                  {"best_score", Tensor::scalar(bestScore, DType::Float64)},
                  {"samples", Tensor::scalar(sums.samples, DType::Float64)},
                  {"trainable", Tensor::from(trainable, {std::ssize(trainable)})}};
  for (const auto& [name, member] : kCounts) state[name] = Tensor::scalar(this->*member, DType::Int64);
  for (const auto& [name, sum] : sums.sums) state["sum." + name] = Tensor::scalar(sum, DType::Float64);
  addUnder("history.", stateOf(history), state);
  addUnder("best.", bestWeights, state);
  return state;
}

void RunState::loadStateDict(const TensorMap& state) {
  const auto entry = [&](const std::string& name) {
    if (!state.contains(name)) fail("the Trainer's state lacks \"", name, "\"");
    return state.at(name);
  };
  RunState loaded{.history = historyIn(partUnder("history.", state)),
                  .sums = {.samples = entry("samples").item<double>()},
                  .seconds = entry("seconds").item<double>(),
                  .bestScore = entry("best_score").item<double>(),
                  .bestWeights = partUnder("best.", state),
                  .trainable = entry("trainable").toVector<uint8_t>()};
  for (const auto& [name, member] : kCounts) {
    const int64_t count = loaded.*member = entry(name).item<int64_t>();
    if (count < 0 || count > kMaxElements)
      fail("the Trainer's \"", name, "\" is ", count, ", which is no count");
  }
  for (const auto& [name, sum] : partUnder("sum.", state)) loaded.sums.sums[name] = sum.item<double>();
  if (loaded.trainable.size() != trainable.size() || loaded.bestEpoch > std::ssize(loaded.history)) {
    fail("the Trainer's state is that of another model or run");
  }
  *this = std::move(loaded);
}

}  // namespace lz
