// Takes the tokens that the cache lacks through a few plans, which the length so far is no part of.
#include "lazulite/decoder.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/ops/cached_attention.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/decoding/decoding_program.hpp"
#include "express/execution/lowering.hpp"
#include "express/execution/plan_cache.hpp"
#include "express/graph/context.hpp"
#include "express/tracing/trace_at_sizes.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {

struct KeyValueCache {
  /// What the contents were computed with. It holds no weight, so that a step need not copy one.
  Digest graph;
  Digest weights;
  Ints ids;
  /// For each attention, [2, key heads, capacity, size].
  std::vector<Tensor> layers;

  int64_t capacity() const { return layers.front().shape()[2]; }

  void grow(int64_t larger) {
    std::vector<Tensor> grown;
    for (const Tensor& old : layers) {
      const Shape& shape = old.shape();
      auto* to = static_cast<float*>(
          grown.emplace_back(DType::Float32, Shape{2, shape[1], larger, shape[3]}).mutableData());
      const int64_t used = roundUp(std::ssize(ids), CachedAttention::kCapacityStep) * shape[3];
      for (int64_t head = 0; head < 2 * shape[1]; ++head)
        std::copy_n(old.values<float>().data() + head * shape[2] * shape[3], used,
                    to + head * larger * shape[3]);
    }
    layers = std::move(grown);
  }
};

class Decoder::State {
 public:
  State(Module& module, const DecoderOptions& options)
      : model_(graphOf(module)),
        vocabulary_(vocabularyOf(model_)),
        contextLength_(options.contextLength.value_or(kLongestContext)),
        executor_(module.executor()    ? module.executor()
                  : context().executor ? context().executor
                                       : Executor::global()),
        precision_(context().precision.value_or(executor_->precision())),
        cache_(options.cache ? options.cache : std::make_shared<KeyValueCache>()) {
    if (contextLength_ < 1) fail("the context length is ", contextLength_);
    Hasher graph;
    Hasher stamps;
    graph.add(Op::CachedAttention, hashOf(model_.eval.program), precision_);
    for (const int slot : model_.eval.slots) {
      const Tensor& weight = weights_.emplace_back(model_.slots[slot].value.read());
      weightTypes_.push_back(weight.type());
      graph.addType(weight.type());
      stamps.add(weight.storage()->stamp());
    }
    graph_ = graph.digest();
    if (cache_->graph != graph_) {
      *cache_ = {};
      for (const Type& type : programFor(1, capacityFor(1)).caches) cache_->layers.emplace_back(type);
      if (options.checksModel) compareWithForward();
      cache_->graph = graph_;
    }
    if (std::exchange(cache_->weights, stamps.digest()) != stamps.digest()) cache_->ids.clear();
  }

  int64_t vocabulary() const { return vocabulary_; }
  const std::shared_ptr<KeyValueCache>& cache() const { return cache_; }

  Tensor logitsAfter(const Ints& ids) {
    const int64_t length = std::ssize(ids);
    if (length == 0) fail("there must be at least one token to continue from");
    if (length > contextLength_)
      fail("there are ", length, " tokens, but the model's context holds only ", contextLength_);
    Ints& known = cache_->ids;
    known.erase(std::mismatch(known.begin(), known.end(), ids.begin(), ids.end() - 1).first, known.end());
    if (length > cache_->capacity()) cache_->grow(capacityFor(length));
    Tensor logits(DType::Float32, {vocabulary_});
    // The last token goes alone, so that the head runs for no other.
    while (std::ssize(known) < length) {
      const int64_t count = std::clamp<int64_t>(length - 1 - std::ssize(known), 1, kLargestChunk);
      step(std::span(ids).subspan(known.size(), count), logits);
    }
    return logits;
  }

 private:
  static constexpr int64_t kLongestContext = int64_t{1} << 24;
  // Pages that no token has reached cost nothing, and each capacity has plans of its own.
  static constexpr int64_t kFirstCapacity = 2048;
  static constexpr int64_t kGrowth = 4;
  // A prompt goes in chunks whose activations stay in cache. They are padded to a few sizes, made of whole
  // tiles.
  static constexpr int64_t kLargestChunk = 144;
  static constexpr int64_t kChunkStep = 12;

  static Model graphOf(Module& module) {
    if (const auto* recorded = dynamic_cast<const PipelineModule*>(&module)) return recorded->model();
    return traceAtSizes(module, {input({kFree, kFree}, DType::Int64, "input_ids")}, textShapesToTrace());
  }

