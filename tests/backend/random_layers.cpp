#include "tests/backend/random_layers.hpp"

#include <algorithm>
#include <cmath>

#include "lazulite/lazulite.hpp"

namespace lz {
namespace {

// With the usual one, a norm of nearly equal numbers would magnify their rounding errors without bound.
constexpr double kEpsilon = 0.1;

Shape perChannel(const Twin& x) {
  Shape shape(x.rank() - 1, 1);
  shape[0] = x.size(1);
  return shape;
}

Shape weightShape(int64_t first, int64_t second, const Ints& kernel) {
  Shape shape = {first, second};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  return shape;
}

bool isImage(const Twin& x) {
  return x.rank() >= 3 && x.rank() <= 5 && std::count(x.shape().begin() + 2, x.shape().end(), 0) == 0;
}

}  // namespace

Twin RandomLayers::activated(const Twin& x) {
  const int64_t kind = source_.below(8);
  if (kind < 4) {
    const double low = TwinSource::gapIn(x, 0);
    const double high = kind < 3 ? HUGE_VAL : TwinSource::gapIn(x, low + 1);
    return both([&](const auto& v) { return hardtanh(v, low, high); }, x);
  }
  if (kind < 6 && TwinSource::gapIn(x, -3) == -3 && TwinSource::gapIn(x, 3) == 3)
    return both([](const auto& v) { return hardSwish(v); }, x);
  return both([&](const auto& v) { return kind == 6 ? gelu(v) : silu(v); }, x);
}

Twin RandomLayers::dense(const Twin& x, int64_t outputs) {
  if (x.rank() == 0) return x;
  const Twin weight = source_.filter({outputs, x.size(-1)}, x.size(-1));
  return both([](const auto& v, const auto& w, const auto& b) { return linear(v, w, b); }, x, weight,
              source_.weight({outputs}));
}

Twin RandomLayers::layerNormalized(const Twin& x) {
  if (x.rank() == 0 || x.size(-1) == 0) return x;
  const Twin scale = source_.weight({x.size(-1)}, 0.5, 1);
  const Twin shift = source_.weight({x.size(-1)}, 0.5);
  return {layerNorm(x.lazy, 1, scale.lazy, shift.lazy, kEpsilon),
          standardized(x.exact, {x.rank() - 1}, kEpsilon) * scale.exact + shift.exact};
}

Twin RandomLayers::batchNormalized(const Twin& x) {
  if (x.rank() < 2 || x.count() <= x.size(1)) return x;
  const Shape channels = {x.size(1)};
  const Twin scale = source_.weight(channels, 0.5, 1);
  const Twin shift = source_.weight(channels, 0.5);
  const auto spread = [&](const Twin& twin) { return reshape(twin.exact, perChannel(x)); };
  if (source_.oneIn(2)) {
    Ints others = {0};
    for (int64_t axis = 2; axis < x.rank(); ++axis) others.push_back(axis);
    return {batchNorm(x.lazy, {}, {}, scale.lazy, shift.lazy, {.training = true, .epsilon = kEpsilon}),
            standardized(x.exact, others, kEpsilon) * spread(scale) + spread(shift)};
  }
  const Twin center = source_.data(channels, 0.5);
  const Twin variance = source_.data(channels, 0.5, 1);
  return {batchNorm(x.lazy, buffer(center.lazy.read()), buffer(variance.lazy.read()), scale.lazy, shift.lazy,
                    {.epsilon = kEpsilon}),
          (x.exact - spread(center)) / sqrt(spread(variance) + kEpsilon) * spread(scale) + spread(shift)};
}

RandomLayers::Windows RandomLayers::windowsOver(const Twin& x, bool mayBeVast) {
  const int axes = x.rank() - 2;
  Windows windows{{}, {{}, Ints(2 * axes), {}}};
  const int64_t vastAxis = mayBeVast ? source_.below(8) : -1;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t vast = axis == vastAxis ? source_.choose({70, 1000, 1 << 16}) : 1;
    const int64_t kernel = source_.choose({1, 2, 3, 3, axes < 3 ? 5 : 1});
    const int64_t stride = source_.choose({1, 1, 2, 3, vast});
    const int64_t dilation = source_.choose({1, 1, 2, vast});
    int64_t& before = windows.options.padding[axis] = source_.choose({0, kernel / 2, kernel / 2, 3, stride});
    int64_t& after = windows.options.padding[axes + axis] = source_.choose({0, kernel / 2, before});
    const int64_t missing =
        std::max<int64_t>(0, (kernel - 1) * dilation + 1 - x.size(axis + 2) - before - after);
    before += missing / 2;
    after += missing - missing / 2;
    windows.kernel.push_back(kernel);
    windows.options.stride.push_back(stride);
    windows.options.dilation.push_back(dilation);
  }
  return windows;
}

