#include "backend/bind.hpp"

#include <algorithm>
#include <map>

#include "backend/choose_kernels.hpp"
#include "core/hash.hpp"
#include "core/memory_plan.hpp"

namespace lz {
namespace {

constexpr int kNone = -1;

class Binder {
 public:
  Binder(Program& program, const std::vector<HoistedPlan>& hoisted, const PlanOptions& options)
      : program_(program),
        options_(options),
        memoryOf_(memoryUnderReshapes(program)),
        places_(program.values.size()) {
    for (const HoistedPlan& value : hoisted) places_[value.value].hoisted = &value;
    for (const ValueId input : program.inputs) places_[input].block = blocks_++;
    plan_.threads = options.threads;
  }

  PlanPtr bind() {
    operands_ = chooseKernels(program_, memoryOf_, options_, plan_);
    findLifetimes();
    placeOutputs();
    placeUpdates();
    for (int step = 0; step < std::ssize(operands_); ++step) placeOperands(step);
    resolveAddresses();
    return std::make_shared<Plan>(std::move(plan_));
  }

 private:
  /// Where a value that is no view lies: in a block of its own, or in a buffer of the arena.
  struct Place {
    int block = kNone;
    int buffer = kNone;
    int definedAt = kNone;
    int lastUse = kNone;
    const HoistedPlan* hoisted = nullptr;
  };

  Place& placeOf(ValueId id) { return places_[memoryOf_[id]]; }

  void findLifetimes() {
    for (int step = 0; step < std::ssize(operands_); ++step) {
      for (const ValueId input : operands_[step].inputs) placeOf(input).lastUse = step;
      for (const ValueId output : operands_[step].outputs)
        placeOf(output).definedAt = placeOf(output).lastUse = step;
    }
  }

  /// The block of an input or a constant, or `kNone`.
  int blockOf(ValueId id) {
    Place& place = placeOf(id);
    const Tensor& constant = program_.values[memoryOf_[id]].constant;
    if (place.block == kNone && constant) {
      place.block = blocks_++;
      plan_.constants.emplace_back(place.block, constant.storage());
      plan_.footprintBytes += constant.bytes();
    }
    return place.block;
  }

  void placeOutputs() {
    for (const ValueId id : program_.outputs) {
      const bool allocates = blockOf(id) == kNone;
      if (allocates) placeOf(id).block = blocks_++;
      plan_.outputs.push_back({program_.typeOf(id), placeOf(id).block, allocates});
    }
  }

  /// Whether the step can write `output` over every input of its own that lies in `memory`.
  bool canOverwrite(int step, ValueId output, ValueId memory) const {
    const StepOperands& operands = operands_[step];
    const Kernel* kernel = plan_.steps[step].operation->kernel.get();
    const auto index =
        std::find(operands.outputs.begin(), operands.outputs.end(), output) - operands.outputs.begin();
    for (size_t i = 0; i < operands.inputs.size(); ++i) {
      if (memoryOf_[operands.inputs[i]] != memory) continue;
      if (kernel == nullptr || !kernel->canOverwrite(static_cast<int>(index), static_cast<int>(i)))
        return false;
    }
    return true;
  }

  void placeUpdates() {
    plan_.firstWrite = plan_.steps.size();
    for (const Update& update : program_.updates) {
      const Place& old = placeOf(update.input);
      Place& next = placeOf(update.value);
      plan_.overwrittenInputs.push_back(old.block);
      if (next.definedAt >= static_cast<int>(plan_.pause) && old.lastUse <= next.definedAt &&
          canOverwrite(next.definedAt, memoryOf_[update.value], update.input)) {
        next.block = old.block;
        plan_.firstWrite = std::min<size_t>(plan_.firstWrite, next.definedAt);
      } else {
        next.lastUse = static_cast<int>(plan_.steps.size());
        copied_.push_back(update);
      }
    }
  }

  int derivedBlock(ValueId id, const Packing* packing) {
    const auto [entry, isNew] =
        derivedBlocks_.try_emplace({memoryOf_[id], packing != nullptr ? packing->layout + 1 : 0});
    if (!isNew) return entry->second;
    const HoistedPlan* hoisted = placeOf(id).hoisted;
    ValueIds sources = hoisted != nullptr ? hoisted->sources : ValueIds{id};
    Plan::Derived derived;
    Hasher recipe;
    if (hoisted != nullptr) {
      derived.plan = hoisted->plan;
      for (const ValueId source : sources) derived.planInputs.push_back(blockOf(source));
      recipe.add(hoisted->recipe);
      plan_.footprintBytes += hoisted->plan->footprintBytes;
    }
    if (packing != nullptr) {
      derived.packing = *packing;
      recipe.add(packing->layout, packing->bytes);
      recipe.addType(program_.typeOf(id));
    }
    std::stable_sort(sources.begin(), sources.end(), [&](ValueId a, ValueId b) {
      return program_.typeOf(a).bytes() > program_.typeOf(b).bytes();
    });
    for (const ValueId source : sources) derived.sources.push_back(blockOf(source));
    derived.recipe = recipe.digest().low;
    derived.block = entry->second = blocks_++;
    plan_.derived.push_back(std::move(derived));
    return entry->second;
  }

