#include "backend/run.hpp"

#include <cstring>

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

void Run::setInput(size_t index, StoragePtr storage) {
  pointers_[index] = storage ? storage->data() : nullptr;
  blocks_[index] = std::move(storage);
}

// NOLINTBEGIN(misc-no-recursion): the plan of a hoisted value hoists nothing
void Run::prepare(const Plan::Derived& derived) {
  uint64_t stamps = 0;
  for (const int source : derived.sources)
    stamps = (stamps ^ stamps >> 29U) * 0x9E3779B97F4A7C15 + blocks_[source]->stamp();
  Storage& keeper = *blocks_[derived.sources[0]];
  StoragePtr result = keeper.findDerived(derived.recipe, stamps);
  if (!result) {
    result = blocks_[derived.sources[0]];
    if (derived.plan) {
      Run run(derived.plan);
      for (size_t i = 0; i < derived.planInputs.size(); ++i) run.setInput(i, blocks_[derived.planInputs[i]]);
      result = run.runToPause()[0].storage();
    }
    if (derived.packing) {
      const StoragePtr plain =
          std::exchange(result, std::make_shared<Storage>(std::max(derived.packing->bytes, kAlignment)));
      derived.packing->pack(plain->data(), result->data());
    }
    keeper.keepDerived(derived.recipe, stamps, result);
  }
  setInput(derived.block, std::move(result));
}

std::vector<Tensor> Run::runToPause() {
  const ComputeScope scope(plan_->threads);
  for (const Plan::Derived& derived : plan_->derived) prepare(derived);
  std::vector<Tensor> results;
  results.reserve(plan_->outputs.size());
  for (const Plan::Output& output : plan_->outputs) {
    if (output.allocates) setInput(output.block, std::make_shared<Storage>(output.type.bytes()));
    results.emplace_back(output.type, blocks_[output.block]);
  }
  if (!plan_->steps.empty()) arena_ = takeArena(plan_->arenaBytes);
  pointers_[plan_->arenaBlock] = arena_.data;
  runSteps(0, plan_->pause, true);
  return results;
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