int64_t RandomLayers::groupsOf(const Twin& x) {
  return source_.choose({1, 1, std::max<int64_t>(x.size(1), 1), x.size(1) % 2 == 0 ? 2 : 1});
}

Twin RandomLayers::convolved(const Twin& x, int64_t outputs, const Windows& windows) {
  const int64_t inputs = x.size(1) / windows.options.groups;
  const Twin weight =
      source_.filter(weightShape(outputs, inputs, windows.kernel), inputs * elementCount(windows.kernel));
  return both([&](const auto& v, const auto& w, const auto& b) { return conv(v, w, b, windows.options); }, x,
              weight, source_.weight({outputs}, 0.5));
}

Twin RandomLayers::convolved(const Twin& x) {
  if (x.rank() < 3 || x.rank() > 5) return x;
  Windows windows = windowsOver(x, true);
  const int64_t groups = windows.options.groups = groupsOf(x);
  const bool hasRoom = groups <= 2 && x.count() < 300 * x.size(1);
  return convolved(x, groups * (hasRoom ? source_.choose({1, 3, 8, 20}) : source_.choose({1, 1, 2})),
                   windows);
}

Twin RandomLayers::convolvedBack(const Twin& x) {
  if (!isImage(x) || x.count() > 1000) return x;
  const Windows windows = windowsOver(x, false);
  ConvTransposeOptions options{windows.options.stride, {}, {}, windows.options.dilation, groupsOf(x)};
  for (size_t side = 0; side < 2 * windows.kernel.size(); ++side)
    options.padding.push_back(source_.below((windows.kernel[side % windows.kernel.size()] + 1) / 2));
  for (const int64_t stride : options.stride) options.outputPadding.push_back(source_.below(stride));
  const int64_t outputs = source_.choose({1, 1, 3, x.count() < 200 ? 18 : 2});
  const Twin weight = source_.filter(weightShape(x.size(1), outputs, windows.kernel),
                                     x.size(1) / options.groups * elementCount(windows.kernel));
  return both([&](const auto& v, const auto& w, const auto& b) { return convTranspose(v, w, b, options); }, x,
              weight, source_.weight({outputs * options.groups}));
}

Twin RandomLayers::pooled(const Twin& x) {
  if (!isImage(x)) return x;
  Ints kernel;
  MaxPoolOptions options{{}, Ints(2 * (x.rank() - 2)), {}, source_.oneIn(3)};
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const int64_t size = x.size(axis + 2);
    kernel.push_back(std::min(source_.choose({1, 2, 2, 3}), size));
    options.stride.push_back(source_.choose({1, 2, 2, 3}));
    // With both, a window could miss the image.
    options.dilation.push_back(size >= 5 && source_.oneIn(5) ? 2 : 1);
    for (const int side : {axis, axis + x.rank() - 2})
      options.padding[side] = options.dilation.back() > 1 ? 0 : source_.below(kernel.back() / 2 + 1);
  }
  if (!source_.oneIn(3))
    return source_.withoutTies(both([&](const auto& v) { return maxPool(v, kernel, options); }, x));
  const AveragePoolOptions average{options.stride, options.padding, options.dilation, options.ceilMode,
                                   source_.oneIn(2)};
  return both([&](const auto& v) { return averagePool(v, kernel, average); }, x);
}

Twin RandomLayers::recurring(const Twin& x) {
  if (x.rank() != 3 || x.size(0) == 0 || x.size(0) > 8 || x.size(1) > 20) return x;
  const auto cell = static_cast<RecurrentCell>(source_.below(3));
  const int64_t size = source_.choose({1, 5, 16, 19});
  const int64_t gates = size * (cell == RecurrentCell::Lstm ? 4 : cell == RecurrentCell::Gru ? 3 : 1);
  const Twin input = source_.filter({gates, x.size(2)}, x.size(2));
  const Twin hidden = source_.filter({gates, size}, size);
  const Twin bias = source_.weight({gates});
  return {recurrent(cell, x.lazy, {input.lazy, hidden.lazy, {}, bias.lazy}).output,
          recurrent(cell, x.exact, input.exact, hidden.exact, bias.exact)};
}

