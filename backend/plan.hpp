// A Plan: a Program's kernels for fixed shapes, with every tensor's place in memory.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "backend/kernel.hpp"
#include "core/program.hpp"
#include "core/storage.hpp"

namespace lz {

struct Plan;
using PlanPtr = std::shared_ptr<const Plan>;

struct PlanOptions {
  int threads = 1;
  bool optimize = true;
  /// The most that a run may take beside its inputs.
  size_t budgetBytes = SIZE_MAX;
};

/// Immutable, so any number of threads may run it at once.
struct Plan {
  /// A run has a table of memory blocks: its inputs first, then outputs, constants, derived tensors and the
  /// arena.
  struct Address {
    int block = 0;
    size_t offset = 0;
  };

  /// A kernel with what describes it. Steps that do the same on other tensors share one.
  struct Operation {
    /// Null if every output is empty.
    std::shared_ptr<const Kernel> kernel;
    std::vector<Packing> packings;
    /// For profiles and messages. The inputs of an epilogue are left out.
    std::string label;
    Types inputs;
    Types outputs;
    /// For each output, whether the kernel has to write it. Empty with an epilogue.
    std::vector<bool> written = {};
  };

  struct Step {
    const Operation* operation = nullptr;
    /// In `addresses`: the inputs, the outputs, then the scratch.
    size_t firstAddress = 0;
    size_t inputCount = 0;
  };

  struct Output {
    Type type;
    int block = 0;
    /// False where it is an input, a constant or another output.
    bool allocates = false;
  };

  /// A tensor made from weights, once for each version of them.
  struct Derived {
    int block = 0;
    /// Blocks. The first is the largest, and keeps the result.
    std::vector<int> sources;
    /// Null if it is only packed. It is for one thread, and its inputs are `planInputs`.
    PlanPtr plan;
    std::vector<int> planInputs;
    std::optional<Packing> packing;
    uint64_t recipe = 0;
  };

  /// An update that could not be computed in place.
  struct Copy {
    Address from;
    int to = 0;
    size_t bytes = 0;
  };

  std::deque<Operation> operations;
  std::vector<Step> steps;
  /// The steps before this one compute the outputs.
  size_t pause = 0;
  /// The first step that overwrites an input.
  size_t firstWrite = 0;
  std::vector<Address> addresses;
  /// The blocks that they refer to, but for the arena. A weight that is only packed is not among them.
  std::vector<int> addressedBlocks;
  size_t mostAddresses = 0;
  int arenaBlock = 0;
  std::vector<Output> outputs;
  std::vector<std::pair<int, StoragePtr>> constants;
  std::vector<Derived> derived;
  std::vector<Copy> copies;
  std::vector<int> overwrittenInputs;
  size_t arenaBytes = 0;
  size_t footprintBytes = 0;
  int threads = 1;
};

/// Runs the passes and binds the kernels. The program has fixed shapes and no composite op.
PlanPtr compile(Program program, const PlanOptions& options);

}  // namespace lz
