// Frozen weights in fewer bits, which products and lookups read as they are stored.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lazulite/shape.hpp"

namespace lz {

class Module;

enum class WeightFormat : uint8_t { BFloat16, Float16, Int8, Int4 };
/// "bfloat16" or "bf16", "float16" or "f16", "int8" or "int4".
WeightFormat weightFormatNamed(std::string_view name);

struct NarrowOptions {
  WeightFormat format = WeightFormat::Int8;
  /// How many neighbouring weights of one output channel share a scale; 0 for all of them. Left empty, it is
  /// 0 for int8 and 32 for int4. A layer that it does not divide gets smaller groups.
  std::optional<int64_t> groupSize = {};
  /// Patterns as in `LoraOptions`. Left empty, `targets` stands for every dense layer, convolution and table.
  std::vector<std::string> targets = {};
  std::vector<std::string> exclude = {};
};

/// Replaces each chosen float32 parameter NAME by the buffers NAME_codes and, for integers, NAME_scales, and
/// returns how many there were. Arithmetic stays float32. Tied weights stay tied. In a model with adapters,
/// whatever is trainable is left alone.
///
/// A narrow `Linear`, `Conv` or `Embedding` has an empty `weight`, so trace a module that reads one directly.
int64_t narrowWeights(Module& model, const NarrowOptions& options = {});

/// Makes every narrow weight a frozen float32 parameter again, with the values that it was rounded to.
void widenWeights(Module& model);

/// The shape of a layer's `weight`, even while that is narrow.
Shape weightShape(const Module& layer);

}  // namespace lz
