// Element-wise functions of tensors that are kept anyway cost less to compute again than to keep.
#include <algorithm>
#include <optional>

#include "core/passes/fusion_group.hpp"
#include "core/passes/memory_passes.hpp"

namespace lz {
namespace {

// A smaller tensor stays in cache, and takes no memory to speak of.
constexpr int64_t kLeastElements = 128 << 10;
// About what it costs to write a tensor to main memory and read it back.
constexpr int64_t kMostCost = 28;
// With two, every other sum of a residual network is computed again, and the backward pass reads no more.
constexpr size_t kMostSources = 2;

/// How a value follows from large tensors that the backward pass keeps, and any that are broadcast over them.
struct Recipe {
  ValueIds sources;
  int64_t cost = 0;
};

class Recomputer {
 public:
  Recomputer(Program& program, size_t pause)
      : program_(program),
        pause_(pause),
        producers_(producersOf(program)),
        recipes_(program.values.size()),
        copies_(program.values.size(), kNoValue) {}

  void run() {
    findRecipes();
    std::vector<Instruction>& list = program_.instructions;
    std::vector<Instruction> backward(
        std::make_move_iterator(list.begin() + static_cast<ptrdiff_t>(pause_ + 1)),
        std::make_move_iterator(list.end()));
    list.resize(pause_ + 1);
    for (Instruction& instruction : backward) {
      for (ValueId& input : instruction.inputs) input = recomputed(input);
      list.push_back(std::move(instruction));
    }
  }

 private:
  void findRecipes() {
    const ValueIds memoryOf = memoryUnderReshapes(program_);
    std::vector<bool> isKept(program_.values.size());
    for (size_t i = pause_; i < program_.instructions.size(); ++i) {
      for (const ValueId input : program_.instructions[i].inputs) isKept[memoryOf[input]] = true;
    }
    std::vector<bool> isOutput(program_.values.size());
    for (const ValueId output : program_.outputs) isOutput[memoryOf[output]] = true;
    for (const Instruction& instruction : std::span(program_.instructions).first(pause_)) {
      for (const ValueId result : instruction.outputs) {
        if (program_.typeOf(result).count() < kLeastElements) continue;
        if (!isOutput[result]) recipes_[result] = recipeOf(instruction);
        if (!recipes_[result] && isKept[result]) recipes_[result] = {{result}};
      }
    }
  }

  std::optional<Recipe> recipeOf(const Instruction& instruction) const {
    const bool isView = instruction.op == Op::Reshape;
    if (!isView && infoOf(instruction.op).opClass != OpClass::Elementwise) return std::nullopt;
    const int64_t count = program_.typeOf(instruction.outputs[0]).count();

    Recipe recipe;
    for (const ValueId input : instruction.inputs) {
      if (program_.typeOf(input).count() != count) continue;
      if (!recipes_[input]) return std::nullopt;
      recipe.cost = std::max(recipe.cost, recipes_[input]->cost);
      for (const ValueId source : recipes_[input]->sources) {
        if (std::ranges::count(recipe.sources, source) == 0) recipe.sources.push_back(source);
      }
    }
    recipe.cost += isView ? 0 : elementwiseCost(instruction.op);
    if (recipe.sources.empty() || recipe.sources.size() > kMostSources || recipe.cost > kMostCost)
      return std::nullopt;
    return recipe;
  }

  // NOLINTNEXTLINE(misc-no-recursion): `kMostCost` bounds the depth
  ValueId recomputed(ValueId id) {
    if (!recipes_[id] || recipes_[id]->sources[0] == id) return id;
    if (copies_[id] != kNoValue) return copies_[id];
    Instruction copy = program_.instructions[producers_[id]];
    for (ValueId& input : copy.inputs) input = recomputed(input);
    copy.outputs[0] = copies_[id] = program_.addValue({program_.typeOf(id)});
    program_.instructions.push_back(std::move(copy));
    return copies_[id];
  }

  Program& program_;
  size_t pause_;
  std::vector<int> producers_;
  /// A value that is kept is its own source.
  std::vector<std::optional<Recipe>> recipes_;
  ValueIds copies_;
};

}  // namespace

Program recomputeActivations(Program program) {
  const auto pause = std::ranges::find(program.instructions, Op::Pause, &Instruction::op);
  if (pause != program.instructions.end()) Recomputer(program, pause - program.instructions.begin()).run();
  return program;
}

}  // namespace lz
