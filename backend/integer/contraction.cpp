#include "backend/integer/contraction.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/gemm/gemm.hpp"
#include "core/hash.hpp"
#include "core/ops/quantized.hpp"

namespace lz {
namespace {

/// A zero point from a damaged file may be anything.
float zeroPointOf(const Buffers& buffers, int operand) {
  return std::nearbyint(std::fmin(std::fmax(*buffers.input<float>(operand), 0.0F), 255.0F));
}

Range shareInUnits(int64_t size, int64_t unit, int64_t parts, int64_t part) {
  const int64_t units = ceilDivide(size, unit);
  return {units * part / parts * unit, std::min(size, units * (part + 1) / parts * unit)};
}

}  // namespace

IntegerShape::IntegerShape(const KernelRequest& request) {
  const Shape& x = request.inputs[IntegerOperands::kInput].shape;
  const Shape& weights = request.inputs[IntegerOperands::kWeights].shape;
  const Type& y = request.outputs[0];
  if (request.op == Op::IntegerConv) {
    const Window window(request.attributes, Ints(weights.begin() + 2, weights.end()), x, y.shape);
    images = window.images;
    high = window.axes[1];
    wide = window.axes[2];
    groups = request.attributes.integer("groups");
  }
  byInput = request.attributes.flag("by_input");
  inputs = x.back() / groups;
  outputs = y.shape.back() / groups;
  const auto isPointwise = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
  };
  if (!isPointwise(high) || !isPointwise(wide)) return;
  images = 1;
  high = {};
  wide = {.input = y.count() / allOutputs(), .output = y.count() / allOutputs()};
}

IntegerRegion IntegerContraction::plan(const KernelRequest& request, const Layout& layout) {
  layout_ = layout;
  const int64_t height = shape.high.output;
  const int64_t width = shape.wide.output;
  const int64_t pixels = shape.images * height * width;
  panels_ = shape.allOutputs() / layout.groupColumns * ceilDivide(layout.groupColumns, format.panel);
  // Scaling a result costs about as much as 16 products, and fetching a weight as 4.
  threads_ = threadsForProducts(static_cast<double>((pixels + 4) * shape.allOutputs()) *
                                    static_cast<double>(shape.inputs * shape.taps() + 16) / 2,
                                request.threads);

  cutsRows_ = layout.rowMultiple == 1 && (height == 1 || width > 2 * layout.pixels);
  const int64_t unit = cutsRows_ ? kIntegerTileRows : layout.rowMultiple;
  const int64_t units = ceilDivide(cutsRows_ ? width : height, unit);
  const int64_t lines = shape.images * (cutsRows_ ? height : 1);
  pieces_ = std::min(units, ceilDivide(pixels / lines, layout.pixels));

  // Threads that share out the pixels each read all weights, and those that share out the panels all pixels.
  const auto efficiency = [&](int64_t count) {
    return static_cast<double>(count) / static_cast<double>(roundUp(count, threads_));
  };
  const bool heavyWeights = panels_ * layout.panelBytes > 4 * pixels * shape.allInputs() * threads_;
  const double byPixels = efficiency(lines * units) * (heavyWeights ? 0.8 : 1);
  if (byPixels < 0.9 * efficiency(panels_)) columnParts_ = threads_;
  const int sharing = threads_ / columnParts_;
  if (lines % sharing != 0) pieces_ = std::min(units, roundUp(pieces_, sharing));
  regions_ = lines * pieces_;
  const Range longest{0, std::min(cutsRows_ ? width : height, ceilDivide(units, pieces_) * unit)};
  IntegerRegion largest{{0, 1}, cutsRows_ ? Range{0, 1} : longest, cutsRows_ ? longest : Range{0, width}};

  const int64_t imagesAtOnce =
      layout.pixels / (roundUp(height, layout.rowMultiple) * roundUp(width, layout.rowMultiple));
  joinsImages_ = layout.joinsImages && imagesAtOnce > 1 && shape.images > sharing;
  if (joinsImages_) {
    regions_ = std::min(shape.images, roundUp(ceilDivide(shape.images, imagesAtOnce), sharing));
    largest = {{0, ceilDivide(shape.images, regions_)}, {0, height}, {0, width}};
  }

  // An epilogue gets a block while it is in L2.
  constexpr int64_t kBlockBytes = 96 << 10;
  const DType dtype = request.outputs[0].dtype;
  const int64_t columnBytes = largest.pixels() * static_cast<int64_t>(byteSize(dtype));
  panelsPerBlock_ = std::max<int64_t>(128, kBlockBytes / columnBytes) / format.panel;
  sums_ = scratch.add<int32_t>(largest.pixels() * format.panel, threads_);
  results_ = scratch.add<std::byte>(columnBytes * shape.allOutputs(), threads_);
  stable_ = request.stable[IntegerOperands::kWeights];
  if (!stable_) packed_ = scratch.add<std::byte>(panels_ * layout.panelBytes);

  scaling_ = {.dtype = dtype,
              .scale = {.perColumn = request.inputs[IntegerOperands::kWeightScales].count() > 1},
              .bias = {.perColumn = request.inputs[IntegerOperands::kBias].count() > 1}};
  if (dtype == DType::UInt8) {
    const auto bound = [&](std::string_view name) {
      return static_cast<float>(request.attributes.real(name));
    };
    scaling_.low = bound("low");
    scaling_.high = bound("high");
    least_ = bound("least");
    most_ = bound("most");
  }
  return largest;
}

