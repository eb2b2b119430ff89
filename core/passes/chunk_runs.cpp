// A run grows until a large instruction cannot join it. Small ones in between, such as a batch norm's
// arithmetic on its channels or a weight's update, move before the run or after it.
#include <algorithm>
#include <map>
#include <numeric>

#include "core/passes/chunk_rules.hpp"
#include "core/passes/fusion_group.hpp"
#include "core/passes/memory_passes.hpp"
#include "core/passes/memory_uses.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

// The operands of one instruction, for one chunk: a part of L2, which holds those of its neighbours too.
constexpr int64_t kChunkBytes = 96 << 10;
// Under this, a run is not worth a second thread, and is in cache anyway.
constexpr int64_t kLeastBytes = 64 << 10;
constexpr double kMostOverhead = 0.04;
constexpr double kLeastBalance = 0.85;

/// What decides into how many chunks a run is cut.
struct Extent {
  int64_t units = 0;
  int64_t largestBytes = 0;
  double work = 0;
  double overhead = 0;
  int contractions = 0;

  Extent with(const Extent& other) const {
    return {std::gcd(units, other.units), std::max(largestBytes, other.largestBytes), work + other.work,
            overhead + other.overhead, contractions + other.contractions};
  }

  /// A multiple of `threads`, or 0 if they cannot share it well.
  int64_t chunks(int threads) const {
    if (static_cast<double>(units) < kLeastBalance * static_cast<double>(roundUp(units, threads))) return 0;
    const int64_t most = std::min(units, static_cast<int64_t>(kMostOverhead * work / overhead));
    return std::min(most / threads * threads, roundUp(ceilDivide(largestBytes, kChunkBytes), threads));
  }
};

struct Member {
  Instruction instruction;
  ChunkRule rule;
};

class Chunker {
 public:
  Chunker(Program& program, int threads)
      : program_(program),
        threads_(threads),
        memoryOf_(memoryUnderReshapes(program)),
        uses_(memoryUseCountsOf(program, memoryOf_)),
        states_(program.values.size()),
        isUpdate_(updatingMemoryOf(program, memoryOf_)) {}

  void run() {
    std::vector<Instruction> old = std::move(program_.instructions);
    program_.instructions.clear();
    program_.instructions.reserve(old.size());
    for (Instruction& instruction : old) take(std::move(instruction));
    close();
  }

 private:
  enum class State : uint8_t { Before, InChunks, After };

  State stateOf(ValueId id) const { return states_[memoryOf_[id]]; }

  int64_t bytesOf(const ValueIds& ids, const std::vector<bool>& counted = {}) const {
    size_t bytes = 0;
    for (size_t i = 0; i < ids.size(); ++i)
      bytes += counted.empty() || counted[i] ? program_.typeOf(ids[i]).bytes() : 0;
    return static_cast<int64_t>(bytes);
  }

  /// Beside the run so far.
  bool isMinor(int64_t bytes) const { return bytes < std::max(kLeastBytes, extent_.largestBytes / 16); }

  Extent extentOf(const Instruction& instruction, const ChunkRule& rule) const {
    return {rule.units,
            bytesOf(instruction.inputs, rule.splitInputs) + bytesOf(instruction.outputs, rule.splitOutputs),
            rule.work, rule.overhead, instruction.op != Op::Fused && instruction.op != Op::Transpose};
  }

