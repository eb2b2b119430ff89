// Rows for pooling, resizing and sampling on a grid.
#include <algorithm>
#include <cmath>

#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/resample.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

// For each pooled axis and each window, the positions that it counts. Those outside the input are padding.
using Windows = std::vector<std::vector<Ints>>;

Windows slidingWindows(const Shape& x, const Ints& kernel, const AveragePoolOptions& o) {
  Windows windows(kernel.size());
  for (size_t i = 0; i < kernel.size(); ++i) {
    const int64_t size = x[x.size() - kernel.size() + i];
    const int64_t end = size + o.padding[kernel.size() + i];
    const int64_t reach = o.dilation[i] * (kernel[i] - 1);
    for (int64_t start = -o.padding[i];
         o.ceilMode ? start < size && start + reach < end + o.stride[i] - 1 : start + reach < end;
         start += o.stride[i]) {
      Ints& window = windows[i].emplace_back();
      for (int64_t at = start; at <= start + reach && at < end; at += o.dilation[i]) {
        if (o.countIncludePad || (at >= 0 && at < size)) window.push_back(at);
      }
    }
  }
  return windows;
}

Windows adaptiveWindows(const Shape& x, const Ints& sizes) {
  Windows windows(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t size = x[x.size() - sizes.size() + i];
    const int64_t count = sizes[i] < 0 ? size : sizes[i];
    for (int64_t j = 0; j < count; ++j) {
      Ints& window = windows[i].emplace_back();
      for (int64_t at = j * size / count; at * count < (j + 1) * size; ++at) window.push_back(at);
    }
  }
  return windows;
}

// The averages, the maxima and their positions.
Arrays naivePool(const Array& x, const Windows& windows) {
  const size_t leading = x.shape.size() - windows.size();
  Shape shape = x.shape;
  for (size_t i = 0; i < windows.size(); ++i) shape[leading + i] = std::ssize(windows[i]);
  Arrays y = {Array::filled(shape), Array::filled(shape, -kInfinity), Array::filled(shape)};
  forEachIndex(shape, [&](const Ints& index) {
    Shape counts;
    for (size_t i = 0; i < windows.size(); ++i) counts.push_back(std::ssize(windows[i][index[leading + i]]));
    forEachIndex(counts, [&](const Ints& k) {
      Ints at = index;
      int64_t position = 0;
      for (size_t i = 0, axis = leading; i < windows.size(); ++i, ++axis) {
        at[axis] = windows[i][index[axis]][k[i]];
        if (at[axis] < 0 || at[axis] >= x.shape[axis]) return;
        position = position * x.shape[axis] + at[axis];
      }
      y[0][index] += x[at] / static_cast<double>(elementCount(counts));
      if (x[at] > y[1][index] || std::isnan(x[at])) {
        y[1][index] = x[at];
        y[2][index] = static_cast<double>(position);
      }
    });
  });
  return y;
}

OpCase maxPoolRow(const std::string& name, const Input& input, const Ints& kernel,
                  const AveragePoolOptions& o) {
  const MaxPoolOptions options{o.stride, o.padding, o.dilation, o.ceilMode};
  return {"max_pool/" + name,
          {input},
          [=](const VARPS& x) {
            const MaxPoolResult result = maxPoolWithIndices(x[0], kernel, options);
            return VARPS{maxPool(x[0], kernel, options), result.indices};
          },
          [=](const Arrays& x) {
            const Arrays y = naivePool(x[0], slidingWindows(input.shape, kernel, o));
            return Arrays{y[1], y[2]};
          }};
}

