// What the integer kernels share: the cut into regions and panels, the staged input and the scaled result.
#pragma once

#include "backend/integer/product_loops.hpp"
#include "backend/row_kernel.hpp"
#include "backend/scratch_layout.hpp"
#include "backend/team.hpp"
#include "core/window.hpp"

namespace lz {

/// A matrix product, like a pointwise convolution, is one row of pixels.
struct IntegerShape {
  explicit IntegerShape(const KernelRequest& request);

  int64_t taps() const { return high.kernel * wide.kernel; }
  int64_t allInputs() const { return groups * inputs; }
  int64_t allOutputs() const { return groups * outputs; }

  int64_t images = 1;
  WindowAxis high;
  WindowAxis wide;
  int64_t groups = 1;
  /// Channels in each group.
  int64_t inputs = 0;
  int64_t outputs = 0;
  /// Whether the weights are [inputs, outputs].
  bool byInput = false;
};

/// Consecutive pixels of the result: whole images, whole rows of one, or a part of a row.
struct IntegerRegion {
  Range images;
  Range rows;
  Range columns;

  int64_t pixels() const { return images.size() * rows.size() * columns.size(); }
};

class IntegerContraction : public RowKernel {
 public:
  size_t scratchBytes() const final { return scratch.bytes(); }
  std::vector<Packing> packings() const final;
  void runRows(const Buffers& buffers, void* output, RowsDone done) const final;

 protected:
  struct Layout {
    /// About how many pixels a region should have.
    int64_t pixels = 0;
    /// A region's rows are a multiple of this. Above 1, rows are never cut.
    int64_t rowMultiple = 1;
    /// Whether a region may hold several small images.
    bool joinsImages = true;
    /// No panel reaches across a multiple of this many columns.
    int64_t groupColumns = 0;
    int64_t panelBytes = 0;
    /// Tells the ways of packing apart.
    int variant = 0;
  };

  /// One thread's work on one region.
  struct Task {
    const Buffers& buffers;
    int thread;
    IntegerRegion region;
    /// The input's zero point.
    int zero;
  };

  explicit IntegerContraction(const IntegerShape& sizes) : shape(sizes) {}
  /// Returns a region as large as any.
  IntegerRegion plan(const KernelRequest& request, const Layout& layout);
  int threads() const { return threads_; }

  /// `packed` is filled with zeros.
  virtual void packPanel(const int8_t* weights, Range columns, std::byte* packed) const = 0;
  /// Prepares what all of a region's panels read.
  virtual void stage(const Task& task) const = 0;
  /// `sums` is [pixels, panel].
  virtual void sumPanel(const Task& task, Range columns, const std::byte* packed, int32_t* sums) const = 0;

  /// Copies the `rows` by `columns` pixels of an input image from where the region's first window starts,
  /// with their padding. They then lie `pitch` apart. Bytes stay as they are, and 16-bit numbers lose their
  /// zero point.
  template <typename T>
  void stagePixels(const Task& task, int64_t image, int64_t rows, int64_t columns, int64_t pitch,
                   T* staged) const;

  const IntegerShape shape;
  const IntegerFormat format = integerFormat();
  ScratchLayout scratch;

 private:
  IntegerRegion regionAt(int64_t index) const;
  Range columnsOf(int64_t panel) const;
  void pack(const void* weights, std::byte* packed) const;
  SumScaling scalingOf(const Buffers& buffers) const;

  Layout layout_;
  int threads_ = 1;
  int columnParts_ = 1;
  /// Each image is cut into `pieces_` along its rows, or else each row along its columns.
  bool cutsRows_ = false;
  int64_t pieces_ = 1;
  /// Then each region has whole images, and there are no pieces.
  bool joinsImages_ = false;
  int64_t regions_ = 0;
  int64_t panels_ = 0;
  int64_t panelsPerBlock_ = 1;
  bool stable_ = false;
  SumScaling scaling_;
  /// The bounds of the real results, before they are rounded.
  float least_ = 0;
  float most_ = 0;
  ScratchArray<std::byte> packed_;
  ScratchArray<int32_t> sums_;
  ScratchArray<std::byte> results_;
};

/// The input positions that `outputs` neighbouring windows cover.
inline int64_t coveredBy(const WindowAxis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + axis.extent();
}

/// Takes any shape.
KernelPtr makeDirectIntegerConv(const KernelRequest& request, const IntegerShape& shape);
/// For one channel in each group.
KernelPtr makeDepthwiseIntegerConv(const KernelRequest& request, const IntegerShape& shape);
/// Null unless it applies and is expected to win.
KernelPtr makeWinogradIntegerConv(const KernelRequest& request, const IntegerShape& shape);

}  // namespace lz
