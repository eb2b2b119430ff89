// The models whose training steps are measured and compared with PyTorch. torch_workloads.py has their twins.
#pragma once

#include <functional>
#include <lazulite/lazulite.hpp>
#include <lazulite/lora.hpp>

namespace workloads {

struct Variant {
  /// Fewer and narrower transformer layers, for quick tests.
  bool small = false;
  bool dropout = true;
};

struct Workload {
  std::string name;
  std::function<lz::ModulePtr(Variant)> model;
  /// Of a batch. An int64 input holds token ids.
  lz::Type input;
  int64_t classes;
};

/// Every text model's vocabulary has at least this many tokens.
inline constexpr int64_t kTokens = 30000;

/// A sequence model with a linear head on one position of its first output.
struct Classifier : lz::Module {
  Classifier(lz::ModulePtr model, int64_t width, int64_t position, int64_t classes)
      : body(registerModel("body", std::move(model))),
        head(registerModel("head", lz::Linear(width, classes))),
        position(position) {}

  lz::VARPS onForward(const lz::VARPS& inputs) override {
    return {head(lz::select(body(inputs)[0], 1, position))};
  }

  lz::Child<> body;
  lz::Child<> head;
  int64_t position;
};

inline lz::ModulePtr mlp(Variant /*variant*/) {
  return std::make_shared<lz::Sequential>(lz::Linear(784, 256), lz::Activation("relu"), lz::Linear(256, 128),
                                          lz::Activation("relu"), lz::Linear(128, 10));
}

inline lz::ModulePtr lstm(Variant /*variant*/) {
  const lz::RecurrentLayerOptions options{.layers = 2, .batchFirst = true};
  return std::make_shared<Classifier>(std::make_shared<lz::LSTM>(64, 128, options), 128, -1, 10);
}

inline lz::MobileNetOptions mobileNetOptions(Variant variant) {
  return {.classes = 10, .dropout = variant.dropout ? 0.2 : 0};
}

inline lz::ModulePtr miniLm(Variant variant) {
  const int64_t width = variant.small ? 48 : 384;
  const double dropout = variant.dropout ? 0.1 : 0;
  const lz::BertConfig config{.hiddenSize = width,
                              .layers = variant.small ? 2 : 6,
                              .heads = 12,
                              .intermediateSize = 4 * width,
                              .dropout = dropout,
                              .attentionDropout = dropout,
                              .pooler = false};
  return std::make_shared<Classifier>(lz::bert(config), width, 0, 2);
}

inline lz::ModulePtr vitSmall(Variant variant) {
  const int64_t width = variant.small ? 48 : 384;
  const lz::VitConfig config{.hiddenSize = width,
                             .layers = variant.small ? 2 : 12,
                             .heads = 6,
                             .intermediateSize = 4 * width,
                             .imageSize = variant.small ? 64 : 224,
                             .pooler = false};
  return std::make_shared<Classifier>(lz::vit(config), width, 0, 2);
}

inline lz::ModulePtr smolLmWithAdapters(Variant variant) {
  const lz::LlamaConfig config{.vocabularySize = 49152,
                               .hiddenSize = variant.small ? 72 : 576,
                               .intermediateSize = variant.small ? 192 : 1536,
                               .layers = variant.small ? 2 : 30,
                               .heads = 9,
                               .keyValueHeads = 3};
  const lz::ModulePtr body = lz::llama(config);
  lz::addLora(*body, {.targets = {"q_proj", "v_proj"}, .rank = 8, .alpha = 8});
  return std::make_shared<Classifier>(body, config.hiddenSize, -1, 2);
}

inline Workload named(const std::string& name) {
  using enum lz::DType;
  const std::vector<Workload> all{
      {"mlp", mlp, {Float32, {64, 784}}, 10},
      {"lenet", [](Variant) { return lz::leNet(); }, {Float32, {64, 1, 28, 28}}, 10},
      {"lstm", lstm, {Float32, {32, 50, 64}}, 10},
      {"mobilenet_v2",
       [](Variant v) { return lz::mobileNetV2(mobileNetOptions(v)); },
       {Float32, {16, 3, 224, 224}},
       10},
      {"mobilenet_v3_small",
       [](Variant v) { return lz::mobileNetV3Small(mobileNetOptions(v)); },
       {Float32, {16, 3, 224, 224}},
       10},
      {"resnet18", [](Variant) { return lz::resNet(18, 10); }, {Float32, {16, 3, 224, 224}}, 10},
      {"resnet50", [](Variant) { return lz::resNet(50, 10); }, {Float32, {8, 3, 224, 224}}, 10},
      {"minilm", miniLm, {Int64, {8, 128}}, 2},
      {"vit_small", vitSmall, {Float32, {4, 3, 224, 224}}, 2},
      {"smollm_lora", smolLmWithAdapters, {Int64, {2, 128}}, 2},
  };
  std::string known;
  for (const Workload& workload : all) {
    if (workload.name == name) return workload;
    known += " " + workload.name;
  }
  throw lz::Error("there is no workload \"" + name + "\"; there are" + known);
}

}  // namespace workloads
