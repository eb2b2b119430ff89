#include "backend/observers.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "lazulite/inspect.hpp"

namespace lz {

struct Profiler::Records {
  bool byShape = false;
  std::map<std::string, ProfileRow> rows;
};

namespace {

using Clock = std::chrono::steady_clock;

/// Guarded by the plans lock.
struct Watchers {
  std::vector<Profiler::Records*> profiles;
  std::function<bool()> interruptCheck;
};

Watchers& watchers() {
  static auto* const all = new Watchers;  // the check may belong to an interpreter that is gone at exit
  return *all;
}

std::string withShapes(const Plan::Operation& operation) {
  std::string text = operation.label;
  for (size_t i = 0; i < std::min<size_t>(operation.inputs.size(), 3); ++i)
    text += message(" ", operation.inputs[i].shape);
  return message(text, " -> ", operation.outputs[0].shape);
}

bool hasNan(const Type& type, const void* data) {
  if (!isFloating(type.dtype)) return false;
  const Tensor values = Tensor::borrow(type, data, nullptr).to(DType::Float64);
  const std::span<const double> all = values.values<double>();
  return std::any_of(all.begin(), all.end(), [](double value) { return std::isnan(value); });
}

bool hasNan(const Types& types, void* const* data, const std::vector<bool>& written = {}) {
  for (size_t i = 0; i < types.size(); ++i) {
    if ((written.empty() || written[i]) && hasNan(types[i], data[i])) return true;
  }
  return false;
}

}  // namespace

Observers& observers() {
  static Observers all;
  return all;
}

void runObserved(const Plan::Operation& operation, const Buffers& buffers) {
  // A plan that was made before the check was turned on may have packed inputs.
  const bool checks = observers().checksForNan && operation.packings.empty();
  const bool cameWithNan = checks && hasNan(operation.inputs, buffers.inputs);
  // A kernel that runs a plan is left with the time that the plan's steps do not account for.
  thread_local Clock::duration accounted{};
  const Clock::time_point start = Clock::now() - accounted;
  operation.kernel->run(buffers);
  const Clock::duration own = Clock::now() - accounted - start;
  accounted += own;
  const std::chrono::duration<double> time = own;
  if (checks && hasNan(operation.outputs, buffers.outputs, operation.written)) {
    fail(withShapes(operation), cameWithNan
                                    ? " is the first op to be given a NaN, which is in the data or a weight"
                                    : " is the first op to produce a NaN");
  }
  const Lock lock(LockRank::Plans);
  for (Profiler::Records* records : watchers().profiles) {
    ProfileRow& row = records->rows[records->byShape ? withShapes(operation) : operation.label];
    ++row.calls;
    row.seconds += time.count();
  }
}

void pollForInterrupt() {
  constexpr auto kInterval = std::chrono::milliseconds(20);
  thread_local Clock::time_point lastPoll;
  const Clock::time_point now = Clock::now();
  if (now - lastPoll < kInterval) return;
  lastPoll = now;
  Lock lock(LockRank::Plans);
  const std::function<bool()> check = watchers().interruptCheck;
  lock.unlock();
  if (check && check()) fail<Interrupted>("the computation was interrupted");
}

void setInterruptCheck(std::function<bool()> check) {
  const Lock lock(LockRank::Plans);
  observers().checksForInterrupt = static_cast<bool>(check);
  watchers().interruptCheck = std::move(check);
}

NanCheck::NanCheck(bool enabled) : previous_(observers().checksForNan.exchange(enabled)) {}
NanCheck::~NanCheck() { observers().checksForNan = previous_; }

Profiler::Profiler(bool byShape) : records_(std::make_unique<Records>(byShape)) {
  const Lock lock(LockRank::Plans);
  watchers().profiles.push_back(records_.get());
  ++observers().profiles;
}

Profiler::~Profiler() { stop(); }

void Profiler::stop() {
  const Lock lock(LockRank::Plans);
  observers().profiles -= static_cast<int>(std::erase(watchers().profiles, records_.get()));
}

std::vector<ProfileRow> Profiler::rows() const {
  const Lock lock(LockRank::Plans);
  std::vector<ProfileRow> rows;
  for (const auto& [op, row] : records_->rows) rows.push_back({op, row.calls, row.seconds});
  std::stable_sort(rows.begin(), rows.end(),
                   [](const ProfileRow& a, const ProfileRow& b) { return a.seconds > b.seconds; });
  return rows;
}

std::string Profiler::table() const {
  const std::vector<ProfileRow> all = rows();
  double total = 0;
  for (const ProfileRow& row : all) total += row.seconds;
  std::string text = "        ms   share    calls  op\n";
  for (const ProfileRow& row : all) {
    std::array<char, 64> figures{};
    std::snprintf(figures.data(), figures.size(), "%10.3f %6.1f%% %8lld  ", row.seconds * 1e3,
                  100 * row.seconds / total, static_cast<long long>(row.calls));
    text += message(figures.data(), row.op, "\n");
  }
  return text;
}

}  // namespace lz