  int newBuffer(size_t bytes, int first, int last) {
    buffers_.push_back({bytes, first, last});
    return static_cast<int>(buffers_.size() - 1);
  }

  /// Until the arena is laid out, an address in it has no block and holds its buffer's number.
  Plan::Address addressOf(ValueId id) {
    const int block = blockOf(id);
    return {block, block == kNone ? static_cast<size_t>(placeOf(id).buffer) : 0};
  }

  /// An output takes the buffer of an input that this step reads for the last time, while it is in cache.
  int bufferFor(int step, ValueId output) {
    const size_t bytes = program_.typeOf(output).bytes();
    for (const ValueId input : operands_[step].inputs) {
      Place& place = placeOf(input);
      if (place.buffer == kNone || place.lastUse != step || buffers_[place.buffer].bytes != bytes ||
          !canOverwrite(step, output, memoryOf_[input])) {
        continue;
      }
      place.lastUse = kNone;
      buffers_[place.buffer].last = placeOf(output).lastUse;
      return place.buffer;
    }
    return newBuffer(bytes, step, placeOf(output).lastUse);
  }

  void placeOperands(int index) {
    Plan::Step& step = plan_.steps[index];
    const StepOperands& operands = operands_[index];
    const Kernel* kernel = step.operation->kernel.get();
    const std::vector<Packing>& packings = step.operation->packings;
    step.firstAddress = plan_.addresses.size();
    step.inputCount = operands.inputs.size();
    for (int i = 0; i < std::ssize(operands.inputs); ++i) {
      const ValueId input = operands.inputs[i];
      const auto found =
          std::find_if(packings.begin(), packings.end(), [&](const Packing& at) { return at.input == i; });
      const Packing* packing = found != packings.end() ? &*found : nullptr;
      const bool isDerived = packing != nullptr || placeOf(input).hoisted != nullptr;
      plan_.addresses.push_back(isDerived ? Plan::Address{derivedBlock(input, packing)} : addressOf(input));
    }
    for (const ValueId output : operands.outputs) {
      if (placeOf(output).block == kNone) placeOf(output).buffer = bufferFor(index, output);
      plan_.addresses.push_back(addressOf(output));
    }
    const int scratch = newBuffer(kernel ? kernel->scratchBytes() : 0, index, index);
    plan_.addresses.push_back({kNone, static_cast<size_t>(scratch)});
    const size_t addresses = plan_.addresses.size() - step.firstAddress;
    plan_.mostAddresses = std::max(plan_.mostAddresses, addresses);
    plan_.footprintBytes += 2 * (sizeof(step) + addresses * sizeof(Plan::Address));  // lists grow by doubling
  }

  void resolveAddresses() {
    const MemoryPlan memory = planMemory(buffers_);
    plan_.arenaBytes = memory.arenaBytes;
    plan_.arenaBlock = blocks_;
    plan_.footprintBytes += sizeof(Plan) + 1024;
    const auto resolved = [&](const Plan::Address& address) {
      return address.block == kNone ? Plan::Address{plan_.arenaBlock, memory.offsets[address.offset]}
                                    : address;
    };
    std::transform(plan_.addresses.begin(), plan_.addresses.end(), plan_.addresses.begin(), resolved);
    std::vector<bool> addressed(blocks_ + 1);
    for (const Plan::Address& address : plan_.addresses) addressed[address.block] = true;
    for (const Update& update : copied_) addressed[placeOf(update.input).block] = true;
    for (int block = 0; block < blocks_; ++block) {
      if (addressed[block]) plan_.addressedBlocks.push_back(block);
    }
    for (const Update& update : copied_) {
      plan_.copies.push_back({resolved(addressOf(update.value)), placeOf(update.input).block,
                              program_.typeOf(update.input).bytes()});
    }
  }

  Program& program_;
  const PlanOptions& options_;
  Plan plan_;
  /// For a reshape's output, the value whose memory it has.
  ValueIds memoryOf_;
  std::vector<Place> places_;
  std::vector<StepOperands> operands_;
  std::vector<Lifetime> buffers_;
  std::vector<Update> copied_;
  std::map<std::pair<ValueId, uint64_t>, int> derivedBlocks_;
  int blocks_ = 0;
};

}  // namespace

PlanPtr bindKernels(Program program, const std::vector<HoistedPlan>& hoisted, const PlanOptions& options) {
  return Binder(program, hoisted, options).bind();
}

}  // namespace lz
