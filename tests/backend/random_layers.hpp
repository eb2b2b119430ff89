// Layers with random settings and weights, alone and in the orders that the passes look for.
#pragma once

#include "tests/backend/twin_source.hpp"

namespace lz {

/// Each gives `x` itself if that does not suit it.
class RandomLayers {
 public:
  explicit RandomLayers(TwinSource& source) : source_(source) {}

  Twin activated(const Twin& x);
  Twin dense(const Twin& x, int64_t outputs);
  Twin layerNormalized(const Twin& x);
  Twin batchNormalized(const Twin& x);
  /// With any window, groups and number of axes.
  Twin convolved(const Twin& x);
  Twin convolvedBack(const Twin& x);
  Twin pooled(const Twin& x);
  Twin recurring(const Twin& x);
  /// For [sequences, positions, width]. `isReal` marks the positions that are no padding.
  Twin attended(const Twin& x, const Twin& isReal);

  Twin imageBlock(const Twin& x);
  Twin transformerBlock(const Twin& x, const Twin& isReal);
  /// [sequences, positions]
  Twin paddingMask(int64_t sequences, int64_t positions);

 private:
  struct Windows {
    Ints kernel;
    ConvOptions options;
  };

  Windows windowsOver(const Twin& x, bool mayBeVast);
  int64_t groupsOf(const Twin& x);
  Twin convolved(const Twin& x, int64_t outputs, const Windows& windows);
  /// A square convolution, perhaps with a batch norm.
  Twin imageLayer(const Twin& x, int64_t outputs, int64_t kernel, int64_t stride = 1, int64_t groups = 1);

  TwinSource& source_;
};

}  // namespace lz
