#include "core/passes/checkpoints.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "core/passes/cycles.hpp"
#include "core/passes/passes.hpp"

namespace lz {
namespace {

constexpr size_t kLeastDroppedBytes = 16 << 10;

size_t largestOf(const Program& program, const ValueIds& ids) {
  size_t bytes = 0;
  for (const ValueId id : ids) bytes = std::max(bytes, program.typeOf(id).bytes());
  return bytes;
}

/// A rough count of cycles, with operands that come from main memory.
double workOf(const Program& program, const Instruction& instruction) {
  if (instruction.op == Op::Reshape) return 0;
  const auto bytes =
      static_cast<double>(largestOf(program, instruction.inputs) + largestOf(program, instruction.outputs));
  return bytes / 8 + productCyclesOf(program, instruction);
}

/// Leaves a fused op with the outputs that something reads.
void dropUnreadOutputs(Instruction& fused, const std::vector<int>& uses) {
  const ProgramPtr body = fused.attributes.program("body");
  ValueIds inner;
  ValueIds outer;
  for (size_t i = 0; i < fused.outputs.size(); ++i) {
    if (uses[fused.outputs[i]] == 0) continue;
    inner.push_back(body->outputs[i]);
    outer.push_back(fused.outputs[i]);
  }
  if (outer.empty() || outer.size() == fused.outputs.size()) return;
  ValueIds inputs;
  fused.attributes = {
      {"body", ProgramPtr(std::make_shared<Program>(subProgram(*body, producersOf(*body), inner, inputs)))}};
  for (ValueId& input : inputs)
    input = fused.inputs[std::ranges::find(body->inputs, input) - body->inputs.begin()];
  fused.inputs = std::move(inputs);
  fused.outputs = std::move(outer);
}

/// The instructions, in order, that compute `ids` from values that `isAtHand`.
template <typename Predicate>
std::set<int> recipeOf(const Program& program, const std::vector<int>& producers, ValueIds ids,
                       Predicate isAtHand) {
  std::set<int> recipe;
  while (!ids.empty()) {
    const ValueId id = ids.back();
    ids.pop_back();
    if (isAtHand(id) || !recipe.insert(producers[id]).second) continue;
    const ValueIds& inputs = program.instructions[producers[id]].inputs;
    ids.insert(ids.end(), inputs.begin(), inputs.end());
  }
  return recipe;
}

}  // namespace

Checkpoints::Checkpoints(const Program& program)
    : program_(program),
      pause_(std::ranges::find(program.instructions, Op::Pause, &Instruction::op) -
             program.instructions.begin()),
      producers_(producersOf(program)),
      memoryOf_(memoryUnderReshapes(program)),
      isFixed_(program.values.size(), true),
      isKept_(program.values.size()) {
  for (size_t i = 0; i < pause_; ++i) {
    const Instruction& instruction = program.instructions[i];
    // A user's kernel need not give the same result twice, and statistics cost a pass but little memory.
    const size_t least = instruction.op == Op::Fused ? largestOf(program, instruction.inputs) / 8 : 0;
    for (const ValueId output : instruction.outputs) {
      isFixed_[output] = instruction.op == Op::CustomKernel ||
                         program.typeOf(output).bytes() < std::max(least, kLeastDroppedBytes);
    }
  }
  for (const ValueId output : program.outputs) isFixed_[memoryOf_[output]] = true;
  for (const Update& update : program.updates) isFixed_[memoryOf_[update.value]] = true;
  for (size_t i = pause_; i < program.instructions.size(); ++i) {
    for (const ValueId input : program.instructions[i].inputs)
      isKept_[memoryOf_[input]] = !isFixed_[memoryOf_[input]];
  }
  for (size_t i = 0; i < pause_; ++i) {
    for (const ValueId output : program.instructions[i].outputs) {
      if (!isKept_[output]) continue;
      keptBytes_ += program.typeOf(output).bytes();
      findSources(candidates_.emplace_back(output));
    }
  }
  // Among equals the earlier comes first, since it is kept for longer.
  std::ranges::stable_sort(candidates_, std::greater(), &Candidate::bytesPerCycle);
}

void Checkpoints::findSources(Candidate& candidate) const {
  const auto isAtHand = [&](ValueId id) {
    if (id == candidate.value) return false;
    if (isKept_[id]) candidate.sources.push_back(id);
    return isKept_[id] || isFixed_[memoryOf_[id]];
  };
  double work = 0;
  for (const int index : recipeOf(program_, producers_, {candidate.value}, isAtHand))
    work += workOf(program_, program_.instructions[index]);
  candidate.bytesPerCycle = static_cast<double>(program_.typeOf(candidate.value).bytes()) / work;
}

std::vector<Checkpoints::Drop> Checkpoints::drops(size_t segmentBytes) const {
  const size_t count = program_.values.size();
  std::vector<ValueIds> neighbours(count);
  for (const Candidate& candidate : candidates_) {
    for (const ValueId source : candidate.sources) {
      neighbours[source].push_back(candidate.value);
      neighbours[candidate.value].push_back(source);
    }
  }
  // Dropped values that depend on each other form a segment, which one of them stands for.
  ValueIds parents(count, kNoValue);
  const auto segmentOf = [&](ValueId id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  std::vector<size_t> sizes(count);
  std::vector<bool> isPinned(count);
  std::vector<Drop> drops;
  for (const auto& [value, sources, benefit] : candidates_) {
    if (isPinned[value]) continue;
    size_t bytes = program_.typeOf(value).bytes();
    if (bytes > segmentBytes) {
      // Its sources stay, or the work would multiply from one such value to the next.
      if (std::ranges::any_of(sources, [&](ValueId id) { return sizes[id] > 0; })) continue;
      for (const ValueId source : sources) isPinned[source] = true;
      sizes[value] = bytes;
      drops.push_back({value, true});
      continue;
    }
    std::set<ValueId> joined;
    for (const ValueId other : neighbours[value]) {
      if (parents[other] != kNoValue && joined.insert(segmentOf(other)).second)
        bytes += sizes[segmentOf(other)];
    }
    if (bytes > segmentBytes) continue;
    parents[value] = value;
    for (const ValueId segment : joined) parents[segment] = value;
    sizes[value] = bytes;
    drops.push_back({value, false});
  }
  return drops;
}

Program Checkpoints::without(std::span<const Drop> drops) const {
  // What stands for each value from here on. Only what the backward pass itself reads stays at hand.
  ValueIds current(program_.values.size());
  std::iota(current.begin(), current.end(), 0);
  std::vector<bool> stays = isKept_;
  for (size_t id = 0; id < current.size(); ++id) {
    const bool isForward = producers_[id] >= 0 && producers_[id] < static_cast<int>(pause_);
    if (isForward && !isFixed_[memoryOf_[id]] && !isKept_[id]) current[id] = kNoValue;
  }
  for (const Drop& drop : drops) {
    current[drop.value] = kNoValue;
    stays[drop.value] = !drop.forEachUse;
  }

  Program program = program_;
  program.instructions.resize(pause_);
  std::vector<size_t> copies;
  const auto append = [&](Instruction instruction) {
    for (ValueId& input : instruction.inputs) input = current[input];
    program.instructions.push_back(std::move(instruction));
  };
  for (const Instruction& reader : std::span(program_.instructions).subspan(pause_)) {
    ValueIds passing;
    for (const int index :
         recipeOf(program_, producers_, reader.inputs, [&](ValueId id) { return current[id] != kNoValue; })) {
      copies.push_back(program.instructions.size());
      append(program_.instructions[index]);
      for (ValueId& output : program.instructions.back().outputs) {
        const ValueId original = std::exchange(output, program.addValue({program.typeOf(output)}));
        if (current[original] != kNoValue) continue;
        current[original] = output;
        if (!stays[original]) passing.push_back(original);
      }
    }
    append(reader);
    for (const ValueId id : passing) current[id] = kNoValue;
  }
  const std::vector<int> uses = useCountsOf(program);
  for (const size_t index : copies) {
    if (program.instructions[index].op == Op::Fused) dropUnreadOutputs(program.instructions[index], uses);
  }
  return removeDeadCode(std::move(program));
}

}  // namespace lz
