// Dense, convolutional, pooling and element-wise layers. Parameters have PyTorch's names, shapes and first
// distributions.
#pragma once

#include "lazulite/nn/containers.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/pool.hpp"

namespace lz {

class Linear : public Module {
 public:
  Linear(int64_t inFeatures, int64_t outFeatures, bool hasBias = true);
  LZ_CLONABLE(Linear)
  VARPS onForward(const VARPS& inputs) override;
  std::string settings() const override;

  Weight weight;
  Weight bias;
};

class Embedding : public Module {
 public:
  /// The row `paddingIndex` starts as zeros and gets no gradient.
  Embedding(int64_t rows, int64_t size, std::optional<int64_t> paddingIndex = {});
  LZ_CLONABLE(Embedding)
  VARPS onForward(const VARPS& inputs) override;
  std::string settings() const override;
  std::optional<int64_t> paddingIndex() const { return paddingIndex_; }

  Weight weight;

 private:
  std::optional<int64_t> paddingIndex_;
};

/// One size for each spatial axis, or a single one for all of them.
struct Sizes : Ints {
  using Ints::Ints;
  // NOLINTBEGIN(google-explicit-constructor)
  Sizes(int64_t size) : Ints{size} {}
  Sizes(Ints sizes) : Ints(std::move(sizes)) {}
  // NOLINTEND(google-explicit-constructor)

  /// One for each of `rank` axes.
  Ints forRank(int rank) const;
};

struct ConvLayerOptions {
  Sizes stride = 1;
  /// With two values for each axis, it lists all the starts and then all the ends; see `samePadding`.
  Sizes padding = 0;
  Sizes dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  PadMode padMode = PadMode::Constant;
};

class Conv : public Module {
 public:
  /// `kernel` has one size for each spatial axis.
  Conv(int64_t inChannels, int64_t outChannels, const Ints& kernel, ConvLayerOptions options = {});
  LZ_CLONABLE(Conv)
  VARPS onForward(const VARPS& inputs) override;
  std::string settings() const override;
  const ConvLayerOptions& options() const { return options_; }

  Weight weight;
  Weight bias;

 private:
  ConvLayerOptions options_;
};

struct ConvTransposeLayerOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes outputPadding = 0;
  Sizes dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

class ConvTranspose : public Module {
 public:
  ConvTranspose(int64_t inChannels, int64_t outChannels, const Ints& kernel,
                ConvTransposeLayerOptions options = {});
  LZ_CLONABLE(ConvTranspose)
  VARPS onForward(const VARPS& inputs) override;
  std::string settings() const override;
  const ConvTransposeLayerOptions& options() const { return options_; }

  Weight weight;
  Weight bias;

 private:
  ConvTransposeLayerOptions options_;
};

/// A convolution layer of a known rank, whose kernel may be a single size.
template <typename Layer, typename Options, int Rank>
class OfRank : public Layer {
 public:
  OfRank(int64_t inChannels, int64_t outChannels, const Sizes& kernel, Options options = {})
      : Layer(inChannels, outChannels, kernel.forRank(Rank), std::move(options)) {}
  LZ_CLONABLE(OfRank)
};

using Conv1d = OfRank<Conv, ConvLayerOptions, 1>;
using Conv2d = OfRank<Conv, ConvLayerOptions, 2>;
using Conv3d = OfRank<Conv, ConvLayerOptions, 3>;
using ConvTranspose1d = OfRank<ConvTranspose, ConvTransposeLayerOptions, 1>;
using ConvTranspose2d = OfRank<ConvTranspose, ConvTransposeLayerOptions, 2>;
using ConvTranspose3d = OfRank<ConvTranspose, ConvTransposeLayerOptions, 3>;

// The pooling layers take one size for each pooled axis, as in `MaxPool({2, 2})`.

struct MaxPool : Lambda {
  explicit MaxPool(const Ints& kernel, const MaxPoolOptions& options = {});
  LZ_CLONABLE(MaxPool)
};

struct AveragePool : Lambda {
  explicit AveragePool(const Ints& kernel, const AveragePoolOptions& options = {});
  LZ_CLONABLE(AveragePool)
};

struct AdaptiveMaxPool : Lambda {
  explicit AdaptiveMaxPool(const Ints& size);
  LZ_CLONABLE(AdaptiveMaxPool)
};

struct AdaptiveAveragePool : Lambda {
  explicit AdaptiveAveragePool(const Ints& size);
  LZ_CLONABLE(AdaptiveAveragePool)
};

struct Flatten : Lambda {
  explicit Flatten(int64_t first = 1, int64_t last = -1);
  LZ_CLONABLE(Flatten)
};

/// An activation with its default settings, by its name in `torch.nn.functional` or in a Hugging Face
/// configuration: "relu", "gelu", "gelu_new", "silu", "hardswish", "identity" and so on.
struct Activation : Lambda {
  explicit Activation(const std::string& name);
  LZ_CLONABLE(Activation)
};

class PReLU : public Module {
 public:
  explicit PReLU(int64_t channels = 1, double slope = 0.25);
  LZ_CLONABLE(PReLU)
  VARPS onForward(const VARPS& inputs) override;

  Weight weight;
};

class Dropout : public Module {
 public:
  /// What is dropped as one: an element, a channel of [N, C, ...], or a sample.
  enum class Unit : uint8_t { Element, Channel, Sample };

  explicit Dropout(double probability = 0.5, Unit unit = Unit::Element);
  LZ_CLONABLE(Dropout)
  VARPS onForward(const VARPS& inputs) override;
  std::string settings() const override;
  double probability() const { return probability_; }
  void setProbability(double probability);

 private:
  double probability_ = 0;
  Unit unit_;
};

}  // namespace lz
