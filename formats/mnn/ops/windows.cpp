// Converters of convolutions, pooling and resampling.
#include <limits>

#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/import/image_ops.hpp"
#include "formats/mnn/node.hpp"
#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/resample.hpp"

namespace lz::mnn_reader {
namespace {

enum class Margins : uint8_t { Given = 0, None = 1, Same = 2 };

/// The height's value and the width's, which the file has the other way round from `field` on.
Ints heightAndWidth(const Table& table, int field, int32_t fallback) {
  return {table.integer(field + 1, fallback), table.integer(field, fallback)};
}

/// A function of images, applied to an input that may have its channels last.
template <typename Function>
VARP onChannelsFirst(const Node& n, Function function) {
  const bool moves = n.value().layout == Layout::ChannelsLast && n.input().rank() > 2;
  return moves ? moveAxis(function(moveAxis(n.input(), -1, 1)), 1, -1) : function(n.input());
}

/// What convolutions and their transposes share.
struct Filter {
  enum Field : uint8_t {
    Padding = 0,
    Kernel = 2,
    Stride = 4,
    Dilation = 6,
    MarginMode = 8,
    Groups,
    Outputs,
    HasRelu = 12,
    HasRelu6,
    AllPadding,
    OutputPadding,
    HasOutputShape,
  };

  explicit Filter(const Node& n)
      : table(n.settings().table(0)),
        kernel(heightAndWidth(table, Kernel, 1)),
        stride(heightAndWidth(table, Stride, 1)),
        dilation(heightAndWidth(table, Dilation, 1)),
        margins(static_cast<Margins>(table.code(MarginMode))),
        padding(margins != Margins::Given            ? Ints{0}
                : table.ints(AllPadding).size() == 4 ? table.ints(AllPadding)
                                                     : heightAndWidth(table, Padding, 0)),
        outputs(table.integer(Outputs)),
        groups(n.stored().type.ends_with("Depthwise") ? outputs
                                                      : std::max<int64_t>(table.integer(Groups, 1), 1)),
        axes(windowAxes(Attributes(windowAttributes(2, stride, padding, dilation)), kernel)) {
    if (n.has(1)) return;
    stored = n.weights({.weight = 1, .compressed = 3, .external = 6});
    if (outputs < 1 || outputs % groups != 0) fail<FileError>("it cannot have ", outputs, " outputs");
    inputsPerGroup = stored.weight.count() / elementCount({outputs, kernel[0], kernel[1]});
  }

  VARP weight(Node& n, const Shape& shape) const {
    return n.has(1) ? n.input(1) : n.weight("weight", stored.weight, shape);
  }

  VARP bias(Node& n) const {
    if (n.has(1)) return n.has(2) ? n.input(2) : VARP();
    return stored.bias.count() == 0 ? VARP() : n.weight("bias", stored.bias, {outputs});
  }

  VARP activated(const VARP& x) const {
    return table.flag(HasRelu6) ? relu6(x) : table.flag(HasRelu) ? relu(x) : x;
  }

