// What a layer computes with once its weight is narrow or has an adapter. Both are variables of the layer.
#pragma once

#include <functional>

#include "train/weights/sites.hpp"

namespace lz {

/// `weight`, or if that is empty what the layer's codes stand for.
VARP layerWeight(const Module& layer, const VARP& weight);

/// What a layer does with an input and a weight, without its bias.
using LayerFunction = std::function<VARP(const VARP& input, const VARP& weight)>;

struct LoraNames {
  LoraNames(const std::string& prefix, WeightUse use);

  std::string down;
  std::string up;
  /// A buffer of alpha, the dropout, and whether the adapter is merged.
  std::string settings;
};
bool isLoraFactor(std::string_view name);
/// Whether a buffer holds codes, scales or an adapter's settings, which training never moves.
bool isWeightStorage(std::string_view name);

struct Adapter {
  /// Nothing if the owner has none under `prefix`.
  static std::optional<Adapter> find(const Module& owner, const std::string& prefix, WeightUse use);

  Tensor settings() const;
  double scale() const { return alpha / static_cast<double>(down.size(0)); }
  /// `output` plus the adapter's share. A table or a convolution reads the first factor through `layer`.
  VARP addTo(const VARP& output, const VARP& input, bool training, const LayerFunction& layer) const;
  /// What merging adds to a weight of this shape.
  VARP weightChange(const Shape& shape) const;

  WeightUse use = WeightUse::Dense;
  VARP down;
  VARP up;
  double alpha = 0;
  double dropout = 0;
  bool merged = false;
};

/// `output`, with the share of the layer's adapter if it has one that is not merged.
VARP withAdapter(const Module& layer, WeightUse use, const VARP& output, const VARP& input,
                 const LayerFunction& function = {});

}  // namespace lz
