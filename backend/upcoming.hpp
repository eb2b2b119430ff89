// The memory that a thread's next chunk will touch. Matrix products fetch it on the side, so that the
// element-wise ops between them do not wait for main memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lz {

class Upcoming {
 public:
  using Region = std::span<const std::byte>;

  /// Leaves nothing expected, even if a kernel throws.
  struct Scope {
    Scope() = default;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { ofThisThread() = {}; }
  };

  static Upcoming& ofThisThread();

  /// `regions` must stay as they are until the next call.
  void expect(std::span<const Region> regions);
  /// What to fetch during work that has time for `bytes`. It is spread evenly over a chunk's work, of which
  /// the last chunk gave the measure.
  Region take(int64_t bytes);

 private:
  std::span<const Region> regions_;
  size_t taken_ = 0;
  int64_t offered_ = 0;
  double share_ = 1;
};

}  // namespace lz
