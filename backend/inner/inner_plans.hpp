// The plans within a kernel, and the memory in which each of its threads runs one of them at a time.
#pragma once

#include "backend/plan.hpp"
#include "backend/scratch_layout.hpp"

namespace lz {

class InnerPlans {
 public:
  /// For one thread. `program` has been through the passes.
  const Plan& add(Program program);
  /// After the last plan.
  void reserve(ScratchLayout& scratch, int threads);
  size_t footprintBytes() const;

  /// Where the caller puts each block of a plan, but for the arena, before `run`.
  void** blocks(const Buffers& buffers, int thread) const { return pointers_.in(buffers, thread); }
  void run(const Plan& plan, const Buffers& buffers, int thread) const;

 private:
  std::vector<PlanPtr> plans_;
  ScratchArray<std::byte> arenas_;
  ScratchArray<void*> pointers_;
};

}  // namespace lz
