#include "backend/run.hpp"

#include <cstring>

#include "backend/derive.hpp"
#include "backend/observers.hpp"
#include "backend/team.hpp"

namespace lz {

Run::Run(PlanPtr plan)
    : plan_(std::move(plan)),
      blocks_(plan_->arenaBlock),
      pointers_(plan_->arenaBlock + 1 + plan_->mostAddresses) {
  for (const auto& [block, storage] : plan_->constants) setInput(block, storage);
}

Run::~Run() {
  if (arena_.data != nullptr) returnArena(arena_);
}

void Run::setInput(size_t index, StoragePtr storage) { blocks_[index] = std::move(storage); }

// NOLINTBEGIN(misc-no-recursion): the plan of a hoisted value hoists nothing
std::vector<Tensor> Run::runToPause() {
  const ComputeScope scope(plan_->threads);
  deriveWeights(*plan_, blocks_);
  std::vector<Tensor> results;
  results.reserve(plan_->outputs.size());
  for (const Plan::Output& output : plan_->outputs) {
    StoragePtr& block = blocks_[output.block];
    if (output.allocates && !block) block = std::make_shared<Storage>(output.type.bytes());
    results.emplace_back(output.type, block);
  }
  if (!plan_->steps.empty() && pointers_[plan_->arenaBlock] == nullptr) {
    arena_ = takeArena(plan_->arenaBytes);
    pointers_[plan_->arenaBlock] = arena_.data;
  }
  runSteps(0, plan_->pause, true);
  return results;
}

void Run::runInto(std::span<std::byte* const> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Plan::Output& output = plan_->outputs[i];
    if (output.allocates) blocks_[output.block] = std::make_shared<Storage>(outputs[i], nullptr);
  }
  const std::vector<Tensor> results = runToPause();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = results[i];
    if (!plan_->outputs[i].allocates && result.bytes() > 0)
      result.storage()->copyTo(outputs[i], result.bytes());
  }
}
// NOLINTEND(misc-no-recursion)

void Run::runToFirstWrite() {
  const ComputeScope scope(plan_->threads);
  runSteps(plan_->pause, plan_->firstWrite, true);
}

void Run::finish() {
  const ComputeScope scope(plan_->threads);
  runSteps(plan_->firstWrite, plan_->steps.size(), false);
  for (const Plan::Copy& copy : plan_->copies)
    std::memcpy(pointers_[copy.to], arena_.data + copy.from.offset, copy.bytes);
}

void Run::runSteps(size_t first, size_t last, bool interruptible) {
  for (const int block : plan_->addressedBlocks)
    pointers_[block] = blocks_[block] ? blocks_[block]->data() : nullptr;
  lz::runSteps(*plan_, {static_cast<int64_t>(first), static_cast<int64_t>(last)}, pointers_.data(),
               {interruptible});
}

void runSteps(const Plan& plan, Range steps, void** pointers, StepOptions options) {
  const Observers& watching = observers();
  const bool observed = options.observed && (watching.profiles || watching.checksForNan);
  const bool polls = options.interruptible && watching.checksForInterrupt;
  void** arguments = pointers + plan.arenaBlock + 1;
  for (int64_t index = steps.begin; index < steps.end; ++index) {
    const Plan::Step& step = plan.steps[index];
    const Plan::Operation& operation = *step.operation;
    if (!operation.kernel) continue;
    const size_t operands = step.inputCount + operation.outputs.size();
    for (size_t i = 0; i <= operands; ++i) {
      const Plan::Address& address = plan.addresses[step.firstAddress + i];
      arguments[i] = static_cast<std::byte*>(pointers[address.block]) + address.offset;
    }
    const Buffers buffers = {arguments, arguments + step.inputCount,
                             static_cast<std::byte*>(arguments[operands])};
    if (polls) pollForInterrupt();
    if (observed) {
      runObserved(operation, buffers);
    } else {
      operation.kernel->run(buffers);
    }
  }
}

}  // namespace lz