IntegerRegion IntegerContraction::regionAt(int64_t index) const {
  const int64_t line = index / pieces_;
  const int64_t height = shape.high.output;
  const int64_t width = shape.wide.output;
  if (joinsImages_) return {shareInUnits(shape.images, 1, regions_, index), {0, height}, {0, width}};
  if (!cutsRows_)
    return {
        {line, line + 1}, shareInUnits(height, layout_.rowMultiple, pieces_, index % pieces_), {0, width}};
  return {{line / height, line / height + 1},
          {line % height, line % height + 1},
          shareInUnits(width, kIntegerTileRows, pieces_, index % pieces_)};
}

Range IntegerContraction::columnsOf(int64_t panel) const {
  const int64_t perGroup = ceilDivide(layout_.groupColumns, format.panel);
  const int64_t group = panel / perGroup * layout_.groupColumns;
  const int64_t first = group + panel % perGroup * format.panel;
  return {first, std::min(first + format.panel, group + layout_.groupColumns)};
}

void IntegerContraction::pack(const void* weights, std::byte* packed) const {
  for (int64_t panel = 0; panel < panels_; ++panel, packed += layout_.panelBytes) {
    std::fill_n(packed, layout_.panelBytes, std::byte{});
    packPanel(static_cast<const int8_t*>(weights), columnsOf(panel), packed);
  }
}

std::vector<Packing> IntegerContraction::packings() const {
  if (!stable_) return {};
  Hasher hasher;
  hasher.add(Op::IntegerConv, layout_.variant, layout_.panelBytes, format.panel, format.productsPerStep,
             shape.groups, shape.byInput);
  return {{IntegerOperands::kWeights, static_cast<size_t>(panels_ * layout_.panelBytes), hasher.digest().low,
           [this](const void* plain, void* packed) { pack(plain, static_cast<std::byte*>(packed)); }}};
}

SumScaling IntegerContraction::scalingOf(const Buffers& buffers) const {
  SumScaling scaling = scaling_;
  scaling.scale.data = buffers.input<float>(IntegerOperands::kWeightScales);
  scaling.scale.factor = *buffers.input<float>(IntegerOperands::kInputScale);
  scaling.bias.data = buffers.input<float>(IntegerOperands::kBias);
  if (scaling.dtype != DType::UInt8) return scaling;
  const float step = *buffers.input<float>(IntegerOperands::kResultScale);
  scaling.scale.factor /= step;
  scaling.bias.factor /= step;
  scaling.zero = zeroPointOf(buffers, IntegerOperands::kResultZero);
  const auto codeOf = [&](float real) {
    return std::fmin(std::fmax(std::nearbyint(real / step) + scaling.zero, scaling_.low), scaling_.high);
  };
  scaling.low = std::min(codeOf(least_), codeOf(most_));
  scaling.high = std::max(codeOf(least_), codeOf(most_));
  return scaling;
}

