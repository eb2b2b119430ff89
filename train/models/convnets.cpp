// LeNet, ResNet and the MobileNets.
#include "lazulite/models/convnets.hpp"

#include <array>

#include "core/message.hpp"
#include "lazulite/nn/init.hpp"
#include "lazulite/nn/norms.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "train/models/described.hpp"

namespace lz {
namespace {

/// Keeps the size, but for the stride.
Conv2d kaimingConv(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t groups = 1,
                   bool bias = false) {
  Conv2d layer(in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = bias});
  init::kaimingNormal(layer.weight, init::Fan::Out);
  if (bias) init::constant(layer.bias, 0);
  return layer;
}

/// Two 3x3 convolutions, or a 1x1, a 3x3 and a widening 1x1, around a shortcut.
class ResNetBlock : public Module {
 public:
  ResNetBlock(bool bottleneck, int64_t in, int64_t width, int64_t out, int64_t stride)
      : Module(bottleneck ? "Bottleneck" : "BasicBlock") {
    if (bottleneck) addStage(in, width, 1, 1);
    addStage(bottleneck ? width : in, width, 3, stride);
    addStage(width, out, bottleneck ? 1 : 3, 1);
    if (stride != 1 || in != out) {
      downsample_ = registerModel("downsample", Sequential(kaimingConv(in, out, 1, stride), BatchNorm(out)));
    }
  }
  LZ_CLONABLE(ResNetBlock)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    VARP x = inputs[0];
    for (size_t i = 0; i < convs_.size(); ++i) x = norms_[i](convs_[i](i == 0 ? x : relu(x)));
    return {relu(x + (downsample_ ? downsample_(inputs[0]) : inputs[0]))};
  }

 private:
  void addStage(int64_t in, int64_t out, int64_t kernel, int64_t stride) {
    const size_t number = convs_.size() + 1;
    convs_.emplace_back(registerModel(message("conv", number), kaimingConv(in, out, kernel, stride)));
    norms_.emplace_back(registerModel(message("bn", number), BatchNorm(out)));
  }

  std::vector<Child<>> convs_;
  std::vector<Child<>> norms_;
  Child<> downsample_;
};

/// Hugging Face's names for a convolution with its norm, and with an activation unless that is empty.
Sequential namedConvUnit(int64_t in, int64_t out, int64_t kernel, int64_t stride,
                         const std::string& activation = {}) {
  Sequential unit;
  unit.append("convolution", kaimingConv(in, out, kernel, stride));
  unit.append("normalization", BatchNorm(out));
  if (!activation.empty()) unit.append("activation", Activation(activation));
  return unit;
}

/// Hugging Face's form of `ResNetBlock`, in which only the last activation can be chosen.
class ConfiguredBlock : public Module {
 public:
  ConfiguredBlock(const ResNetConfig& config, int64_t in, int64_t out, int64_t stride)
      : Module("ResNetLayer") {
    if (stride != 1 || in != out) shortcut_ = registerModel("shortcut", namedConvUnit(in, out, 1, stride));
    const int64_t width = config.bottleneck ? out / 4 : out;
    const bool stridesFirst = config.bottleneck && config.strideInFirstConv;
    Sequential body;
    if (config.bottleneck) body.append(namedConvUnit(in, width, 1, stridesFirst ? stride : 1, "relu"));
    body.append(namedConvUnit(config.bottleneck ? width : in, width, 3, stridesFirst ? 1 : stride, "relu"));
    body.append(namedConvUnit(width, out, config.bottleneck ? 1 : 3, 1));
    body_ = registerModel("layer", std::move(body));
    activation_ = registerModel("activation", Activation(config.activation));
  }
  LZ_CLONABLE(ConfiguredBlock)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    const VARP branch = body_(inputs[0]);
    return {activation_(branch + (shortcut_ ? shortcut_(inputs[0]) : inputs[0]))};
  }

 private:
  Child<> shortcut_;
  Child<> body_;
  Child<> activation_;
};

