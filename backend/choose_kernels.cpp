#include "backend/choose_kernels.hpp"

#include <unistd.h>
#include <algorithm>
#include <new>
#include <unordered_map>

#include "backend/finish.hpp"
#include "backend/tile/epilogue.hpp"
#include "core/hash.hpp"
#include "core/message.hpp"
#include "core/ops/custom.hpp"
#include "core/passes/memory_uses.hpp"

namespace lz {
namespace {

std::string describe(const Instruction& instruction) {
  if (instruction.op == Op::CustomKernel) return customKernelOf(instruction.attributes).name;
  if (instruction.partOf == Op::Count) return labelOf(instruction);
  return message(labelOf(instruction), " in ", infoOf(instruction.partOf).name);
}

/// These kernels list each position of their result, in more bytes than it takes itself. So a vast result is
/// asked for first and left untouched, which fails at once under a memory limit.
void requireRoomForPositions(Op op, const Type& result) {
  constexpr Op kListing[] = {Op::Conv,        Op::ConvInputGradient,   Op::MaxPool, Op::MaxPoolGradient,
                             Op::AveragePool, Op::AveragePoolGradient, Op::Resize,  Op::ResizeGradient};
  constexpr int64_t kVast = int64_t{1} << 22;
  if (std::ranges::count(kListing, op) == 0 || result.count() <= kVast) return;
  const int64_t pixels = result.count() / result.shape.front() / result.shape.back();
  if (std::max(pixels, std::ranges::max(result.shape)) > kVast) std::ignore = Tensor(result);
}

/// Some kernels list their result's rows or matrices when they are made. For a result that can never be
/// allocated, that would take minutes and all memory before the run could fail.
void requireRoomFor(const Types& results) {
  constexpr size_t kAllowanceForSwap = 4;
  static const size_t kMostBytes = kAllowanceForSwap * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const Type& result : results) {
    if (result.bytes() > kMostBytes) throw std::bad_alloc();
  }
}

class Chooser {
 public:
  Chooser(Program& program, const ValueIds& memoryOf, const PlanOptions& options, Plan& plan)
      : program_(program),
        memoryOf_(memoryOf),
        options_(options),
        plan_(plan),
        uses_(useCountsOf(program)),
        isUpdate_(updatingMemoryOf(program, memoryOf)) {}

  std::vector<StepOperands> choose() {
    std::vector<Instruction>& list = program_.instructions;
    std::vector<StepOperands> operands;
    std::optional<size_t> pause;
    for (size_t i = 0; i < list.size(); ++i) {
      Instruction& instruction = list[i];
      if (instruction.op == Op::Pause) pause = plan_.steps.size();
      if (instruction.op == Op::Reshape || instruction.op == Op::Pause) continue;
      const Plan::Operation* operation = operationFor(instruction);
      StepOperands& own =
          operands.emplace_back(std::move(instruction.inputs), std::move(instruction.outputs));
      if (options_.optimize && i + 1 < list.size() && joinEpilogue(operation, own, list[i + 1])) ++i;
      plan_.steps.push_back({operation});
    }
    plan_.pause = pause.value_or(program_.outputs.empty() ? 0 : plan_.steps.size());
    return operands;
  }

 private:
  Types typesOf(const ValueIds& ids) const {
    Types types;
    types.reserve(ids.size());
    for (const ValueId id : ids) types.push_back(program_.typeOf(id));
    return types;
  }

  bool isStable(ValueId id) const {
    const Value& value = program_.values[memoryOf_[id]];
    return options_.optimize && (value.stable || value.constant);
  }

  Plan::Operation* add(KernelPtr kernel, std::string label, Types inputs, Types outputs) {
    constexpr size_t kBytesPerType = 80;
    plan_.footprintBytes += sizeof(Plan::Operation) + label.size() +
                            (inputs.size() + outputs.size()) * kBytesPerType +
                            (kernel ? kernel->footprintBytes() : 0);
    std::vector<Packing> packings = kernel ? kernel->packings() : std::vector<Packing>();
    return &plan_.operations.emplace_back(std::move(kernel), std::move(packings), std::move(label),
                                          std::move(inputs), std::move(outputs));
  }

