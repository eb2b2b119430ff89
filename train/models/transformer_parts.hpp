// What the transformer models share.
#pragma once

#include <array>

#include "lazulite/nn/transformer.hpp"
#include "lazulite/ops/attention.hpp"
#include "train/models/described.hpp"

namespace lz {

/// The deviation of these models' first weights. Their biases start at 0.
inline constexpr double kWeightDeviation = 0.02;

/// For its lifetime, `firstWeight` on this thread leaves its memory untouched: for a model whose weights come
/// from a file.
class WithoutFirstWeights {
 public:
  WithoutFirstWeights();
  ~WithoutFirstWeights();
  WithoutFirstWeights(const WithoutFirstWeights&) = delete;
  WithoutFirstWeights& operator=(const WithoutFirstWeights&) = delete;

 private:
  bool previous_;
};

Tensor firstWeight(const Shape& shape);
Linear denseLayer(int64_t in, int64_t out, bool bias = true);
Embedding embeddingLayer(int64_t rows, int64_t size, std::optional<int64_t> paddingIndex = {});
/// "dense", then `after` under `name`.
Sequential denseThen(int64_t in, int64_t out, std::string name, ModulePtr after);
/// A dense layer and tanh on the first token.
Sequential pooler(int64_t size);
/// A mask [N, T] that is 0 at padding, as `attention` takes it. Empty if `mask` is.
VARP visibleKeys(const VARP& mask);
void requireTokenIds(std::string_view model, const VARP& ids, int64_t maxPositions = kMaxElements);

using Layers = std::vector<Named<ModulePtr>>;

template <typename Layer>
Named<ModulePtr> named(std::string name, Layer layer) {
  return {std::move(name), std::make_shared<Layer>(std::move(layer))};
}

Sequential sequenceOf(const Layers& layers);
/// Three dense layers of one size.
Layers queryKeyValue(int64_t size, bool bias,
                     const std::array<const char*, 3>& names = {"query", "key", "value"});

/// Inputs: the states; then optionally a mask, and the cosines and sines of rotary positions.
class SelfAttention : public Module {
 public:
  struct Options {
    int64_t heads;
    int64_t keyHeads = heads;
    double dropout = 0;
    bool causal = false;
    std::optional<double> scale = {};
  };

  /// `projections` give the queries, the keys and the values, or one gives them side by side. The layers
  /// `after` take the joined heads.
  SelfAttention(const Options& options, const Layers& projections, const Layers& after = {});
  LZ_CLONABLE(SelfAttention)
  VARPS onForward(const VARPS& inputs) override;

 private:
  Options options_;
  std::vector<Child<>> projections_;
  std::vector<Child<>> after_;
};

/// Attention, then a feed-forward layer, each added to its input, and each with a norm before it or after the
/// sum. It takes its attention's inputs.
class ResidualBlock : public Module {
 public:
  enum Role : uint8_t { kAttention, kAttentionNorm, kFeedForward, kFeedForwardNorm };
  struct Part {
    Role role;
    Named<ModulePtr> layer;
  };

  /// The parts are registered in the given order.
  ResidualBlock(std::string type, bool normFirst, const std::array<Part, 4>& parts);
  LZ_CLONABLE(ResidualBlock)
  VARPS onForward(const VARPS& inputs) override;

 private:
  bool normFirst_;
  std::array<Child<>, 4> parts_;
};

/// Its children under "layer", each called with the inputs, of which the first is the last one's output.
class Encoder : public Module {
 public:
  Encoder(int64_t count, const std::function<ModulePtr()>& makeLayer);
  LZ_CLONABLE(Encoder)
  VARPS onForward(const VARPS& inputs) override { return {forwardThrough(*layers_, inputs)}; }

 private:
  Child<> layers_;
};

}  // namespace lz