void IntegerContraction::runRows(const Buffers& buffers, void* output, RowsDone done) const {
  const auto* weights = buffers.input<std::byte>(IntegerOperands::kWeights);
  if (!stable_) pack(std::exchange(weights, packed_.in(buffers)), packed_.in(buffers));
  const SumScaling scaling = scalingOf(buffers);
  const auto zero = static_cast<int>(zeroPointOf(buffers, IntegerOperands::kInputZero));
  const int64_t rowBytes = shape.allOutputs() * static_cast<int64_t>(byteSize(scaling.dtype));

  parallelFor(threads_, columnParts_ * regions_, [&](int thread, Range share) {
    int32_t* sums = sums_.in(buffers, thread);
    for (int64_t index = share.begin; index < share.end; ++index) {
      const Range panels = shareOf(panels_, columnParts_, static_cast<int>(index / regions_));
      const Task task{buffers, thread, regionAt(index % regions_), zero};
      const IntegerRegion& region = task.region;
      const int64_t firstPixel =
          (region.images.begin * shape.high.output + region.rows.begin) * shape.wide.output +
          region.columns.begin;
      std::byte* rows =
          output ? static_cast<std::byte*>(output) + firstPixel * rowBytes : results_.in(buffers, thread);
      stage(task);
      for (int64_t panel = panels.begin; panel < panels.end;) {
        const int64_t first = columnsOf(panel).begin;
        Range columns;
        for (const int64_t end = std::min(panels.end, panel + panelsPerBlock_); panel < end; ++panel) {
          columns = columnsOf(panel);
          sumPanel(task, columns, weights + panel * layout_.panelBytes, sums);
          scaleSums(sums, region.pixels(), columns.begin, columns.size(), scaling, rows, shape.allOutputs());
        }
        done(thread, {firstPixel, region.pixels(), first, columns.end - first}, rows);
      }
    }
  });
}

template <typename T>
void IntegerContraction::stagePixels(const Task& task, int64_t image, int64_t rows, int64_t columns,
                                     int64_t pitch, T* staged) const {
  constexpr bool kCenters = std::is_same_v<T, int16_t>;
  const auto padding = static_cast<T>(kCenters ? 0 : task.zero);
  const int64_t channels = shape.allInputs();
  const int64_t top = task.region.rows.begin * shape.high.stride - shape.high.before;
  const int64_t left = task.region.columns.begin * shape.wide.stride - shape.wide.before;
  const int64_t before = std::clamp<int64_t>(-left, 0, columns);
  const int64_t inside = std::clamp(shape.wide.input - left, before, columns) - before;
  for (int64_t y = top; y < top + rows; ++y, staged += columns * pitch) {
    if (shape.high.kernel == 1 && (y - top) % shape.high.stride != 0) continue;
    if (y < 0 || y >= shape.high.input || inside == 0) {
      std::fill_n(staged, columns * pitch, padding);
      continue;
    }
    const uint8_t* from = task.buffers.input<uint8_t>(IntegerOperands::kInput) +
                          ((image * shape.high.input + y) * shape.wide.input + left + before) * channels;
    T* to = std::fill_n(staged, before * pitch, padding);
    const int64_t atOnce = pitch == channels ? inside : 1;
    for (int64_t x = 0; x < inside; x += atOnce, from += atOnce * channels, to += atOnce * pitch) {
      if constexpr (kCenters) {
        centerBytes(from, atOnce * channels, task.zero, to);
      } else {
        std::copy_n(from, atOnce * channels, to);
      }
    }
    std::fill(to, staged + columns * pitch, padding);
  }
}

template void IntegerContraction::stagePixels(const Task&, int64_t, int64_t, int64_t, int64_t,
                                              uint8_t*) const;
template void IntegerContraction::stagePixels(const Task&, int64_t, int64_t, int64_t, int64_t,
                                              int16_t*) const;

}  // namespace lz
