// Transformer models without a task's head. Their parameters have the names that they have in Hugging Face's
// checkpoint files, and their configurations have its defaults.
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
};

/// Inputs: token ids [N, T]; then optionally an attention mask, which is 0 at padding, and token type ids.
/// Outputs: the last hidden state [N, T, hidden], and with a pooler its result [N, hidden].
ModulePtr bert(const BertConfig& config = {});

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
};

/// Inputs: token ids [N, T]; then optionally an attention mask, which is 0 at padding, and positions [N, T].
/// Output: the last hidden state [N, T, hidden].
ModulePtr llama(const LlamaConfig& config);
/// The same under "model", followed by "lm_head". Output: logits [N, T, vocabulary].
ModulePtr llamaForCausalLm(const LlamaConfig& config);

}  // namespace lz