Sequential under(std::string name, Sequential layers) {
  Sequential parent;
  parent.append(std::move(name), std::move(layers));
  return parent;
}

class ResNetBackbone : public Module, public Described {
 public:
  explicit ResNetBackbone(const ResNetConfig& config) : Module("ResNetBackbone"), Described({config}) {
    if (config.sizes.empty() || config.sizes.size() != config.depths.size()) {
      fail("ResNet: there are ", config.sizes.size(), " sizes for ", config.depths.size(), " depths");
    }
    int64_t in = config.stemSize;
    Sequential stem = under("embedder", namedConvUnit(config.channels, in, 7, 2, config.activation));
    stem.append("pooler", MaxPool({3, 3}, {.stride = {2}, .padding = {1}}));
    stem_ = registerModel("embedder", std::move(stem));
    Sequential stages;
    for (size_t stage = 0; stage < config.sizes.size(); ++stage) {
      Sequential blocks;
      for (int64_t i = 0; i < config.depths[stage]; ++i) {
        const bool halves = i == 0 && (stage > 0 || config.strideInFirstStage);
        blocks.append(ConfiguredBlock(config, in, config.sizes[stage], halves ? 2 : 1));
        in = config.sizes[stage];
      }
      stages.append(under("layers", std::move(blocks)));
    }
    stages_ = registerModel("encoder", under("stages", std::move(stages)));
  }
  LZ_CLONABLE(ResNetBackbone)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    const VARP features = stages_(stem_(inputs[0]));
    return {features, adaptiveAveragePool(features, {1, 1})};
  }

 private:
  Child<> stem_;
  Child<> stages_;
};

/// A MobileNet's block: its body, plus its input where the shapes allow.
class InvertedResidual : public Module {
 public:
  InvertedResidual(std::string bodyName, Sequential body, bool addsInput)
      : Module("InvertedResidual"),
        body_(registerModel(std::move(bodyName), std::move(body))),
        addsInput_(addsInput) {}
  LZ_CLONABLE(InvertedResidual)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    return {addsInput_ ? inputs[0] + body_(inputs[0]) : body_(inputs[0])};
  }

 private:
  Child<> body_;
  bool addsInput_;
};

class SqueezeExcitation : public Module {
 public:
  SqueezeExcitation(int64_t channels, int64_t squeezed)
      : Module("SqueezeExcitation"),
        squeeze_(registerModel("fc1", kaimingConv(channels, squeezed, 1, 1, 1, true))),
        excite_(registerModel("fc2", kaimingConv(squeezed, channels, 1, 1, 1, true))) {}
  LZ_CLONABLE(SqueezeExcitation)

  VARPS onForward(const VARPS& inputs) override {
    requireInputs(inputs, 1, 1);
    return {inputs[0] * hardSigmoid(excite_(relu(squeeze_(adaptiveAveragePool(inputs[0], {1, 1})))))};
  }

 private:
  Child<> squeeze_;
  Child<> excite_;
};

/// The nearest multiple of 8, but never more than a tenth below `channels`.
int64_t roundChannels(double channels) {
  if (!(channels > 0 && channels < 1e9)) fail("a MobileNet's width must be a small number above 0");
  const int64_t rounded = std::max<int64_t>(8, static_cast<int64_t>(channels + 4) / 8 * 8);
  return static_cast<double>(rounded) < 0.9 * channels ? rounded + 8 : rounded;
}

Sequential convUnit(Conv2d conv, const char* activation, const BatchNormLayerOptions& norm = {}) {
  const int64_t channels = conv.weight.size(0);
  Sequential unit(std::move(conv), BatchNorm(channels, norm));
  if (activation) unit.append(Activation(activation));
  return unit;
}