  Table table;
  Ints kernel;
  Ints stride;
  Ints dilation;
  Margins margins;
  Ints padding;
  int64_t outputs;
  int64_t groups;
  std::vector<WindowAxis> axes;
  WeightAndBias stored;
  int64_t inputsPerGroup = 0;
};

/// MNN writes a linear layer as a convolution of single pixels. These are the rows that it made them from.
VARP rowsOfLinearLayer(const Node& n, const Filter& filter) {
  const Shape& shape = declaredType(n.input()).shape;
  const auto isPointwise = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.before + axis.after == 0;
  };
  if (n.has(1) || filter.groups != 1 || !std::ranges::all_of(filter.axes, isPointwise)) return {};
  if (shape.size() != 4 || shape[1] != filter.inputsPerGroup || shape[2] != 1 || shape[3] != 1) return {};
  VARP rows = n.stored().name.find(kProductMark) != std::string::npos ? flatten(n.input(), 1) : VARP();
  for (const VARP& view : viewsOf(n.input())) {
    if (view.rank() > 0 && extentOf(view, -1) == shape[1]) rows = view;
  }
  return rows;
}

VARP convolution(Node& n) {
  const Filter filter(n);
  if (const VARP rows = rowsOfLinearLayer(n, filter)) {
    const VARP weight = filter.weight(n, {filter.outputs, filter.inputsPerGroup});
    return reshape(filter.activated(linear(rows, weight, filter.bias(n))), {-1, filter.outputs, 1, 1});
  }
  const VARP weight =
      filter.weight(n, {filter.outputs, filter.inputsPerGroup, filter.kernel[0], filter.kernel[1]});
  return onChannelsFirst(n, [&](const VARP& given) {
    VARP x = withTrailingAxes(given, 4 - given.rank());
    Ints padding = filter.padding;
    if (filter.margins == Margins::Same) {
      const PaddingToSame same(x, filter.axes);
      x = same.padded(x);
      padding = same.known();
    }
    const VARP y = filter.activated(
        conv(x, weight, filter.bias(n), {filter.stride, padding, filter.dilation, filter.groups}));
    return given.rank() < 4 ? flatten(y, given.rank() - 1) : y;
  });
}

VARP deconvolution(Node& n) {
  const Filter filter(n);
  if (filter.table.flag(Filter::HasOutputShape))
    fail<FileError>("an output shape from a tensor is not supported");
  const int64_t groups = std::max<int64_t>(filter.groups, 1);
  const VARP weight = filter.weight(
      n, {filter.inputsPerGroup * groups, filter.outputs / groups, filter.kernel[0], filter.kernel[1]});
  Ints padding = filter.padding;
  Ints extra = filter.table.ints(Filter::OutputPadding);
  extra.resize(2);
  if (filter.margins == Margins::Same) {
    padding.resize(4);
    for (size_t i = 0; i < 2; ++i) {
      const int64_t total = filter.axes[i].extent() - filter.stride[i];
      padding[i] = std::max<int64_t>(total, 0) / 2;
      padding[2 + i] = std::max<int64_t>(total, 0) - padding[i];
      extra[i] = std::max<int64_t>(-total, 0);
    }
  }
  return onChannelsFirst(n, [&](const VARP& x) {
    return filter.activated(
        convTranspose(x, weight, filter.bias(n), {filter.stride, padding, extra, filter.dilation, groups}));
  });
}

struct Pool {
  bool isMax;
  bool isGlobal;
  Margins margins;
  Ints kernel;
  Ints stride;
  Ints padding;
  bool roundsUp;
  bool countsPadding;
};

VARP pooled(const VARP& x, const Pool& pool) {
  if (pool.isGlobal) return pool.isMax ? amax(x, spatialAxes(x), true) : mean(x, spatialAxes(x), true);
  const Ints given = pool.margins == Margins::Given && !pool.padding.empty() ? pool.padding : Ints{0};
  const auto windows = [&](const VARP& source, const Ints& padding) {
    const bool roundsUp = pool.roundsUp && pool.margins == Margins::Given;
    return pool.isMax
               ? maxPool(source, pool.kernel, {pool.stride, padding, {1}, roundsUp})
               : averagePool(source, pool.kernel, {pool.stride, padding, {1}, roundsUp, pool.countsPadding});
  };
  if (pool.margins != Margins::Same) return windows(x, given);
  const PaddingToSame same(
      x, windowAxes(Attributes(windowAttributes(pool.kernel.size(), pool.stride, {0}, {1})), pool.kernel));
  const VARP y =
      windows(same.padded(x, pool.isMax ? -std::numeric_limits<double>::infinity() : 0), same.known());
  return pool.isMax || pool.countsPadding || same.isKnown() ? y : y / windows(same.padded(onesLike(x)), {0});
}

VARP pooling(Node& n) {
  enum : uint8_t {
    Padding = 0,
    IsGlobal = 2,
    Kernel,
    Stride = 5,
    Mode = 7,
    MarginMode,
    RoundsUp = 10,
    AllPadding,
    Counting
  };
  const Table& table = n.settings();
  const auto margins = static_cast<Margins>(table.code(MarginMode));
  Pool pool{table.code(Mode) == 0,
            table.flag(IsGlobal),
            margins,
            heightAndWidth(table, Kernel, 0),
            heightAndWidth(table, Stride, 0),
            table.ints(AllPadding),
            table.flag(RoundsUp, true),
            table.code(Counting) == 0 ? margins == Margins::Given && table.ints(AllPadding).empty()
                                      : table.code(Counting) == 1};
  // Two amounts are the height's.
  if (pool.padding.size() == 2) pool.padding = Ints{pool.padding[0], 0, pool.padding[1], 0};
  if (pool.padding.empty()) pool.padding = heightAndWidth(table, Padding, 0);
  return onChannelsFirst(n, [&](const VARP& x) {
    return x.rank() == 3 && !pool.isGlobal ? flatten(pooled(unsqueeze(x, {3}), pool), 2) : pooled(x, pool);
  });
}

VARP volumePooling(Node& n) {
  const Table& table = n.settings();
  const auto margins = static_cast<Margins>(table.code(4));
  const Pool pool{table.code(3) == 0, table.flag(5), margins, table.ints(1),
                  table.ints(0),      table.ints(2), false,   margins == Margins::Given};
  return onChannelsFirst(n, [&](const VARP& x) { return pooled(x, pool); });
}

ResizeOptions resizeOptionsOf(const Table& table) {
  enum : uint8_t { Mode = 4, AlignsCorners, HasHalfPixels, CubicCoefficient = 9, Transform };
  enum : uint8_t { NearestBelow = 1, Linear, Cubic, Nearest };
  using enum Coordinates;
  const int64_t mode = table.integer(Mode);
  const Coordinates byFlags = table.flag(HasHalfPixels) && mode != NearestBelow ? HalfPixel
                              : table.flag(AlignsCorners)                       ? AlignCorners
                                                                                : Asymmetric;
  const Coordinates transforms[] = {byFlags, AlignCorners, HalfPixel, HalfPixelOrZero, Asymmetric};
  if (mode < NearestBelow || mode > Nearest || table.code(Transform) >= std::ssize(transforms))
    fail<FileError>("its kind of interpolation is not supported");
  return {.mode = mode == Linear  ? Interpolation::Linear
                  : mode == Cubic ? Interpolation::Cubic
                                  : Interpolation::Nearest,
          .coordinates = transforms[table.code(Transform)],
          .rounding = mode == Nearest ? Rounding::HalfDown : Rounding::Floor,
          .cubicCoefficient = table.real(CubicCoefficient, -0.75F)};
}

VARP resizedTo(const VARP& x, const VARP& sizes, const ResizeOptions& options) {
  const std::optional<Ints> known = knownIntegers(sizes);
  return known ? resize(x, *known, options) : resizeTo(x, sizes, options);
}

/// By the width's scale in field 0 and the height's in field 1.
VARP scaledSizes(const VARP& x, const Table& table) {
  return joined({sizeOf(x, -2) * table.real(1), sizeOf(x, -1) * table.real(0)});
}

VARP interp(Node& n) {
  const Table& table = n.settings();
  const ResizeOptions options = resizeOptionsOf(table);
  return onChannelsFirst(n, [&](const VARP& x) {
    const Ints size = heightAndWidth(table, 2, 0);
    if (!n.has(1))
      return resizedTo(x, size[0] > 0 && size[1] > 0 ? integers(size) : scaledSizes(x, table), options);
    const VARP last = slice(flatten(n.input(1)), 0, -std::ssize(spatialAxes(x)));
    if (!isFloating(last.dtype())) return resizedTo(x, last, options);
    const Tensor scales = knownContents(last);
    if (!scales) fail<FileError>("its scales must not depend on the model's inputs");
    return resizeBy(x, scales.toVector<double>(), options);
  });
}

VARP stretched(Node& n) {
  return onChannelsFirst(n, [&](const VARP& x) {
    return resizedTo(x, scaledSizes(x, n.settings()), {Interpolation::Linear, Coordinates::Asymmetric});
  });
}

VARP gridSampled(Node& n) {
  const Table& table = n.settings();
  if (table.code(0) > 1 || table.code(1) > 2 || table.flag(3))
    fail<FileError>("its kind of sampling is not supported");
  n.layouts[0] = n.value().layout;
  return gridSample(n.input(0), n.input(1),
                    {table.flag(0) ? Interpolation::Nearest : Interpolation::Linear,
                     static_cast<GridPadding>(table.code(1)), table.flag(2)});
}

VARP blocksMoved(Node& n) {
  const BlockOrder order = n.settings().flag(1) ? BlockOrder::ChannelFirst : BlockOrder::PixelFirst;
  const auto move = n.stored().type == "DepthToSpace" ? depthToSpace : spaceToDepth;
  return onChannelsFirst(n, [&](const VARP& x) { return move(x, n.settings().integer(0), order); });
}

}  // namespace

NodeRows windowOps() {
  constexpr std::string_view kNoShape = "without an output shape from a tensor";
  return {
      {"Convolution", convolution},
      {"ConvolutionDepthwise", convolution},
      {"Deconvolution", deconvolution, kNoShape},
      {"DeconvolutionDepthwise", deconvolution, kNoShape},
      {"Pooling", pooling},
      {"Pooling3D", volumePooling},
      {"DepthToSpace", blocksMoved},
      {"GridSample", gridSampled, "linear or nearest"},
      {"Interp", interp, "not with TensorFlow's coordinates"},
      {"Resize", stretched},
      {"SpaceToDepth", blocksMoved},
  };
}

}  // namespace lz::mnn_reader
