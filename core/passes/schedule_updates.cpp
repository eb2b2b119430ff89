// Updates a parameter while its gradient is in cache, after which the gradient's memory is free.
#include <algorithm>
#include <numeric>

#include "core/passes/passes.hpp"

namespace lz {

Program scheduleUpdates(Program program, size_t firstUpdate) {
  const auto first = static_cast<int>(firstUpdate);
  const auto count = static_cast<int>(program.instructions.size());
  const std::vector<int> producers = producersOf(program);

  // Layout propagation reads a view or a transposition from its source's memory.
  ValueIds memoryOf(program.values.size());
  std::iota(memoryOf.begin(), memoryOf.end(), 0);
  std::vector<int> lastRead(program.values.size(), -1);
  // Nothing is written before the pause, or while a user's kernel may still throw.
  int barrier = -1;
  for (int i = 0; i < first; ++i) {
    const Instruction& instruction = program.instructions[i];
    for (const ValueId input : instruction.inputs) lastRead[memoryOf[input]] = i;
    if (instruction.op == Op::Pause || instruction.op == Op::CustomKernel) barrier = i;
    if (instruction.op == Op::Transpose || infoOf(instruction.op).opClass == OpClass::View) {
      memoryOf[instruction.outputs[0]] = memoryOf[instruction.inputs[0]];
    }
  }

  // `position[i]` is the earlier instruction after which instruction i runs. First the earliest possible...
  std::vector<int> position(count);
  std::iota(position.begin(), position.end(), 0);
  for (int i = first; i < count; ++i) {
    position[i] = barrier;
    for (const ValueId input : program.instructions[i].inputs) {
      position[i] =
          std::max(position[i], producers[input] >= 0 ? position[producers[input]] : lastRead[input]);
    }
  }
  // ...then as late as its uses allow, so that all the arithmetic of one update stands together.
  std::vector<int> neededAt(count, count);
  for (int i = count - 1; i >= first; --i) {
    if (neededAt[i] < count) position[i] = neededAt[i];
    for (const ValueId input : program.instructions[i].inputs) {
      if (producers[input] >= first)
        neededAt[producers[input]] = std::min(neededAt[producers[input]], position[i]);
    }
  }

  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return position[a] < position[b]; });
  std::vector<Instruction> scheduled;
  scheduled.reserve(count);
  for (const int index : order) scheduled.push_back(std::move(program.instructions[index]));
  program.instructions = std::move(scheduled);
  return program;
}

}  // namespace lz