Twin RandomLayers::attended(const Twin& x, const Twin& isReal) {
  const int64_t sequences = x.size(0);
  const int64_t positions = x.size(1);
  const int64_t size = source_.choose({3, 16, 16});
  const auto heads = [&](int64_t count) {
    return both(
        [&](const auto& v) { return transpose(reshape(v, {sequences, positions, count, size}), 1, 2); },
        dense(x, count * size));
  };
  const Twin query = heads(2);
  const Twin key = heads(source_.choose({1, 2, 2}));
  const Twin value = heads(key.size(1));
  const Twin mask = both([&](const auto& v) { return reshape(v, {sequences, 1, 1, positions}) > 0; }, isReal);
  const bool causal = source_.oneIn(3);
  const Twin mixed{attention(query.lazy, key.lazy, value.lazy, {mask.lazy, causal}),
                   attention(query.exact, key.exact, value.exact, mask.exact, causal)};
  return dense(
      both([&](const auto& v) { return reshape(transpose(v, 1, 2), {sequences, positions, 2 * size}); },
           mixed),
      x.size(2));
}

Twin RandomLayers::imageLayer(const Twin& x, int64_t outputs, int64_t kernel, int64_t stride,
                              int64_t groups) {
  const Twin y =
      convolved(x, outputs, {{kernel, kernel}, {Ints(2, stride), Ints(4, kernel / 2), Ints(2, 1), groups}});
  return source_.oneIn(2) ? y : batchNormalized(y);
}

Twin RandomLayers::imageBlock(const Twin& x) {
  const int64_t own = x.size(1);
  const int64_t wide = source_.choose({16, 20, 32, 44});
  const int64_t stride = source_.choose({1, 1, 2});
  switch (source_.below(6)) {
    case 0: {
      const Twin filtered = activated(imageLayer(activated(imageLayer(x, wide, 1)), wide, 3, stride, wide));
      const Twin y = imageLayer(filtered, own, 1);
      return stride == 1 ? both(std::plus<>(), y, x) : y;
    }
    case 1: {
      const Twin y = imageLayer(x, wide, 3, stride);
      return activated(both(std::plus<>(), y, imageLayer(x, wide, 1, stride)));
    }
    case 2:
      return pooled(activated(imageLayer(x, wide, own > 16 ? 1 : 3)));
    case 3: {
      const Twin y = activated(imageLayer(x, wide, 1));
      const Twin squeezed = imageLayer(both([](const auto& v) { return mean(v, {2, 3}, true); }, y), wide, 1);
      return both([](const auto& v, const auto& gate) { return v * sigmoid(gate); }, y, squeezed);
    }
    case 4: {
      const Twin y = dense(both([](const auto& v) { return permute(v, {0, 2, 3, 1}); }, x), wide);
      return both([](const auto& v) { return permute(v, {0, 3, 1, 2}); }, activated(layerNormalized(y)));
    }
    default: {
      Windows windows = windowsOver(x, false);
      windows.options.groups = wide;
      const Twin filtered = activated(convolved(activated(imageLayer(x, wide, 1)), wide, windows));
      return imageLayer(filtered, source_.choose({8, 9, 16}), 1);
    }
  }
}

Twin RandomLayers::transformerBlock(const Twin& x, const Twin& isReal) {
  const Twin y = source_.oneIn(4) ? x : layerNormalized(both(std::plus<>(), x, attended(x, isReal)));
  return layerNormalized(both(std::plus<>(), y, dense(activated(dense(y, 40)), x.size(2))));
}

Twin RandomLayers::paddingMask(int64_t sequences, int64_t positions) {
  const bool hasHoles = source_.oneIn(4);
  naive::Numbers isReal;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const int64_t length = source_.oneIn(4) ? positions : source_.below(positions + 1);
    for (int64_t i = 0; i < positions; ++i)
      isReal.push_back(i < length && !(hasHoles && source_.oneIn(3)) ? 1 : 0);
  }
  return TwinSource::given({{sequences, positions}, isReal}, source_.dtype);
}

}  // namespace lz