void addPools(OpCases& cases) {
  const auto sliding = [&](const std::string& name, const Shape& shape, const Ints& kernel,
                           const AveragePoolOptions& o) {
    cases.push_back(maxPoolRow(name, reals(shape), kernel, o));
    cases.push_back({"average_pool/" + name,
                     {reals(shape)},
                     [=](const VARPS& x) { return averagePool(x[0], kernel, o); },
                     [=](const Arrays& x) { return naivePool(x[0], slidingWindows(shape, kernel, o))[0]; }});
  };
  const AveragePoolOptions halving{{2, 2}, {0, 0, 0, 0}, {1, 1}};
  sliding("halving", {2, 3, 6, 5}, {2, 2}, halving);
  sliding("no_images", {0, 3, 4, 4}, {2, 2}, halving);
  sliding("unbatched", {3, 4, 4}, {2, 2}, halving);
  sliding("overlapping", {2, 19, 7, 8}, {3, 3}, {{2, 2}, {1, 1, 1, 1}, {1, 1}});
  sliding("ceil", {1, 2, 6, 5}, {3, 2}, {{2, 2}, {1, 1, 1, 1}, {1, 1}, true});
  sliding("uncounted_padding", {1, 2, 6, 7}, {3, 3}, {{2, 3}, {1, 0, 0, 2}, {1, 1}, true, false});
  sliding("1d_dilated", {2, 2, 11}, {3}, {{1}, {1, 1}, {2}});
  sliding("3d", {1, 2, 4, 5, 4}, {2, 3, 2}, {{2, 1, 3}, {0, 1, 1, 0, 1, 1}, {1, 1, 1}});
  cases.push_back(maxPoolRow("uint8", integers({1, 2, 4, 4}, 0, 256, DType::UInt8), {2, 2}, halving));
  cases.push_back(
      maxPoolRow("nan_and_ties", given({1, 1, 2, 4}, {1, kNan, 2, 2, 5, 0, 2, 1}), {2, 2}, halving));
  cases.back().gradientOrder = 0;

  for (const auto& [shape, size] : std::vector<std::pair<Shape, Ints>>{
           {{2, 3, 7, 10}, {3, 4}}, {{2, 3, 4, 5}, {1, 1}}, {{1, 9, 3}, {7}}, {{2, 4, 5, 6}, {2, -1, 3}}}) {
    cases.push_back({"adaptive_pool/" + label(shape),
                     {reals(shape)},
                     [size](const VARPS& x) {
                       return VARPS{adaptiveAveragePool(x[0], size), adaptiveMaxPool(x[0], size),
                                    adaptiveMaxPoolWithIndices(x[0], size).indices};
                     },
                     [size](const Arrays& x) { return naivePool(x[0], adaptiveWindows(x[0].shape, size)); }});
  }
}

double filterWeight(Interpolation mode, double distance, double a = -0.75) {
  const double d = std::abs(distance);
  if (mode == Interpolation::Linear) return std::max(0.0, 1 - d);
  if (d <= 1) return (a + 2) * d * d * d - (a + 3) * d * d + 1;
  return d < 2 ? a * d * d * d - 5 * a * d * d + 8 * a * d - 4 * a : 0;
}

Numbers resizedLine(const Numbers& line, int64_t size, double scale, const ResizeOptions& o) {
  const auto from = static_cast<double>(line.size());
  const auto to = static_cast<double>(size);
  const auto at = [&](double position) {
    return line[static_cast<size_t>(std::clamp(position, 0.0, from - 1))];
  };
  Numbers result;
  for (int64_t index = 0; index < size; ++index) {
    const auto i = static_cast<double>(index);
    const double half = (i + 0.5) / scale - 0.5;
    const double positions[] = {half, size > 1 ? half : 0, half + from / 2 * (1 - to / (scale * from)),
                                size > 1 ? i * (from - 1) / (to - 1) : 0, i / scale};
    const double x = positions[static_cast<int>(o.coordinates)];
    if (o.mode == Interpolation::Nearest) {
      const double rounded[] = {std::floor(x + 0.5), std::ceil(x - 0.5), std::floor(x), std::ceil(x)};
      result.push_back(at(rounded[static_cast<int>(o.rounding)]));
      continue;
    }
    double sum = 0;
    double total = 0;
    for (int j = -40; j < 80; ++j) {
      if (o.excludeOutside && (j < 0 || j >= from)) continue;
      const double weight =
          filterWeight(o.mode, (j - x) * (o.antialias ? std::min(1.0, scale) : 1), o.cubicCoefficient);
      sum += weight * at(j);
      total += weight;
    }
    result.push_back(sum / total);
  }
  return result;
}

Array naiveResize(Array x, const Numbers& scales, const ResizeOptions& o) {
  for (size_t i = 0; i < scales.size(); ++i) {
    const auto axis = static_cast<int64_t>(x.shape.size() - scales.size() + i);
    const auto size = static_cast<int64_t>(static_cast<double>(x.shape[axis]) * scales[i]);
    x = alongAxis(x, axis, size, [&](const Numbers& line) { return resizedLine(line, size, scales[i], o); });
  }
  return x;
}

