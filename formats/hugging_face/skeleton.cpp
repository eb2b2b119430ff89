#include "formats/hugging_face/skeleton.hpp"

#include "core/message.hpp"
#include "express/tracing/trace_at_sizes.hpp"
#include "formats/hugging_face/config.hpp"
#include "lazulite/random_state.hpp"
#include "train/models/transformer_parts.hpp"

namespace lz::hugging_face {
namespace {

/// What a body has at least.
struct BodySize {
  int64_t layers = 0;
  double elements = 0;

  template <typename... Sizes>
  void addWeights(Sizes... sizes) {
    elements += (static_cast<double>(sizes) * ...);
  }
};

BodySize leastSizeOf(const ResNetConfig& c) {
  // A bottleneck has a quarter of its stage's channels.
  constexpr double kShare = 0.25;
  BodySize size;
  size.addWeights(c.channels, c.stemSize);
  for (size_t i = 0; i < std::min(c.sizes.size(), c.depths.size()); ++i) {
    size.layers += c.depths[i];
    size.addWeights(kShare, c.sizes[i], (i == 0 ? c.stemSize : 0) + c.depths[i] * c.sizes[i]);
  }
  return size;
}

template <typename Transformer>
BodySize leastSizeOf(const Transformer& c) {
  BodySize size{c.layers};
  int64_t attentionSize = c.hiddenSize;
  if constexpr (std::is_same_v<Transformer, LlamaConfig>) {
    if (c.headSize) attentionSize = c.heads * *c.headSize;
  }
  size.addWeights(c.layers, c.hiddenSize, attentionSize + std::optional(c.intermediateSize).value_or(0));
  if constexpr (std::is_same_v<Transformer, VitConfig>) {
    size.addWeights(c.hiddenSize, c.channels, c.patchSize, c.patchSize);
    size.addWeights(c.hiddenSize, c.imageSize / c.patchSize, c.imageSize / c.patchSize);
  } else {
    size.addWeights(c.hiddenSize, c.vocabularySize);
  }
  return size;
}

}  // namespace

void requireEnoughWeights(const Architecture& architecture, const TensorMap& tensors) {
  // A smaller difference gets the better error, which names a weight.
  constexpr double kSlack = 16;
  const BodySize least = std::visit([](const auto& c) { return leastSizeOf(c); }, architecture.config);
  int64_t stored = 0;
  for (const auto& [name, tensor] : tensors) stored += tensor.count();
  if (least.layers <= std::ssize(tensors) && least.elements <= kSlack * static_cast<double>(stored)) return;
  fail<FileError>("config.json describes ", least.layers, " layers and at least ", least.elements,
                  " numbers, but the weights are only ", tensors.size(), " tensors with ", stored);
}

void choosePooler(Architecture& architecture, const TensorMap& tensors) {
  const bool has = tensors.contains("pooler.dense.weight") ||
                   tensors.contains(bodyPrefixOf(architecture) + "pooler.dense.weight");
  if (auto* text = std::get_if<BertConfig>(&architecture.config)) text->pooler = has;
  if (auto* image = std::get_if<VitConfig>(&architecture.config)) image->pooler = has;
}

ModulePtr skeletonOf(const Architecture& architecture) {
  const WithoutFirstWeights blank;
  const RandomState random = randomState();
  ModulePtr model = buildModel(architecture);
  setRandomState(random);
  return model;
}

std::optional<Shape> imageShapeOf(const Architecture& architecture) {
  if (const auto* vit = std::get_if<VitConfig>(&architecture.config))
    return Shape{kFree, vit->channels, vit->imageSize, vit->imageSize};
  if (const auto* net = std::get_if<ResNetConfig>(&architecture.config))
    return Shape{kFree, net->channels, kFree, kFree};
  return {};
}

Model graphOf(const Architecture& architecture) {
  std::map<std::string, std::string> metadata;
  VARPS inputs;
  std::vector<Shape> examples = textShapesToTrace();
  if (const std::optional<Shape> shape = imageShapeOf(architecture)) {
    examples = {{5, kFree, 64, 96}, {7, kFree, 160, 64}, {13, kFree, 96, 224}};
    inputs = {input(*shape, DType::Float32, "pixel_values")};
    metadata["lazulite.axes.pixel_values"] = "batch,,height,width";
  } else {
    const auto declare = [&](const std::string& name, const char* unlessGiven) {
      inputs.push_back(input({kFree, kFree}, DType::Int64, name));
      metadata["lazulite.axes." + name] = "batch,tokens";
      if (unlessGiven) metadata["lazulite.default." + name] = unlessGiven;
    };
    declare("input_ids", nullptr);
    declare("attention_mask", "1");
    if (std::holds_alternative<BertConfig>(architecture.config)) declare("token_type_ids", "0");
  }
  const ModulePtr skeleton = skeletonOf(architecture);
  Model model = traceAtSizes(*skeleton, inputs, examples);
  model.name = skeleton->type();
  model.metadata = std::move(metadata);
  using Names = std::vector<std::string>;
  Names outputs = architecture.task == Task::Features            ? Names{"last_hidden_state", "pooler_output"}
                  : architecture.task == Task::QuestionAnswering ? Names{"start_logits", "end_logits"}
                                                                 : Names{"logits"};
  outputs.resize(model.outputNames.size());
  renameOutputs(model, outputs);
  return model;
}

}  // namespace lz::hugging_face
