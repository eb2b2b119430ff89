// Element-wise functions of a tensor that is kept anyway cost less to compute again than to keep.
#include <algorithm>

#include "core/passes/fusion_group.hpp"
#include "core/passes/memory_passes.hpp"

namespace lz {
namespace {

// A smaller tensor stays in cache, and takes no memory to speak of.
constexpr size_t kLeastBytes = 512 << 10;
// About what it costs to write a tensor to main memory and read it back.
constexpr int64_t kMostCost = 28;

/// A value as a function of one large tensor, and of any that are broadcast over it.
struct Origin {
  ValueId root = kNoValue;
  int64_t cost = 0;
};

std::vector<Origin> originsOf(const Program& program, size_t pause) {
  std::vector<Origin> origins(program.values.size());
  std::vector<bool> isOutput(program.values.size());
  for (const ValueId output : program.outputs) isOutput[output] = true;
  for (size_t i = 0; i < pause; ++i) {
    const Instruction& instruction = program.instructions[i];
    for (const ValueId output : instruction.outputs) origins[output] = {output};
    const ValueId result = instruction.outputs[0];
    const Type& type = program.typeOf(result);
    const bool isView = instruction.op == Op::Reshape;
    if ((!isView && infoOf(instruction.op).opClass != OpClass::Elementwise) || isOutput[result]) continue;
    Origin origin;
    bool single = true;
    for (const ValueId input : instruction.inputs) {
      if (program.typeOf(input).count() != type.count()) continue;
      const Origin& from = origins[input];
      single &= from.root != kNoValue && (origin.root == kNoValue || origin.root == from.root);
      origin = {from.root, std::max(origin.cost, from.cost)};
    }
    origin.cost += isView ? 0 : elementwiseCost(instruction.op);
    if (single && origin.root != kNoValue && origin.cost <= kMostCost) origins[result] = origin;
  }
  return origins;
}

class Recomputer {
 public:
  Recomputer(Program& program, size_t pause)
      : program_(program),
        pause_(pause),
        origins_(originsOf(program, pause)),
        producers_(producersOf(program)),
        copies_(program.values.size(), kNoValue),
        keptBytes_(program.values.size()) {}

  void run() {
    std::vector<Instruction>& list = program_.instructions;
    std::vector<Instruction> backward(std::make_move_iterator(list.begin() + static_cast<ptrdiff_t>(pause_)),
                                      std::make_move_iterator(list.end()));
    const ValueIds memoryOf = memoryUnderReshapes((list.resize(pause_), program_));
    std::vector<bool> kept(origins_.size());
    for (const Instruction& instruction : backward) {
      for (const ValueId input : instruction.inputs) {
        if (origins_[input].root == kNoValue || kept[memoryOf[input]]) continue;
        kept[memoryOf[input]] = true;
        keptBytes_[origins_[input].root] += program_.typeOf(input).bytes();
      }
    }
    for (Instruction& instruction : backward) {
      if (instruction.op != Op::Pause) {
        for (ValueId& input : instruction.inputs) input = recomputed(input);
      }
      list.push_back(std::move(instruction));
    }
  }

 private:
  bool isWorthRecomputing(ValueId id) const {
    const ValueId root = origins_[id].root;
    if (root == kNoValue || root == id) return false;
    const size_t bytes = program_.typeOf(root).bytes();
    return bytes >= kLeastBytes && keptBytes_[root] > bytes;
  }

  // NOLINTNEXTLINE(misc-no-recursion): `kMostCost` bounds the depth
  ValueId recomputed(ValueId id) {
    if (!isWorthRecomputing(id)) return id;
    if (copies_[id] != kNoValue) return copies_[id];
    Instruction copy = program_.instructions[producers_[id]];
    for (ValueId& input : copy.inputs) {
      if (origins_[input].root == origins_[id].root) input = recomputed(input);
    }
    copy.outputs[0] = copies_[id] = program_.addValue({program_.typeOf(id)});
    program_.instructions.push_back(std::move(copy));
    return copies_[id];
  }

  Program& program_;
  size_t pause_;
  std::vector<Origin> origins_;
  std::vector<int> producers_;
  ValueIds copies_;
  /// For a root, the size of all its functions that the backward pass reads.
  std::vector<size_t> keptBytes_;
};

}  // namespace

Program recomputeActivations(Program program) {
  const auto pause = std::ranges::find(program.instructions, Op::Pause, &Instruction::op);
  if (pause != program.instructions.end()) Recomputer(program, pause - program.instructions.begin()).run();
  return program;
}

}  // namespace lz
