// The memory that OpenMP and OpenBLAS take for themselves, and cannot do without.
#pragma once

namespace lz {

/// Starts the threads that this thread's team lacks. Returns false if there is no room for their stacks.
bool startTeam(int threads);

/// For its lifetime OpenBLAS has a buffer for this thread. Where there is no room for another, it waits for
/// one that is in use. It throws `std::bad_alloc` only if OpenBLAS has none yet.
class BlasBuffer {
 public:
  BlasBuffer();
  ~BlasBuffer();
  BlasBuffer(const BlasBuffer&) = delete;
  BlasBuffer& operator=(const BlasBuffer&) = delete;
};

}  // namespace lz
