#include "express/execution/memory_budget.hpp"

#include <unistd.h>
#include <fstream>

#include "backend/budget.hpp"
#include "core/message.hpp"

namespace lz {
namespace {

constexpr size_t kMegabyte = size_t{1} << 20;
// For planning itself, code that has yet to be paged in, and the rounding to huge pages.
constexpr size_t kReserve = 12 * kMegabyte;

size_t pageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

size_t residentBytes() {
  size_t mapped = 0;
  size_t resident = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped >> resident))
    fail("a memory budget needs /proc/self/statm, to see what the process holds");
  return resident * pageBytes();
}

/// Weights that are mapped from a file count only once they have been read.
void pageIn(const Storage& storage, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += pageBytes())
    static_cast<void>(*static_cast<const volatile std::byte*>(storage.data() + offset));
}

}  // namespace

PlanPtr compileWithin(size_t megabytes, Program program, PlanOptions options,
                      std::span<const StoragePtr> inputs) {
  std::vector<bool> isUpdated(program.values.size());
  for (const Update& update : program.updates) isUpdated[update.input] = true;
  size_t toCome = kReserve;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value& input = program.values[program.inputs[i]];
    if (!inputs[i]) continue;
    if (!inputs[i]->isWritable()) pageIn(*inputs[i], input.type.bytes());
    // A mapped weight is copied before its first update, and the next batch is made beside this one.
    const bool getsACopy = isUpdated[program.inputs[i]] ? !inputs[i]->isWritable() : !input.stable;
    toCome += getsACopy ? input.type.bytes() : 0;
    input.stable = false;  // so that no packed copy of it is kept
  }
  releaseIdleMemory();
  size_t held = toCome + residentBytes();

  const size_t budget = std::min(megabytes, SIZE_MAX / kMegabyte - 1) * kMegabyte;
  options.budgetBytes = budget - std::min(budget, held);
  PlanPtr plan = compile(std::move(program), options);
  if (bytesToRun(*plan) <= options.budgetBytes) return plan;
  // Planning has taken memory too, which a second attempt in this process would find.
  held = std::max(held, toCome + residentBytes());
  const auto roundedUp = [](size_t bytes) { return bytes / kMegabyte + 1; };
  fail("step: the memory budget is ", megabytes, " MB, but this step needs at least ",
       roundedUp(held) + roundedUp(bytesToRun(*plan)), " MB: ", roundedUp(held),
       " for the process with its weights, optimizer state and data, and ", roundedUp(bytesToRun(*plan)),
       " to compute in. Raise the budget, take a smaller batch, or freeze more layers");
}

}  // namespace lz
