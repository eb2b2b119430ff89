// Low-rank adaptation: a trainable product of two thin matrices beside each chosen frozen weight.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

struct LoraOptions {
  /// Shell patterns, each of which must match a layer: by its path, the end of its path ("q_proj"), the path
  /// of its weight, or a node of a loaded model. Left empty, it stands for every dense layer but "lm_head".
  std::vector<std::string> targets = {};
  int64_t rank = 8;
  /// The product is scaled by `alpha / rank`.
  double alpha = 8;
  /// Of the product's input, in training mode.
  double dropout = 0;
  /// Modules or parameters that train in full, such as a new head. Patterns like those of `targets`.
  std::vector<std::string> alsoTrain = {};
};

struct LoraLayer {
  std::string path;
  /// PEFT's A, [rank, in] or [rank, in, kernel...], and B, [out, rank] or [out, rank, 1...].
  VARP down;
  VARP up;
  double alpha = 0;
  double dropout = 0;
  bool isEmbedding = false;
  bool isMerged = false;
};

/// Changes `model` in place, without changing its outputs, and freezes all of it but the adapters and
/// `alsoTrain`. It adapts `Linear`, `Embedding` and `Conv` layers, and in a loaded or traced model any weight
/// that is used as theirs are; a convolution must have one group. The new parameters have PEFT's names, such
/// as "q_proj.lora_A.weight". A second call may adapt more layers with other settings. Make optimizers
/// afterwards.
std::vector<LoraLayer> addLora(Module& model, const LoraOptions& options = {});
std::vector<LoraLayer> loraLayers(Module& model);

/// Adds each product to its weight, so that the model costs what it did without adapters. A narrow weight
/// becomes float32 first, since rounding would lose the change. A tied weight is an error.
void mergeLora(Module& model);
/// Subtracts the products again, and the adapters can go on training.
void unmergeLora(Module& model);
/// Forgets the adapters. What was merged stays in the weights, and what was frozen stays so.
void removeLora(Module& model);

// Adapters in PEFT's format. Part of `lazulite::lazulite`, not of `lazulite::runtime`.

struct AdapterInfo {
  /// The name or folder from which PEFT's `AutoPeftModel` classes load the base.
  std::string baseModel = {};
  /// Such as "CAUSAL_LM".
  std::string taskType = {};
};

/// Writes adapter_config.json and adapter_model.safetensors, with whatever else is trainable, into `folder`.
void saveAdapter(Module& model, const std::filesystem::path& folder, const AdapterInfo& info = {});
/// `addLora` with the layers, settings and weights of a saved adapter, in place of any that `model` has and
/// has not merged. All or nothing. Variants that compute something else, such as DoRA, are refused by name.
AdapterInfo loadAdapter(Module& model, const std::filesystem::path& folder);

}  // namespace lz
