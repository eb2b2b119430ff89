#include "core/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <new>
#include <numeric>
#include <queue>
#include <set>

#include "core/memory_pool.hpp"

namespace lz {
namespace {

/// Best fit over the gaps of an arena that grows at its end.
class Gaps {
 public:
  size_t end() const { return end_; }

  size_t take(size_t bytes) {
    const auto fit = bySize_.lower_bound({bytes, 0});
    if (fit != bySize_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = end_;
    if (!byOffset_.empty() && byOffset_.rbegin()->first + byOffset_.rbegin()->second == end_) {
      offset = byOffset_.rbegin()->first;
      remove(offset);
    }
    // No machine has this much, and more could wrap around.
    constexpr size_t kLargestArena = size_t{1} << 60;
    if (bytes > kLargestArena - offset) throw std::bad_alloc();
    end_ = offset + bytes;
    return offset;
  }

  void give(size_t offset, size_t bytes) {
    if (byOffset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    const auto before = std::make_reverse_iterator(byOffset_.lower_bound(offset));
    if (before != byOffset_.rend() && before->first + before->second == offset) {
      offset = before->first;
      bytes += remove(offset);
    }
    add(offset, bytes);
  }

 private:
  void add(size_t offset, size_t bytes) {
    byOffset_.emplace(offset, bytes);
    bySize_.emplace(bytes, offset);
  }

  size_t remove(size_t offset) {
    const size_t bytes = byOffset_.extract(offset).mapped();
    bySize_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> byOffset_;
  std::set<std::pair<size_t, size_t>> bySize_;
  size_t end_ = 0;
};

size_t paddedSize(const Lifetime& buffer) { return (buffer.bytes / kAlignment + 1) * kAlignment; }

std::vector<size_t> largestFirst(const std::vector<Lifetime>& buffers, std::vector<size_t> chosen) {
  std::ranges::stable_sort(chosen, std::greater(), [&](size_t index) { return buffers[index].bytes; });
  return chosen;
}

/// Puts each of `chosen` in turn at the lowest offset that is free for its whole life. It packs better than a
/// walk in time, but compares every pair. Returns the size of the region.
size_t placeInOrder(const std::vector<Lifetime>& buffers, const std::vector<size_t>& chosen,
                    std::vector<size_t>& offsets) {
  std::vector<size_t> byOffset;
  size_t end = 0;
  for (const size_t index : chosen) {
    const Lifetime& buffer = buffers[index];
    size_t offset = 0;
    for (const size_t other : byOffset) {
      if (offsets[other] >= offset + paddedSize(buffer)) break;
      if (buffers[other].first <= buffer.last && buffer.first <= buffers[other].last)
        offset = std::max(offset, offsets[other] + paddedSize(buffers[other]));
    }
    offsets[index] = offset;
    byOffset.insert(
        std::ranges::upper_bound(byOffset, offset, {}, [&](size_t other) { return offsets[other]; }), index);
    end = std::max(end, offset + paddedSize(buffer));
  }
  return end;
}

}  // namespace

MemoryPlan planMemory(const std::vector<Lifetime>& buffers) {
  // Small buffers get a region of their own: one that lives long would split a large gap in two.
  constexpr size_t kSmallBytes = 16 << 10;
  const auto sizeOf = [&](size_t index) { return paddedSize(buffers[index]); };
  Gaps small;
  Gaps large;
  const auto regionOf = [&](size_t index) -> Gaps& { return sizeOf(index) <= kSmallBytes ? small : large; };

  MemoryPlan plan;
  plan.offsets.resize(buffers.size());
  using Ending = std::pair<int, size_t>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> alive;
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].bytes == 0) continue;
    for (; !alive.empty() && alive.top().first < buffers[index].first; alive.pop()) {
      const size_t ended = alive.top().second;
      regionOf(ended).give(plan.offsets[ended], sizeOf(ended));
    }
    plan.offsets[index] = regionOf(index).take(sizeOf(index));
    alive.emplace(buffers[index].last, index);
  }
  std::vector<size_t> largeOnes;
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (&regionOf(index) == &large) largeOnes.push_back(index);
  }
  // The walk tends to reuse memory that is still in cache, so it stays unless much is gained.
  constexpr size_t kWorthPacking = 32 << 20;
  constexpr size_t kMostToPack = 4000;
  size_t largeBytes = large.end();
  if (largeBytes > kWorthPacking && largeOnes.size() <= kMostToPack) {
    std::vector<size_t> offsets = plan.offsets;
    if (const size_t packed = placeInOrder(buffers, largestFirst(buffers, largeOnes), offsets);
        packed < largeBytes - largeBytes / 32) {
      plan.offsets = std::move(offsets);
      largeBytes = packed;
    }
  }
  for (const size_t index : largeOnes) plan.offsets[index] += small.end();
  plan.arenaBytes = small.end() + largeBytes;
  return plan;
}

MemoryPlan planSmallestMemory(std::vector<Lifetime> buffers) {
  constexpr size_t kMostComparisons = 400'000'000;
  constexpr size_t kMostRounds = 64;
  const size_t rounds = std::min(kMostRounds, kMostComparisons / (1 + buffers.size() * buffers.size()));
  const size_t least = mostBytesAlive(buffers);
  const size_t goodEnough = least + least / 32;
  // Without the spare line after each, four buffers fit where one of four times their size was.
  for (Lifetime& buffer : buffers) buffer.bytes -= buffer.bytes > 1 ? 1 : 0;
  MemoryPlan best = planMemory(buffers);
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  order = largestFirst(buffers, std::move(order));
  MemoryPlan packed = best;
  for (size_t round = 0; round < rounds && best.arenaBytes > goodEnough; ++round) {
    packed.arenaBytes = placeInOrder(buffers, order, packed.offsets);
    if (packed.arenaBytes < best.arenaBytes) best = packed;
    // Those that stuck out choose first in the next round.
    std::ranges::stable_partition(
        order, [&](size_t index) { return packed.offsets[index] + paddedSize(buffers[index]) > goodEnough; });
  }
  return best;
}

size_t mostBytesAlive(const std::vector<Lifetime>& buffers) {
  std::multimap<int, size_t> endings;
  size_t alive = 0;
  size_t most = 0;
  for (const Lifetime& buffer : buffers) {
    while (!endings.empty() && endings.begin()->first < buffer.first)
      alive -= endings.extract(endings.begin()).mapped();
    endings.emplace(buffer.last, buffer.bytes);
    most = std::max(most, alive += buffer.bytes);
  }
  return most;
}

}  // namespace lz
