// Multi-head attention and transformer blocks, with the parameters and conventions of `torch.nn`.
#pragma once

#include "lazulite/nn/norms.hpp"

namespace lz {

/// [batch, length, heads * size] as [batch, heads, length, size], and back.
VARP splitHeads(const VARP& x, int64_t heads);
VARP joinHeads(const VARP& x);

/// As in `torch.nn`, and unlike in `attention`, a bool mask is true where a query may NOT look.
/// A floating-point mask is added to the scores.
struct AttentionMasks {
  /// [queries, keys] or [batch * heads, queries, keys].
  VARP pairs = {};
  /// [batch, keys].
  VARP keyPadding = {};
  bool causal = false;
};

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  /// The last sizes of the key and the value, where they differ from the query's.
  std::optional<int64_t> keySize = {};
  std::optional<int64_t> valueSize = {};
  bool batchFirst = false;
};

/// Sequences are [length, batch, size], [batch, length, size] if `batchFirst`, or [length, size].
class MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t size, int64_t heads, const MultiheadAttentionOptions& options = {});
  LZ_CLONABLE(MultiheadAttention)

  /// Inputs: the query; then the key, the value, the key padding mask and the pair mask, each optional.
  /// The key defaults to the query, and the value to the key.
  VARPS onForward(const VARPS& inputs) override;
  VARP attend(const VARP& query, const VARP& key, const VARP& value, const AttentionMasks& masks = {}) const;
  /// [batch, heads, queries, keys]: how much each query takes from each key, before dropout.
  VARP attentionWeights(const VARP& query, const VARP& key, const AttentionMasks& masks = {}) const;
  std::string settings() const override;

 private:
  VARP batchFirst(const VARP& x) const;
  /// The heads of the query (0), the key (1) or the value (2).
  VARP project(const VARP& x, int64_t part) const;
  VARP scoreOffsets(const AttentionMasks& masks, const VARP& queryHeads) const;

  int64_t size_;
  int64_t heads_;
  MultiheadAttentionOptions options_;
  Weight packedWeight_;
  std::vector<Weight> separateWeights_;
  Weight packedBias_;
  Child<> output_;
};

struct TransformerLayerOptions {
  int64_t feedForwardSize = 2048;
  double dropout = 0.1;
  /// A name that `Activation` knows.
  std::string activation = "relu";
  double epsilon = 1e-5;
  bool batchFirst = false;
  /// Normalises each branch's input instead of each sum.
  bool normFirst = false;
  bool bias = true;
};

/// Self-attention and a feed-forward network; in a decoder's layer, attention to a memory between them.
class TransformerLayer : public Module {
 public:
  enum class Role : uint8_t { Encoder, Decoder };

  TransformerLayer(Role role, int64_t size, int64_t heads, const TransformerLayerOptions& options = {});
  LZ_CLONABLE(TransformerLayer)

  /// An encoder's inputs: the sequence, then optionally its pair mask and key padding mask.
  /// A decoder's: the sequence and the memory, then optionally the pair masks of both and their key padding
  /// masks.
  VARPS onForward(const VARPS& inputs) override;
  VARP transform(VARP x, const AttentionMasks& masks = {}, const VARP& memory = {},
                 const AttentionMasks& memoryMasks = {}) const;

 private:
  bool normFirst_;
  Child<MultiheadAttention> selfAttention_;
  Child<MultiheadAttention> crossAttention_;
  Child<> expand_;
  Child<> activation_;
  Child<> innerDropout_;
  Child<> contract_;
  /// One of each for each residual branch.
  std::vector<Child<>> norms_;
  std::vector<Child<>> dropouts_;
};

template <TransformerLayer::Role LayerRole>
struct TransformerLayerOf : TransformerLayer {
  TransformerLayerOf(int64_t size, int64_t heads, const TransformerLayerOptions& options = {})
      : TransformerLayer(LayerRole, size, heads, options) {}
  LZ_CLONABLE(TransformerLayerOf)
};

using TransformerEncoderLayer = TransformerLayerOf<TransformerLayer::Role::Encoder>;
using TransformerDecoderLayer = TransformerLayerOf<TransformerLayer::Role::Decoder>;

/// `count` clones of an encoder's or a decoder's layer, then `norm` if there is one. It takes the layer's
/// inputs.
class TransformerStack : public Module {
 public:
  TransformerStack(const Module& layer, int64_t count, ModulePtr norm = nullptr);
  LZ_CLONABLE(TransformerStack)
  VARPS onForward(const VARPS& inputs) override;

 private:
  Child<> layers_;
  Child<> norm_;
};

/// Calls each child of `layers` in turn on `inputs`, of which the first is replaced by the last call's
/// output.
VARP forwardThrough(const Module& layers, VARPS inputs);

}  // namespace lz
