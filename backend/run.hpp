// One run of a Plan, with the arena that it leases.
#pragma once

#include <span>

#include "backend/plan.hpp"
#include "backend/team.hpp"

namespace lz {

struct StepOptions {
  bool interruptible = false;
  /// Whether profiles and the NaN check see the steps.
  bool observed = true;
};

/// `pointers` has each block's memory, then room for one step's arguments.
void runSteps(const Plan& plan, Range steps, void** pointers, StepOptions options);

class Run {
 public:
  explicit Run(PlanPtr plan);
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  const Plan& plan() const { return *plan_; }
  /// An input that only the part after the pause reads can be set later, and any can be set to equal
  /// contents.
  void setInput(size_t index, StoragePtr storage);
  /// Computes the outputs, which never point into the arena.
  std::vector<Tensor> runToPause();
  /// The same into the caller's memory, which overlaps no input.
  void runInto(std::span<std::byte* const> outputs);
  /// Memory of the caller's to use instead of an arena from the pool.
  void lendArena(std::byte* arena) { pointers_[plan_->arenaBlock] = arena; }
  void runToFirstWrite();
  /// Runs the rest, which overwrites inputs. It cannot be interrupted.
  void finish();

 private:
  void runSteps(size_t first, size_t last, bool interruptible);

  PlanPtr plan_;
  MemoryBlock arena_;
  std::vector<StoragePtr> blocks_;
  /// Each block's memory, then room for one step's arguments.
  std::vector<void*> pointers_;
};

}  // namespace lz
