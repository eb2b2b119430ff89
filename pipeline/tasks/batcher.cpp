#include "pipeline/tasks/batcher.hpp"

#include <condition_variable>

namespace lz::pipelines {
namespace {

/// Inside a catch block. An interruption, the library's or an interpreter's, is for the thread that got it.
bool mayLieWithOneSample() {
  try {
    throw;
  } catch (const std::exception& error) {
    if (dynamic_cast<const Interrupted*>(&error) != nullptr) return false;
    return dynamic_cast<const std::runtime_error*>(&error) != nullptr ||
           dynamic_cast<const std::logic_error*>(&error) != nullptr ||
           dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  } catch (...) {
    return false;
  }
}

}  // namespace

/// Lives on its caller's stack, so others wake it only while they hold the lock.
struct Batcher::Call {
  enum class State : uint8_t { Waiting, Leading, Released };

  const std::vector<Sample>& samples;
  std::chrono::steady_clock::time_point arrival = std::chrono::steady_clock::now();
  State state = State::Waiting;
  /// Stays empty if the run failed.
  std::vector<Sample> results = {};
  std::condition_variable wake = {};
};

std::vector<Batcher::Call*> Batcher::gather(std::unique_lock<std::mutex>& lock) {
  Call& first = *waiting_.front();
  first.wake.wait_until(lock,
                        first.arrival + std::chrono::duration_cast<std::chrono::nanoseconds>(limits_.maxWait),
                        [&] { return waitingSamples_ >= limits_.maxBatch; });
  std::vector<Call*> calls;
  int64_t taken = 0;
  while (!waiting_.empty() &&
         (calls.empty() || taken + std::ssize(waiting_.front()->samples) <= limits_.maxBatch)) {
    taken += std::ssize(calls.emplace_back(waiting_.front())->samples);
    waiting_.pop_front();
  }
  waitingSamples_ -= taken;
  return calls;
}

void Batcher::runTogether(const std::vector<Call*>& calls) const {
  std::vector<Sample> all;
  for (const Call* call : calls) all.insert(all.end(), call->samples.begin(), call->samples.end());
  std::vector<Sample> results = network_.run(all);
  auto next = std::make_move_iterator(results.begin());
  for (Call* call : calls) {
    call->results.assign(next, next + std::ssize(call->samples));
    next += std::ssize(call->samples);
  }
}

std::vector<Sample> Batcher::run(const std::vector<Sample>& samples) {
  Call own{samples};
  std::unique_lock lock(mutex_);
  if (std::ssize(waiting_) >= limits_.maxQueue)
    fail<QueueFull>("the queue is full: ", waiting_.size(), " calls are waiting for the model");
  waiting_.push_back(&own);
  waitingSamples_ += std::ssize(samples);
  if (!hasLeader_) own.state = Call::State::Leading;
  hasLeader_ = true;
  if (waitingSamples_ >= limits_.maxBatch) waiting_.front()->wake.notify_one();
  own.wake.wait(lock, [&] { return own.state != Call::State::Waiting; });

  std::exception_ptr failure;
  if (own.state == Call::State::Leading) {
    const std::vector<Call*> calls = gather(lock);
    lock.unlock();
    try {
      runTogether(calls);
    } catch (...) {
      if (calls.size() == 1 || !mayLieWithOneSample()) failure = std::current_exception();
    }
    lock.lock();
    hasLeader_ = !waiting_.empty();
    if (hasLeader_) {
      waiting_.front()->state = Call::State::Leading;
      waiting_.front()->wake.notify_one();
    }
    for (Call* call : calls) {
      call->state = Call::State::Released;
      call->wake.notify_one();
    }
  }
  lock.unlock();
  if (failure) std::rethrow_exception(failure);
  return own.results.empty() ? network_.run(samples) : std::move(own.results);
}

}  // namespace lz::pipelines
