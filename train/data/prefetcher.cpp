#include "train/data/prefetcher.hpp"

namespace lz {

Prefetcher::Prefetcher(std::function<VARPS(int64_t)> build, int64_t first, int64_t end, int workers)
    : build_(std::move(build)), wanted_(first), next_(first), end_(end), lookahead_(workers) {
  try {
    for (int64_t i = 0; i < std::min<int64_t>(workers, end - first); ++i)
      workers_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

void Prefetcher::stop() {
  {
    const std::scoped_lock lock(mutex_);
    end_ = 0;
  }
  changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void Prefetcher::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return next_ >= end_ || next_ <= wanted_ + lookahead_; });
    if (next_ >= end_) return;
    const int64_t number = next_++;
    lock.unlock();
    Built result;
    try {
      result.batch = build_(number);
    } catch (...) {
      result.error = std::current_exception();
    }
    lock.lock();
    built_.emplace(number, std::move(result));
    changed_.notify_all();
  }
}

VARPS Prefetcher::get(int64_t number) {
  std::unique_lock lock(mutex_);
  wanted_ = number;
  built_.erase(built_.begin(), built_.lower_bound(number));
  changed_.notify_all();
  changed_.wait(lock, [&] { return built_.contains(number); });
  const Built& result = built_.at(number);
  if (result.error) std::rethrow_exception(result.error);
  return result.batch;
}

}  // namespace lz
