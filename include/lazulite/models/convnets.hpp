// Convolutional image classifiers: images [N, C, H, W] in, logits [N, classes] out.
// All but LeNet have torchvision's structure, parameter names and first distributions.
#pragma once

#include "lazulite/nn/containers.hpp"

namespace lz {

/// For 1 x 28 x 28 images. Its layers with parameters are "conv1", "conv2", "fc1" and "fc2".
std::shared_ptr<Sequential> leNet(int64_t classes = 10);

/// `depth` is 18, 34, 50, 101 or 152. The head is "fc".
std::shared_ptr<Sequential> resNet(int depth, int64_t classes = 1000);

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