  int64_t capacityFor(int64_t length) const {
    int64_t capacity = kFirstCapacity;
    while (capacity < length) capacity *= kGrowth;
    return roundUp(std::min(capacity, contextLength_), CachedAttention::kCapacityStep);
  }

  DecodingProgram programFor(int64_t tokens, int64_t capacity) const {
    const BuildAs scope(precision_, executor_);
    return decodingProgram(model_, weightTypes_, tokens, capacity);
  }

  void step(std::span<const int64_t> ids, const Tensor& logits) {
    const int64_t count = std::ssize(ids);
    const int64_t tokens = count == 1 ? 1 : roundUp(count, kChunkStep);
    Tensor padded(DType::Int64, {tokens});
    Tensor positions(DType::Int64, {tokens});
    for (int64_t i = 0; i < tokens; ++i) {
      // Padding repeats the last token in its place, which changes nothing.
      const int64_t own = std::min(i, count - 1);
      padded.mutableValues<int64_t>()[i] = ids[own];
      positions.mutableValues<int64_t>()[i] = std::ssize(cache_->ids) + own;
    }

    Executor::State& executor = executor_->state();
    Hasher key;
    key.add(graph_.low, graph_.high, tokens, cache_->capacity());
    const TeamLease team(executor.threads, TeamLease::IfBusy::RunAlone);
    const CachedPlanPtr cached =
        executor.planFor(key.digest(), team.threads(), [&](CachedPlan&, const PlanOptions& options) {
          return compile(inlineComposites(programFor(tokens, cache_->capacity()).program), options);
        });
    Run run(cached->plan);
    run.setInput(DecodingProgram::kIds, padded.storage());
    run.setInput(DecodingProgram::kPositions, positions.storage());
    run.setInput(DecodingProgram::kLogits, logits.storage());
    size_t next = DecodingProgram::kFirstSlot;
    for (const Tensor& weight : weights_) run.setInput(next++, weight.storage());
    for (const Tensor& layer : cache_->layers) run.setInput(next++, layer.storage());
    run.runToPause();
    run.runToFirstWrite();
    run.finish();
    executor.noteRun(run.plan(), run.plan().steps.size());
    cache_->ids.insert(cache_->ids.end(), ids.begin(), ids.end());
  }

  void compareWithForward() {
    // Far above rounding, even in bfloat16, and far below what a wrong position does.
    constexpr double kTolerance = 0.03;
    Ints ids(std::min<int64_t>(4, contextLength_));
    for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = (7 * i + 1) % vocabulary_;
    const VARP stepwise = literal(logitsAfter(ids));
    const BuildAs scope(precision_, executor_);
    VARPS slots;
    for (const int slot : model_.eval.slots) slots.push_back(model_.slots[slot].value);
    const VARP all =
        replay(model_.eval.program, operandsForIds(model_, constant(ids, {1, std::ssize(ids)}), slots))[0];
    const VARP whole = constant(select(all, 1, -1).read());
    if (amax(abs(whole - stepwise)).item<double>() > kTolerance * amax(abs(whole)).item<double>()) {
      fail(
          "a token at a time, it gives other logits than at once. Tokens must meet only in causal attention, "
          "and "
          "positions must come from arange(tokens)");
    }
  }

  Model model_;
  int64_t vocabulary_;
  int64_t contextLength_;
  std::shared_ptr<Executor> executor_;
  Precision precision_;
  std::vector<Tensor> weights_;
  Types weightTypes_;
  Digest graph_;
  std::shared_ptr<KeyValueCache> cache_;
};

Decoder::Decoder(Module& model, const DecoderOptions& options) {
  try {
    state_ = std::make_unique<State>(model, options);
  } catch (const Error&) {
    rethrowWithContext("cannot generate with this model: ");
  }
}

Decoder::~Decoder() = default;
Decoder::Decoder(Decoder&& other) noexcept = default;
Decoder& Decoder::operator=(Decoder&& other) noexcept = default;

Tensor Decoder::logitsAfter(const Ints& ids) { return state_->logitsAfter(ids); }
int64_t Decoder::vocabularySize() const { return state_->vocabulary(); }
const std::shared_ptr<KeyValueCache>& Decoder::cache() const { return state_->cache(); }

}  // namespace lz
