// Transformer models. Their parameters have the names that they have in Hugging Face's checkpoint files, and
// their configurations have its defaults. `buildModel` gives each with a task's head.
#pragma once

#include "lazulite/module.hpp"

namespace lz {

struct BertConfig {
  int64_t vocabularySize = 30522;
  int64_t hiddenSize = 768;
  int64_t layers = 12;
  int64_t heads = 12;
  int64_t intermediateSize = 3072;
  std::string activation = "gelu";
  double dropout = 0.1;
  double attentionDropout = 0.1;
  int64_t maxPositions = 512;
  int64_t tokenTypes = 2;
  double epsilon = 1e-12;
  std::optional<int64_t> padToken = 0;
  bool pooler = true;
  /// Whether a masked language model's head is its embedding.
  bool tieEmbeddings = true;
};

/// Inputs: token ids [N, T]; then optionally an attention mask, which is 0 at padding, and token type ids.
/// Outputs: the last hidden state [N, T, hidden], and with a pooler its result [N, hidden].
ModulePtr bert(const BertConfig& config = {});

struct DistilBertConfig {
  int64_t vocabularySize = 30522;
  int64_t hiddenSize = 768;
  int64_t layers = 6;
  int64_t heads = 12;
  int64_t intermediateSize = 3072;
  std::string activation = "gelu";
  double dropout = 0.1;
  double attentionDropout = 0.1;
  int64_t maxPositions = 512;
  std::optional<int64_t> padToken = 0;
  bool tieEmbeddings = true;
};

/// Inputs: token ids [N, T], then optionally an attention mask. Output: the last hidden state [N, T, hidden].
ModulePtr distilBert(const DistilBertConfig& config = {});

struct VitConfig {
  int64_t hiddenSize = 768;
  int64_t layers = 12;
  int64_t heads = 12;
  int64_t intermediateSize = 3072;
  std::string activation = "gelu";
  double dropout = 0;
  double attentionDropout = 0;
  double epsilon = 1e-12;
  int64_t imageSize = 224;
  int64_t patchSize = 16;
  int64_t channels = 3;
  bool qkvBias = true;
  bool pooler = true;
};

/// Input: images [N, C, H, W].
/// Outputs: the last hidden state [N, 1 + patches, hidden], and with a pooler its result [N, hidden].
ModulePtr vit(const VitConfig& config = {});

struct Gpt2Config {
  int64_t vocabularySize = 50257;
  int64_t hiddenSize = 768;
  int64_t layers = 12;
  int64_t heads = 12;
  /// Left out, it is four times `hiddenSize`.
  std::optional<int64_t> intermediateSize = {};
  std::string activation = "gelu_new";
  double residualDropout = 0.1;
  double embeddingDropout = 0.1;
  double attentionDropout = 0.1;
  int64_t maxPositions = 1024;
  double epsilon = 1e-5;
  /// Whether attention scores are divided by the root of a head's size, and by the layer's number.
  bool scaleByHeadSize = true;
  bool scaleByLayer = false;
  std::optional<int64_t> padToken = {};
  bool tieEmbeddings = true;
};

/// Inputs: token ids [N, T], then optionally an attention mask. Output: the last hidden state [N, T, hidden].
ModulePtr gpt2(const Gpt2Config& config = {});

/// Slows the rotations of a position embedding, for contexts longer than the first training's.
struct RotaryScaling {
  double factor = 1;
  /// If it is given, as in Llama 3, a frequency with more than `highTurns` turns in so many tokens stays as
  /// it is, one with fewer than `lowTurns` is slowed in full, and one between them in part.
  std::optional<int64_t> originalContext = {};
  double lowTurns = 1;
  double highTurns = 4;
};

struct LlamaConfig {
  int64_t vocabularySize = 32000;
  int64_t hiddenSize = 4096;
  int64_t intermediateSize = 11008;
  int64_t layers = 32;
  int64_t heads = 32;
  /// Left out, there are as many as `heads`, and a head's size is `hiddenSize / heads`.
  std::optional<int64_t> keyValueHeads = {};
  std::optional<int64_t> headSize = {};
  std::string activation = "silu";
  double epsilon = 1e-6;
  double rotaryBase = 10000;
  bool attentionBias = false;
  double attentionDropout = 0;
  /// Whether the language model's head is its embedding.
  bool tieEmbeddings = false;
  bool mlpBias = false;
  std::optional<int64_t> padToken = {};
  RotaryScaling rotaryScaling = {};
};

/// Inputs: token ids [N, T]; then optionally an attention mask, which is 0 at padding, and positions [N, T].
/// Output: the last hidden state [N, T, hidden].
ModulePtr llama(const LlamaConfig& config);
/// The same under "model", followed by "lm_head". Output: logits [N, T, vocabulary].
ModulePtr llamaForCausalLm(const LlamaConfig& config);

}  // namespace lz