Linear mobileNetLinear(int64_t in, int64_t out) {
  Linear layer(in, out);
  init::normal(layer.weight, 0, 0.01);
  init::constant(layer.bias, 0);
  return layer;
}

std::shared_ptr<Sequential> mobileNet(std::string type, Sequential features, Sequential classifier) {
  auto net = std::make_shared<Sequential>();
  net->setType(std::move(type));
  net->append("features", std::move(features));
  net->append("avgpool", AdaptiveAveragePool({1, 1}));
  net->append("flatten", Flatten());
  net->append("classifier", std::move(classifier));
  return net;
}

struct V3Block {
  int kernel;
  int expanded;
  int out;
  bool excites;
  const char* activation;
  int stride;
};

std::shared_ptr<Sequential> mobileNetV3(std::span<const V3Block> blocks, int hidden,
                                        const MobileNetOptions& options) {
  constexpr BatchNormLayerOptions kNorm{.epsilon = 1e-3, .momentum = 0.01};
  const auto scaled = [&](int channels) { return roundChannels(channels * options.width); };
  int64_t in = scaled(16);
  Sequential features;
  features.append(convUnit(kaimingConv(3, in, 3, 2), "hardswish", kNorm));
  for (const V3Block& block : blocks) {
    const int64_t wide = scaled(block.expanded);
    const int64_t out = scaled(block.out);
    const int64_t quarter = wide / 4;
    Sequential body;
    if (wide != in) body.append(convUnit(kaimingConv(in, wide, 1), block.activation, kNorm));
    body.append(convUnit(kaimingConv(wide, wide, block.kernel, block.stride, wide), block.activation, kNorm));
    if (block.excites) body.append(SqueezeExcitation(wide, roundChannels(static_cast<double>(quarter))));
    body.append(convUnit(kaimingConv(wide, out, 1), nullptr, kNorm));
    features.append(InvertedResidual("block", std::move(body), block.stride == 1 && in == out));
    in = out;
  }
  features.append(convUnit(kaimingConv(in, 6 * in, 1), "hardswish", kNorm));
  return mobileNet("MobileNetV3", std::move(features),
                   Sequential(mobileNetLinear(6 * in, scaled(hidden)), Activation("hardswish"),
                              Dropout(options.dropout), mobileNetLinear(scaled(hidden), options.classes)));
}

}  // namespace

std::shared_ptr<Sequential> leNet(int64_t classes) {
  auto net = std::make_shared<Sequential>();
  net->setType("LeNet");
  net->append("conv1", Conv2d(1, 20, 5));
  net->append("pool1", MaxPool({2, 2}));
  net->append("conv2", Conv2d(20, 50, 5));
  net->append("pool2", MaxPool({2, 2}));
  net->append("flatten", Flatten());
  net->append("fc1", Linear(800, 500));
  net->append("relu6", Activation("relu6"));
  net->append("fc2", Linear(500, classes));
  return net;
}

std::shared_ptr<Sequential> resNet(int depth, int64_t classes) {
  static const std::map<int, std::array<int, 4>> kBlockCounts{
      {18, {2, 2, 2, 2}}, {34, {3, 4, 6, 3}}, {50, {3, 4, 6, 3}}, {101, {3, 4, 23, 3}}, {152, {3, 8, 36, 3}}};
  if (!kBlockCounts.contains(depth)) fail("resNet: the depth is 18, 34, 50, 101 or 152, not ", depth);
  const bool bottleneck = depth >= 50;
  int64_t in = 64;
  auto net = std::make_shared<Sequential>();
  net->setType("ResNet");
  net->append("conv1", kaimingConv(3, in, 7, 2));
  net->append("bn1", BatchNorm(in));
  net->append("relu", Activation("relu"));
  net->append("maxpool", MaxPool({3, 3}, {.stride = {2}, .padding = {1}}));
  for (int stage = 0; stage < 4; ++stage) {
    const int64_t width = int64_t{64} << stage;
    const int64_t out = bottleneck ? 4 * width : width;
    Sequential blocks;
    for (int i = 0; i < kBlockCounts.at(depth)[stage]; ++i) {
      blocks.append(ResNetBlock(bottleneck, in, width, out, i == 0 && stage > 0 ? 2 : 1));
      in = out;
    }
    net->append(message("layer", stage + 1), std::move(blocks));
  }
  net->append("avgpool", AdaptiveAveragePool({1, 1}));
  net->append("flatten", Flatten());
  net->append("fc", Linear(in, classes));
  return net;
}

