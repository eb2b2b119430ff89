// Ops on [N, C, spatial...] that several formats have and that are compositions here. Sizes may be free.
#pragma once

#include "core/window.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// How the channel axis holds a block's pixels. `ChannelFirst` is the order of PyTorch's pixel shuffle.
enum class BlockOrder : uint8_t { ChannelFirst, PixelFirst };

VARP depthToSpace(const VARP& x, int64_t block, BlockOrder order);
VARP spaceToDepth(const VARP& x, int64_t block, BlockOrder order);

/// Divides by a power of the mean square over `size` neighbouring channels.
VARP localResponseNorm(const VARP& x, int64_t size, double alpha, double beta, double bias);

/// The axes after the batch and the channels.
Ints spatialAxes(const VARP& x);

/// The padding with which each spatial size is divided by the stride, rounded up.
class PaddingToSame {
 public:
  /// An odd amount has more at the end, unless `moreAtStart`.
  PaddingToSame(const VARP& x, const std::vector<WindowAxis>& axes, bool moreAtStart = false);

  /// All the starts, then all the ends, for the op's own padding. Zeros if they depend on a free size.
  const Ints& known() const { return known_; }
  bool isKnown() const { return !before_; }
  /// `x` with the padding that `known` leaves out.
  VARP padded(const VARP& x, double value = 0) const;

 private:
  Ints known_;
  VARP before_;
  VARP after_;
};

}  // namespace lz
