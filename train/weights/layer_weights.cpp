#include "train/weights/layer_weights.hpp"

#include "core/message.hpp"
#include "express/ops/narrow.hpp"
#include "lazulite/narrow.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

constexpr const char* kSettings = "lora_settings";

}  // namespace

VARP layerWeight(const Module& layer, const VARP& weight) {
  if (weight) return weight;
  const std::optional<VARP> codes = layer.findVariable(message("weight", kCodesSuffix));
  if (!codes) fail(layer.type(), " has no weight");
  return unpackWeight({*codes, layer.findVariable(message("weight", kScalesSuffix)).value_or(VARP())});
}

Shape weightShape(const Module& layer) {
  return layerWeight(layer, layer.findVariable("weight").value_or(VARP())).shape();
}

LoraNames::LoraNames(const std::string& prefix, WeightUse use)
    : down(prefix + (use == WeightUse::Table ? "lora_embedding_A" : "lora_A.weight")),
      up(prefix + (use == WeightUse::Table ? "lora_embedding_B" : "lora_B.weight")),
      settings(prefix + kSettings) {}

bool isLoraFactor(std::string_view name) {
  static const LoraNames kDense("", WeightUse::Dense);
  static const LoraNames kTable("", WeightUse::Table);
  return name.ends_with(kDense.down) || name.ends_with(kDense.up) || name.ends_with(kTable.down) ||
         name.ends_with(kTable.up);
}

bool isWeightStorage(std::string_view name) {
  return name.ends_with(kCodesSuffix) || name.ends_with(kScalesSuffix) || name.ends_with(kSettings);
}

std::optional<Adapter> Adapter::find(const Module& owner, const std::string& prefix, WeightUse use) {
  const std::optional<VARP> stored = owner.findVariable(prefix + kSettings);
  if (!stored) return std::nullopt;
  const LoraNames names(prefix, use);
  const std::vector<double> settings = stored->toVector<double>();
  if (settings.size() != 3)
    fail<ShapeError>("\"", names.settings, "\" must hold 3 numbers, not ", settings.size());
  return Adapter{
      use, owner.variable(names.down), owner.variable(names.up), settings[0], settings[1], settings[2] != 0};
}

Tensor Adapter::settings() const { return Tensor::from<double>({alpha, dropout, merged ? 1.0 : 0.0}, {3}); }

VARP Adapter::addTo(const VARP& output, const VARP& input, bool training, const LayerFunction& layer) const {
  const VARP kept = dropout > 0 && use != WeightUse::Table ? lz::dropout(input, dropout, training) : input;
  const VARP thin = use == WeightUse::Table         ? layer(kept, transpose(down, 0, 1))
                    : use == WeightUse::Convolution ? layer(kept, down)
                                                    : linear(kept, down);
  // The scale costs least between the factors.
  const VARP share = use == WeightUse::Convolution ? conv(thin * scale(), up) : linear(thin * scale(), up);
  return output + cast(share, output.dtype());
}

VARP Adapter::weightChange(const Shape& shape) const {
  const VARP product = matmul(flatten(up, 1), flatten(down, 1)) * scale();
  const bool byInput = use == WeightUse::DenseByInput || use == WeightUse::Table;
  return byInput ? transpose(product, 0, 1) : reshape(product, shape);
}

VARP withAdapter(const Module& layer, WeightUse use, const VARP& output, const VARP& input,
                 const LayerFunction& function) {
  const std::optional<Adapter> adapter = Adapter::find(layer, "", use);
  return adapter && !adapter->merged ? adapter->addTo(output, input, layer.getIsTraining(), function)
                                     : output;
}

}  // namespace lz
