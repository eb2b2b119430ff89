// The kernels of a convolution and its two gradients, and what they share.
#pragma once

#include "backend/kernel.hpp"
#include "backend/scratch_layout.hpp"
#include "core/window.hpp"

namespace lz {

/// The sizes of the forward convolution, whichever of its three ops is asked for.
struct ConvShape {
  explicit ConvShape(const KernelRequest& request);

  int64_t allInputs() const { return groups * inputs; }
  int64_t allOutputs() const { return groups * outputs; }
  /// Multiply-adds, padding included.
  double products() const;
  /// False where a transposed convolution's output padding leaves room for windows that are not there.
  bool hasAllWindows() const;

  Window window;
  int64_t groups;
  /// Channels in each group.
  int64_t inputs;
  int64_t outputs;
};

/// Picks among the following by shape.
KernelPtr makeConv(const KernelRequest& request);

/// Takes any shape, in float32 or float64.
KernelPtr makePatchConv(const KernelRequest& request, const ConvShape& shape);
/// For float32 with one channel in each group.
KernelPtr makeDepthwiseConv(const KernelRequest& request, const ConvShape& shape);
/// Null unless it applies and is expected to win.
KernelPtr makeWinogradConv(const KernelRequest& request, const ConvShape& shape);

/// A kernel that needs its weights (input 1) in an order of its own: once if they are stable, or else in
/// every run.
template <typename T>
class ArrangingKernel : public BlockKernel {
 public:
  size_t scratchBytes() const final { return scratch.bytes(); }
  std::vector<Packing> packings() const final;

 protected:
  /// The arranged weights have `count` elements, which `arrange` writes in `pieces` independent pieces.
  /// `layout` lists whatever their order depends on, beside the op and the weights' type.
  void planWeights(const KernelRequest& request, int64_t count, int64_t pieces, const Ints& layout);
  virtual void arrange(const T* plain, T* arranged, int64_t piece) const = 0;
  const T* arrangedWeights(const Buffers& buffers) const;

  ScratchLayout scratch;

 private:
  bool stable_ = false;
  int threads_ = 1;
  int64_t count_ = 0;
  int64_t pieces_ = 0;
  uint64_t layout_ = 0;
  ScratchArray<T> arranged_;
};

}  // namespace lz
