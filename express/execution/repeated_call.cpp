#include "express/execution/repeated_call.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/execution/lowering.hpp"
#include "express/execution/plan_cache.hpp"
#include "express/graph/context.hpp"
#include "express/graph/values.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {
namespace {

/// Each gets a storage of its own, which the graph may keep and by which it is known again.
VARPS constantCopiesOf(const std::vector<Tensor>& tensors) {
  VARPS constants;
  for (const Tensor& tensor : tensors)
    constants.push_back(constant(Tensor::copyOf(tensor.type(), tensor.data())));
  return constants;
}

/// Otherwise a shape or a branch depends on data, or each call draws a new random key.
bool isOneCallWithoutChance(const VARPS& results) {
  if (results.empty()) return false;
  const Node& node = nodeOf(results[0]);
  return node.op == Op::Call && operandCountOf(node) == node.inputs.size();
}

template <typename Buffer>
void requireUsable(const Buffer& buffer, const char* role, size_t index) {
  validateShape(buffer.type.shape, /*allowFree=*/false);
  if (buffer.type.count() == 0) return;
  if (buffer.data == nullptr) fail("the buffer of ", role, " ", index, " is null");
  const size_t alignment = byteSize(buffer.type.dtype);
  if (reinterpret_cast<uintptr_t>(buffer.data) % alignment != 0) {
    fail("the buffer of ", role, " ", index, " does not start at a multiple of ", alignment, " bytes");
  }
}

template <typename Buffer>
void requireApart(const OutputBuffer& output, size_t index, std::span<const Buffer> others,
                  const char* role) {
  const auto begin = reinterpret_cast<uintptr_t>(output.data);
  for (size_t i = 0; i < others.size(); ++i) {
    const auto other = reinterpret_cast<uintptr_t>(others[i].data);
    if (std::max(begin, other) < std::min(begin + output.type.bytes(), other + others[i].type.bytes())) {
      fail("the buffer of output ", index, " overlaps that of ", role, " ", i);
    }
  }
}

template <typename Result>
void requireRoomFor(const std::vector<OutputBuffer>& buffers, const std::vector<Result>& results,
                    auto typeOf) {
  if (buffers.size() != results.size()) {
    fail("the model has ", results.size(), results.size() == 1 ? " output" : " outputs",
         ", but got buffers for ", buffers.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Type& type = std::invoke(typeOf, results[i]);
    if (buffers[i].type == type) continue;
    const std::string text = message("output ", i, " is ", type, ", but its buffer is ", buffers[i].type);
    if (buffers[i].type.dtype != type.dtype) throw TypeError(text);
    throw ShapeError(text);
  }
}

}  // namespace

struct RepeatedCall::Shortcut {
  Digest key;
  Program program;
  /// For each input of the program: a weight, or else null and the position of the caller's input.
  std::vector<std::pair<StoragePtr, size_t>> operands;
};

RepeatedCall::ShortcutPtr RepeatedCall::shortcutFor(const std::vector<Tensor>& inputs,
                                                    Precision precision) const {
  constexpr size_t kMostShortcuts = 256;
  // Code may look at its inputs' elements, or do something else in each call.
  if (dynamic_cast<const PipelineModule*>(module_.get()) == nullptr) return nullptr;
  Hasher hasher;
  hasher.add(precision);
  for (const Tensor& input : inputs) hasher.addType(input.type());
  const Digest key = hasher.digest();
  Lock lock(LockRank::Plans);
  if (const auto known = shortcuts_.find(key); known != shortcuts_.end()) return known->second;
  lock.unlock();

  std::shared_ptr<Shortcut> shortcut;
  const PrecisionScope scope(precision);
  const VARPS copies = constantCopiesOf(inputs);
  const VARPS results = module_->forward(copies);
  if (isOneCallWithoutChance(results)) {
    const Capture capture(results, Capture::Purpose::Lowering);
    shortcut = std::make_shared<Shortcut>(capture.key(), capture.toProgram());
    for (const Capture::Leaf& leaf : capture.leaves()) {
      const auto input = std::find_if(copies.begin(), copies.end(), [&](const VARP& copy) {
        return outputOf(copy).value.storage() == leaf.storage;
      });
      shortcut->operands.emplace_back(input == copies.end() ? leaf.storage : nullptr, input - copies.begin());
    }
  }
  lock.lock();
  if (shortcuts_.size() == kMostShortcuts) shortcuts_.clear();
  return shortcuts_[key] = shortcut;
}

std::vector<Tensor> RepeatedCall::call(const std::vector<Tensor>& inputs,
                                       const std::vector<OutputBuffer>* outputs) const {
  const NoGrad noGrad;
  const Context& settings = context();
  const Executor& executor = module_->executor() ? *module_->executor()
                             : settings.executor ? *settings.executor
                                                 : *Executor::global();
  const ShortcutPtr shortcut = shortcutFor(inputs, settings.precision.value_or(executor.precision()));
  if (!shortcut) {
    VARPS variables;
    for (const Tensor& input : inputs) {
      variables.push_back(constant(outputs ? Tensor::copyOf(input.type(), input.data()) : input));
    }
    std::vector<Tensor> results = read(module_->forward(variables));
    if (outputs == nullptr) return results;
    requireRoomFor(*outputs, results, &Tensor::type);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].count() > 0) results[i].storage()->copyTo((*outputs)[i].data, results[i].bytes());
    }
    return {};
  }

  Executor::State& state = executor.state();
  const TeamLease team(state.threads, TeamLease::IfBusy::RunAlone);
  Run run(state
              .planFor(shortcut->key, team.threads(),
                       [&](CachedPlan&, const PlanOptions& options) {
                         return compile(inlineComposites(shortcut->program), options);
                       })
              ->plan);
  for (size_t i = 0; i < shortcut->operands.size(); ++i) {
    const auto& [weight, position] = shortcut->operands[i];
    run.setInput(i, weight ? weight : inputs[position].storage());
  }
  state.noteRun(run.plan(), run.plan().pause);
  if (outputs == nullptr) return run.runToPause();
  requireRoomFor(*outputs, run.plan().outputs, &Plan::Output::type);
  std::vector<std::byte*> targets;
  targets.reserve(outputs->size());
  for (const OutputBuffer& output : *outputs) targets.push_back(static_cast<std::byte*>(output.data));
  run.runInto(targets);
  return {};
}

std::vector<Tensor> RepeatedCall::run(const VARPS& inputs) const {
  const auto isGiven = [](const VARP& input) { return static_cast<bool>(input); };
  if (std::all_of(inputs.begin(), inputs.end(), isGiven)) return call(read(inputs), nullptr);
  const NoGrad noGrad;
  return read(module_->forward(inputs));
}

void RepeatedCall::run(const std::vector<InputBuffer>& inputs,
                       const std::vector<OutputBuffer>& outputs) const {
  std::vector<Tensor> borrowed;
  borrowed.reserve(inputs.size());
  for (const InputBuffer& input : inputs) {
    requireUsable(input, "input", borrowed.size());
    borrowed.push_back(Tensor::borrow(input.type, input.data, nullptr));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    requireUsable(outputs[i], "output", i);
    requireApart(outputs[i], i, std::span(inputs), "input");
    requireApart(outputs[i], i, std::span(outputs).first(i), "output");
  }
  call(borrowed, &outputs);
}

}  // namespace lz