void addResizes(OpCases& cases) {
  using enum Interpolation;
  using enum Coordinates;
  const std::vector<ResizeOptions> variants = {
      {},
      {Nearest, Asymmetric, Rounding::Floor},
      {Nearest, HalfPixel, Rounding::HalfDown},
      {Nearest, AlignCorners, Rounding::Ceil},
      {Linear},
      {Linear, AlignCorners},
      {Linear, HalfPixelOrZero},
      {Linear, HalfPixelSymmetric},
      {.mode = Linear, .antialias = true},
      {Cubic},
      {Cubic, Asymmetric},
      {.mode = Cubic, .antialias = true, .excludeOutside = true, .cubicCoefficient = -0.5}};
  for (size_t i = 0; i < variants.size(); ++i) {
    const ResizeOptions o = variants[i];
    cases.push_back(
        {"resize/options" + std::to_string(i),
         {reals({2, 5, 4, 8})},
         [=](const VARPS& x) { return VARPS{resize(x[0], {7, 1}, o), resizeBy(x[0], {0.6, 1.4}, o)}; },
         [=](const Arrays& x) {
           return Arrays{naiveResize(x[0], {1.75, 0.125}, o), naiveResize(x[0], {0.6, 1.4}, o)};
         }});
  }
  cases.push_back({"resize/sizes_from_a_tensor",
                   {reals({2, 2, 4, 2}), given({3}, {3, 2, 5}, DType::Int64)},
                   [](const VARPS& x) { return resizeTo(x[0], x[1], {Linear}); },
                   [](const Arrays& x) { return naiveResize(x[0], {1.5, 0.5, 2.5}, {Linear}); }});
  cases.push_back({"resize/uint8_overshoot",
                   {given({1, 4}, {0, 255, 255, 0}, DType::UInt8)},
                   [](const VARPS& x) { return resize(x[0], {8}, {Cubic}); },
                   [](const Arrays& x) {
                     return mapped(naiveResize(x[0], {2}, {Cubic}),
                                   [](double y) { return std::clamp(std::round(y), 0.0, 255.0); });
                   }});
}

// The weight of each element of one axis in a sample at `coordinate`.
Numbers samplingWeights(double coordinate, int64_t size, const GridSampleOptions& o) {
  const auto last = static_cast<double>(size - 1);
  const auto padded = [&](double x) {
    const double margin = o.alignCorners ? 0 : 0.5;
    while (o.padding == GridPadding::Reflection && size > 1 && (x < -margin || x > last + margin)) {
      x = x < -margin ? -2 * margin - x : 2 * (last + margin) - x;
    }
    return o.padding == GridPadding::Zeros ? x : std::clamp(x, 0.0, last);
  };
  double x = o.alignCorners ? (coordinate + 1) / 2 * last : ((coordinate + 1) * (last + 1) - 1) / 2;
  if (o.mode != Interpolation::Cubic) x = padded(x);
  Numbers weights(size);
  for (int j = -20; j < 40; ++j) {
    const double source = o.mode == Interpolation::Cubic ? padded(j) : j;
    if (source < 0 || source > last) continue;
    weights[static_cast<size_t>(source)] += o.mode == Interpolation::Nearest
                                                ? static_cast<double>(j == std::nearbyint(x))
                                                : filterWeight(o.mode, j - x);
  }
  return weights;
}

Array naiveGridSample(const Array& x, const Array& grid, const GridSampleOptions& o) {
  const int axes = x.rank() - 2;
  Shape shape = {x.shape[0], x.shape[1]};
  shape.insert(shape.end(), grid.shape.begin() + 1, grid.shape.end() - 1);
  return Array::generate(shape, [&](const Ints& index) {
    std::vector<Numbers> weights;
    for (int i = 0; i < axes; ++i) {
      Ints point = index;
      point.erase(point.begin() + 1);
      point.push_back(axes - 1 - i);
      weights.push_back(samplingWeights(grid[point], x.shape[i + 2], o));
    }
    double sum = 0;
    forEachIndex({x.shape.begin() + 2, x.shape.end()}, [&](Ints at) {
      double weight = 1;
      for (int i = 0; i < axes; ++i) weight *= weights[i][at[i]];
      at.insert(at.begin(), {index[0], index[1]});
      sum += weight * x[at];
    });
    return sum;
  });
}

void addGridSamples(OpCases& cases) {
  const auto add = [&](const std::string& name, Shape x, Shape grid, const GridSampleOptions& o) {
    cases.push_back({"grid_sample/" + name,
                     {reals(std::move(x)), reals(std::move(grid), -1.8, 1.8)},
                     [=](const VARPS& in) { return gridSample(in[0], in[1], o); },
                     [=](const Arrays& in) { return naiveGridSample(in[0], in[1], o); }});
  };
  for (int i = 0; i < 18; ++i) {
    add("options" + std::to_string(i), {2, 1 + i % 7, 3, 4}, {2, 2, 3, 2},
        {static_cast<Interpolation>(i / 6), static_cast<GridPadding>(i / 2 % 3), i % 2 == 1});
  }
  add("3d", {1, 2, 2, 3, 4}, {1, 2, 2, 3, 3}, {});
  add("one_row", {1, 2, 1, 3}, {1, 2, 2, 2}, {Interpolation::Linear, GridPadding::Reflection, true});
  add("no_points", {1, 2, 2, 3}, {1, 0, 2, 2}, {});
}

}  // namespace

OpCases spatialCases() {
  OpCases cases;
  addPools(cases);
  addResizes(cases);
  addGridSamples(cases);
  return cases;
}

}  // namespace lz::test