ModulePtr resNetBackbone(const ResNetConfig& config) { return std::make_shared<ResNetBackbone>(config); }

std::shared_ptr<Sequential> mobileNetV2(const MobileNetOptions& options) {
  // Expansion, channels, blocks, and the first block's stride.
  constexpr std::array<int, 4> kStages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                            {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
  int64_t in = roundChannels(32 * options.width);
  Sequential features;
  features.append(convUnit(kaimingConv(3, in, 3, 2), "relu6"));
  for (const auto& [expansion, channels, blocks, firstStride] : kStages) {
    const int64_t out = roundChannels(channels * options.width);
    for (int i = 0; i < blocks; ++i) {
      const int64_t wide = in * expansion;
      const int stride = i == 0 ? firstStride : 1;
      Sequential body;
      if (expansion != 1) body.append(convUnit(kaimingConv(in, wide, 1), "relu6"));
      body.append(convUnit(kaimingConv(wide, wide, 3, stride, wide), "relu6"));
      body.append(kaimingConv(wide, out, 1));
      body.append(BatchNorm(out));
      features.append(InvertedResidual("conv", std::move(body), stride == 1 && in == out));
      in = out;
    }
  }
  const int64_t last = roundChannels(1280 * std::max(1.0, options.width));
  features.append(convUnit(kaimingConv(in, last, 1), "relu6"));
  return mobileNet("MobileNetV2", std::move(features),
                   Sequential(Dropout(options.dropout), mobileNetLinear(last, options.classes)));
}

std::shared_ptr<Sequential> mobileNetV3Small(const MobileNetOptions& options) {
  constexpr V3Block kBlocks[] = {{3, 16, 16, true, "relu", 2},       {3, 72, 24, false, "relu", 2},
                                 {3, 88, 24, false, "relu", 1},      {5, 96, 40, true, "hardswish", 2},
                                 {5, 240, 40, true, "hardswish", 1}, {5, 240, 40, true, "hardswish", 1},
                                 {5, 120, 48, true, "hardswish", 1}, {5, 144, 48, true, "hardswish", 1},
                                 {5, 288, 96, true, "hardswish", 2}, {5, 576, 96, true, "hardswish", 1},
                                 {5, 576, 96, true, "hardswish", 1}};
  return mobileNetV3(kBlocks, 1024, options);
}

std::shared_ptr<Sequential> mobileNetV3Large(const MobileNetOptions& options) {
  constexpr V3Block kBlocks[] = {{3, 16, 16, false, "relu", 1},       {3, 64, 24, false, "relu", 2},
                                 {3, 72, 24, false, "relu", 1},       {5, 72, 40, true, "relu", 2},
                                 {5, 120, 40, true, "relu", 1},       {5, 120, 40, true, "relu", 1},
                                 {3, 240, 80, false, "hardswish", 2}, {3, 200, 80, false, "hardswish", 1},
                                 {3, 184, 80, false, "hardswish", 1}, {3, 184, 80, false, "hardswish", 1},
                                 {3, 480, 112, true, "hardswish", 1}, {3, 672, 112, true, "hardswish", 1},
                                 {5, 672, 160, true, "hardswish", 2}, {5, 960, 160, true, "hardswish", 1},
                                 {5, 960, 160, true, "hardswish", 1}};
  return mobileNetV3(kBlocks, 1280, options);
}

}  // namespace lz