  const Plan::Operation* operationFor(const Instruction& instruction) {
    hasher_.clear();
    hasher_.add(instruction.op, instruction.attributes.hash(), instruction.precision, instruction.partOf,
                instruction.inputs.size());
    for (const ValueId id : instruction.inputs) {
      hasher_.addType(program_.typeOf(id));
      hasher_.add(isStable(id));
    }
    for (const ValueId id : instruction.outputs) {
      hasher_.addType(program_.typeOf(id));
      hasher_.add(uses_[id] > 0);
    }
    const Plan::Operation*& operation = known_[hasher_.digest()];
    if (operation != nullptr) return operation;

    requireRoomForPositions(instruction.op, program_.typeOf(instruction.outputs.front()));
    KernelRequest request{instruction.op,
                          instruction.attributes,
                          typesOf(instruction.inputs),
                          typesOf(instruction.outputs),
                          {},
                          {},
                          instruction.precision,
                          options_.threads};
    for (const ValueId id : instruction.inputs) request.stable.push_back(isStable(id));
    for (const ValueId id : instruction.outputs) request.used.push_back(uses_[id] > 0);
    const bool isEmpty = std::all_of(request.outputs.begin(), request.outputs.end(),
                                     [](const Type& type) { return type.count() == 0; });
    requireRoomFor(request.outputs);
    KernelPtr kernel = isEmpty ? nullptr : makeKernel(request);
    Plan::Operation* made =
        add(std::move(kernel), describe(instruction), std::move(request.inputs), std::move(request.outputs));
    made->written = std::move(request.used);
    return operation = made;
  }

  bool joinEpilogue(const Plan::Operation*& operation, StepOperands& operands, const Instruction& fused) {
    const ValueId result = operands.outputs[0];
    if (fused.op != Op::Fused || std::count(fused.inputs.begin(), fused.inputs.end(), result) != 1)
      return false;
    const auto resultInput =
        static_cast<int>(std::find(fused.inputs.begin(), fused.inputs.end(), result) - fused.inputs.begin());
    const bool updates = std::ranges::any_of(fused.outputs, [&](ValueId id) { return isUpdate_[id]; });
    bool storesResult = uses_[result] > 1;
    hasher_.clear();
    hasher_.add(reinterpret_cast<uintptr_t>(operation), fused.attributes.hash(), resultInput, storesResult,
                updates);
    const auto [joined, isNew] = known_.try_emplace(hasher_.digest());
    if (isNew) {
      const auto headInputs = static_cast<int>(operands.inputs.size());
      const Type& type = program_.typeOf(result);
      const Program& body = *fused.attributes.program("body");
      KernelPtr kernel = storesResult || updates
                             ? nullptr
                             : attachFinish(operation->kernel, headInputs, type, body, resultInput);
      if (!kernel) {
        kernel = attachEpilogue(operation->kernel, headInputs, type, body, resultInput, options_.threads,
                                updates, storesResult);
      }
      Types outputs = typesOf(fused.outputs);
      if (storesResult) outputs.push_back(program_.typeOf(result));
      if (kernel)
        joined->second = add(std::move(kernel), operation->label + "+" + labelOf(fused), operation->inputs,
                             std::move(outputs));
    }
    if (joined->second == nullptr) return false;
    operation = joined->second;
    std::remove_copy(fused.inputs.begin(), fused.inputs.end(), std::back_inserter(operands.inputs), result);
    operands.outputs = fused.outputs;
    operands.outputs.resize(operation->outputs.size(), result);
    return true;
  }

  Program& program_;
  const ValueIds& memoryOf_;
  const PlanOptions& options_;
  Plan& plan_;
  std::vector<int> uses_;
  std::vector<bool> isUpdate_;
  Hasher hasher_;
  std::unordered_map<Digest, const Plan::Operation*, DigestHash> known_;
};

}  // namespace

std::vector<StepOperands> chooseKernels(Program& program, const ValueIds& memoryOf,
                                        const PlanOptions& options, Plan& plan) {
  return Chooser(program, memoryOf, options, plan).choose();
}

}  // namespace lz
