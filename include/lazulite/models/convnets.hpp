// Convolutional image classifiers: images [N, C, H, W] in, logits [N, classes] out.
// All but LeNet have torchvision's structure, parameter names and first distributions.
#pragma once

#include "lazulite/nn/containers.hpp"

namespace lz {

/// For 1 x 28 x 28 images. Its layers with parameters are "conv1", "conv2", "fc1" and "fc2".
std::shared_ptr<Sequential> leNet(int64_t classes = 10);

/// `depth` is 18, 34, 50, 101 or 152. The head is "fc".
std::shared_ptr<Sequential> resNet(int depth, int64_t classes = 1000);

/// A ResNet as Hugging Face describes it and names its parameters.
struct ResNetConfig {
  int64_t channels = 3;
  int64_t stemSize = 64;
  /// Each stage's channels, and its number of blocks.
  Ints sizes = {256, 512, 1024, 2048};
  Ints depths = {3, 4, 6, 3};
  bool bottleneck = true;
  std::string activation = "relu";
  bool strideInFirstStage = false;
  /// Whether a bottleneck's stride is in its first convolution, and not in its second.
  bool strideInFirstConv = false;
};

/// Outputs: the last feature map [N, C, H, W], and its mean [N, C, 1, 1].
ModulePtr resNetBackbone(const ResNetConfig& config = {});

struct MobileNetOptions {
  int64_t classes = 1000;
  /// Multiplies every layer's channels.
  double width = 1;
  double dropout = 0.2;
};

/// The head is "classifier.1".
std::shared_ptr<Sequential> mobileNetV2(const MobileNetOptions& options = {});
/// The head is "classifier.3".
std::shared_ptr<Sequential> mobileNetV3Small(const MobileNetOptions& options = {});
std::shared_ptr<Sequential> mobileNetV3Large(const MobileNetOptions& options = {});

}  // namespace lz
