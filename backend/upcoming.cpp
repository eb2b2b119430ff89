#include "backend/upcoming.hpp"

#include <algorithm>

namespace lz {

Upcoming& Upcoming::ofThisThread() {
  thread_local Upcoming upcoming;
  return upcoming;
}

void Upcoming::expect(std::span<const Region> regions) {
  // Somewhat more than an even share, since a piece ends where its region does.
  constexpr double kHaste = 1.25;
  double bytes = 0;
  for (const Region& region : regions) bytes += static_cast<double>(region.size());
  share_ = offered_ > 0 ? std::min(1.0, kHaste * bytes / static_cast<double>(offered_)) : 1;
  regions_ = regions;
  taken_ = 0;
  offered_ = 0;
}

Upcoming::Region Upcoming::take(int64_t bytes) {
  offered_ += bytes;
  if (regions_.empty()) return {};
  const Region rest = regions_[0].subspan(taken_);
  const size_t size = std::min(rest.size(), static_cast<size_t>(share_ * static_cast<double>(bytes)));
  taken_ = size < rest.size() ? taken_ + size : 0;
  if (size == rest.size()) regions_ = regions_.subspan(1);
  return rest.first(size);
}

}  // namespace lz