  bool canJoin(const Instruction& instruction, const ChunkRule& rule, const Extent& own) const {
    bool continues = false;
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      const State state = stateOf(instruction.inputs[i]);
      if (state == State::After || (state == State::InChunks && !rule.splitInputs[i])) return false;
      continues |= state == State::InChunks;
    }
    // Once the run's sums are being read, a fresh start is for the next run.
    if (!continues && (readsSums_ || isMinor(own.largestBytes))) return false;
    // One contraction's weights may not force far larger chunks on another. Its images may.
    const auto suited = [&](const Extent& part) { return part.contractions > 0 ? part.chunks(threads_) : 0; };
    const Extent both = extent_.with(own);
    return both.chunks(threads_) * 3 >=
           std::clamp<int64_t>(std::max(suited(extent_), suited(own)), 1, both.units);
  }

  void take(Instruction instruction) {
    const bool updates = std::ranges::any_of(instruction.outputs, [&](ValueId id) { return isUpdate_[id]; });
    const int64_t bytes =
        instruction.op == Op::Reshape ? 0 : bytesOf(instruction.inputs) + bytesOf(instruction.outputs);
    const bool isSmall = updates || isMinor(bytes);
    std::optional<ChunkRule> rule;
    const bool isEpilogue =
        instruction.op == Op::Fused && std::ranges::count(instruction.inputs, unchunkedProduct_) > 0;
    if (isEpilogue) unchunkedProduct_ = kNoValue;
    if (!updates && !isEpilogue && (!isSmall || !members_.empty())) rule = chunkRuleOf(program_, instruction);
    if (rule) {
      const Extent own = extentOf(instruction, *rule);
      const bool joins = !members_.empty() && canJoin(instruction, *rule, own);
      if (joins || !isSmall) {
        if (!joins) close();
        extent_ = extent_.with(own);
        for (size_t i = 0; i < instruction.outputs.size(); ++i)
          states_[instruction.outputs[i]] = rule->splitOutputs[i] ? State::InChunks : State::After;
        members_.push_back({std::move(instruction), std::move(*rule)});
        return;
      }
    }
    if (!isSmall && takesEpilogue(instruction.op)) unchunkedProduct_ = instruction.outputs[0];
    if (!isSmall || instruction.op == Op::Pause || instruction.op == Op::CustomKernel) close();
    const auto isPending = [&](ValueId id) { return stateOf(id) != State::Before; };
    if (members_.empty() || (!updates && std::ranges::none_of(instruction.inputs, isPending)))
      return program_.instructions.push_back(std::move(instruction));
    for (const ValueId output : instruction.outputs) states_[output] = State::After;
    readsSums_ |= !updates && instruction.op != Op::Reshape;
    waiting_.emplace_back(std::move(instruction), members_.size());
  }

  /// A contraction and its epilogue are one kernel already.
  bool hasSeveralKernels() const {
    return members_.size() > 2 ||
           (members_.size() == 2 && (members_[1].instruction.op != Op::Fused || extent_.contractions == 0));
  }

  void close() {
    if (members_.empty()) return;
    for (const Member& member : members_) {
      for (const ValueId input : member.instruction.inputs) --uses_[memoryOf_[input]];
    }
    const int64_t chunks = extent_.chunks(threads_);
    const bool chunked = chunks > 1 && hasSeveralKernels();
    if (chunked) program_.instructions.push_back(joined(chunks));
    const auto emit = [&](Instruction& instruction, bool stands) {
      for (const ValueId output : instruction.outputs) states_[output] = State::Before;
      if (stands) program_.instructions.push_back(std::move(instruction));
    };
    auto next = waiting_.begin();
    for (size_t i = 0; i < members_.size(); ++i) {
      for (const ValueId input : members_[i].instruction.inputs) ++uses_[memoryOf_[input]];
      emit(members_[i].instruction, !chunked);
      for (; next != waiting_.end() && next->second == i + 1; ++next) emit(next->first, true);
    }
    members_.clear();
    waiting_.clear();
    extent_ = {};
    readsSums_ = false;
  }

  Instruction joined(int64_t chunks) const {
    Instruction outer{.op = Op::Chunked};
    Program body;
    Ints split;
    std::map<std::pair<ValueId, bool>, ValueId> inner;
    for (const auto& [original, rule] : members_) {
      Instruction instruction = original;
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        const ValueId memory = memoryOf_[instruction.inputs[i]];
        const bool isSplit = rule.splitInputs[i];
        const auto [entry, isNew] = inner.try_emplace({memory, isSplit});
        if (isNew) {
          entry->second = body.addInput(program_.typeOf(memory));
          body.values.back().stable = !isSplit;
          if (isSplit) split.push_back(entry->second);
          outer.inputs.push_back(memory);
        }
        instruction.inputs[i] = appendReshape(body, entry->second, program_.typeOf(original.inputs[i]).shape);
        if (isSplit && instruction.inputs[i] != entry->second) split.push_back(instruction.inputs[i]);
      }
      for (size_t i = 0; i < instruction.outputs.size(); ++i) {
        const ValueId output = original.outputs[i];
        instruction.outputs[i] = inner[{output, true}] = body.addValue({program_.typeOf(output)});
        if (rule.splitOutputs[i]) split.push_back(instruction.outputs[i]);
        if (uses_[output] == 0) continue;
        body.outputs.push_back(instruction.outputs[i]);
        outer.outputs.push_back(output);
      }
      body.instructions.push_back(std::move(instruction));
    }
    outer.attributes = {{"body", ProgramPtr(std::make_shared<Program>(placeEpilogues(std::move(body))))},
                        {"split", split},
                        {"units", extent_.units},
                        {"chunks", chunks},
                        {"threads", threads_}};
    return outer;
  }

  Program& program_;
  int threads_;
  ValueIds memoryOf_;
  /// Of each value's memory. While a run closes, those inside it are taken off.
  std::vector<int> uses_;
  std::vector<State> states_;
  std::vector<bool> isUpdate_;
  std::vector<Member> members_;
  /// What must follow the run, each with the number of members that stood before it.
  std::vector<std::pair<Instruction, size_t>> waiting_;
  Extent extent_;
  bool readsSums_ = false;
  /// The fused op that first reads it stays its epilogue.
  ValueId unchunkedProduct_ = kNoValue;
};

}  // namespace

Program chunkRuns(Program program, int threads) {
  Chunker(program, threads).run();
  return removeDeadCode(std::move(program));  // the reshapes of values that no longer leave a run
}

}  // namespace lz
