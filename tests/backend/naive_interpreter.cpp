// Five ops have a gradient of their own: a function of each element, a sum or product of two, picking
// elements, adding elements into places, and the matrix product. The rest are formulas of those.
#include "tests/backend/naive_interpreter.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <set>
#include <utility>

namespace lz::naive {

struct Entry {
  Shape shape;
  Numbers values;
  std::vector<Array> inputs = {};
  /// Adds the share of the entry's gradient to those of its inputs.
  std::function<void(const Entry&)> passBack = {};
  Numbers gradient = {};
  Numbers leads = {};
};

namespace {

/// A position in the padding.
constexpr int64_t kOutside = -1;

Array recorded(Entry entry) { return Array(std::make_shared<Entry>(std::move(entry))); }
Numbers& gradientOf(const Entry& entry, int input) { return entry.inputs[input].entry().gradient; }

int64_t productOf(Shape::const_iterator first, Shape::const_iterator last) {
  return std::accumulate(first, last, int64_t{1}, std::multiplies<>());
}

int64_t countOf(const Shape& shape) { return productOf(shape.begin(), shape.end()); }

/// 0 along an axis of size 1, which then broadcasts.
Ints stridesOf(const Shape& shape) {
  Ints strides;
  for (auto size = shape.begin(); size != shape.end(); ++size)
    strides.push_back(*size == 1 ? 0 : productOf(size + 1, shape.end()));
  return strides;
}

Ints positionsOf(const Shape& shape, const Ints& strides) {
  Ints positions = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Ints longer;
    longer.reserve(positions.size() * shape[axis]);
    for (const int64_t position : positions) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(position + i * strides[axis]);
    }
    positions = std::move(longer);
  }
  return positions;
}

/// The positions in `shape` of what lies at `indices` along an axis.
Ints positionsAlong(const Shape& shape, int64_t axis, const Ints& indices) {
  const int64_t outers = productOf(shape.begin(), shape.begin() + axis);
  const int64_t inners = productOf(shape.begin() + axis + 1, shape.end());
  Ints positions;
  for (int64_t outer = 0; outer < outers; ++outer) {
    for (const int64_t index : indices) {
      for (int64_t inner = 0; inner < inners; ++inner)
        positions.push_back(index == kOutside ? kOutside : (outer * shape[axis] + index) * inners + inner);
    }
  }
  return positions;
}

Ints countingFrom(int64_t first, int64_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Shape withSize(Shape shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  std::transform(b.rbegin(), b.rend(), a.rbegin(), a.rbegin(),
                 [](int64_t one, int64_t other) { return one == 1 ? other : one; });
  return a;
}

template <typename Function, typename Slope>
Array mapped(const Array& x, Function function, Slope slope) {
  Numbers values = x.values();
  for (double& value : values) value = function(value);
  return recorded({x.shape(), std::move(values), {x}, [slope](const Entry& y) {
                     const Numbers& from = y.inputs[0].values();
                     Numbers& dx = gradientOf(y, 0);
                     for (size_t i = 0; i < dx.size(); ++i)
                       dx[i] += y.gradient[i] * slope(from[i], y.values[i]);
                   }});
}

Array combined(const Array& a, const Array& b, bool multiplies) {
  const Shape shape = broadcast(a.shape(), b.shape());
  const std::vector<Array> both = {expand(a, shape), expand(b, shape)};
  Numbers values = both[0].values();
  const Numbers& second = both[1].values();
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = multiplies ? values[i] * second[i] : values[i] + second[i];
  return recorded({shape, std::move(values), both, [multiplies](const Entry& y) {
                     for (const int side : {0, 1}) {
                       const Numbers& other = y.inputs[1 - side].values();
                       Numbers& dx = gradientOf(y, side);
                       for (size_t i = 0; i < dx.size(); ++i)
                         dx[i] += y.gradient[i] * (multiplies ? other[i] : 1);
                     }
                   }});
}

void addFrom(const Ints& positions, const Numbers& from, Numbers& to) {
  for (size_t i = 0; i < positions.size(); ++i) to[i] += positions[i] == kOutside ? 0 : from[positions[i]];
}

void addAt(const Ints& positions, const Numbers& from, Numbers& to) {
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] != kOutside) to[positions[i]] += from[i];
  }
}

/// `positions` has one in `x` for each element of the result.
Array picked(const Array& x, const Shape& shape, Ints positions) {
  Numbers values(positions.size());
  addFrom(positions, x.values(), values);
  return recorded({shape, std::move(values), {x}, [positions = std::move(positions)](const Entry& y) {
                     addAt(positions, y.gradient, gradientOf(y, 0));
                   }});
}

/// `positions` has one in the result for each element of `x`.
Array addedInto(const Array& x, const Shape& shape, Ints positions) {
  Numbers values(countOf(shape));
  addAt(positions, x.values(), values);
  return recorded({shape, std::move(values), {x}, [positions = std::move(positions)](const Entry& y) {
                     addFrom(positions, y.gradient, gradientOf(y, 0));
                   }});
}

Array pickedAlong(const Array& x, int64_t axis, const Ints& indices) {
  return picked(x, withSize(x.shape(), axis, std::ssize(indices)), positionsAlong(x.shape(), axis, indices));
}

/// Calls `visit` with where each row of the results starts, and each factor in `a` and row of `b` for it.
template <typename Visit>
void forEachRowProduct(const Array& a, const Array& b, const Visit& visit) {
  const int64_t allRows = productOf(a.shape().begin(), a.shape().end() - 1);
  const int64_t rows = a.size(-2);
  const int64_t depth = a.size(-1);
  const int64_t columns = b.size(-1);
  for (int64_t row = 0; row < allRows; ++row) {
    for (int64_t k = 0; k < depth; ++k)
      visit(row * columns, row * depth + k, (row / rows * depth + k) * columns);
  }
}

void passBackProduct(const Entry& y) {
  const Numbers& a = y.inputs[0].values();
  const Numbers& b = y.inputs[1].values();
  Numbers& da = gradientOf(y, 0);
  Numbers& db = gradientOf(y, 1);
  const int64_t columns = y.shape.back();
  forEachRowProduct(y.inputs[0], y.inputs[1], [&](int64_t result, int64_t left, int64_t right) {
    double total = 0;
    for (int64_t i = 0; i < columns; ++i) {
      total += y.gradient[result + i] * b[right + i];
      db[right + i] += y.gradient[result + i] * a[left];
    }
    da[left] += total;
  });
}

struct Reduction {
  Shape shape;
  /// In the result, for each element of the operand.
  Ints positions;
};

Reduction reductionOf(const Shape& operand, const Ints& axes, bool keepDims) {
  Shape kept;
  Shape shape;
  for (int64_t axis = 0; axis < std::ssize(operand); ++axis) {
    const bool isReduced = axes.empty() || std::ranges::count(axes, axis) > 0;
    kept.push_back(isReduced ? 1 : operand[axis]);
    if (keepDims || !isReduced) shape.push_back(kept.back());
  }
  return {shape, positionsOf(operand, stridesOf(kept))};
}

/// Element `i` of `x`, or the one at `sources[i]`, contends for its place in the reduction.
Array largest(const Array& x, const Reduction& reduction, const Ints& sources) {
  Ints winners(countOf(reduction.shape), kOutside);
  Numbers best(winners.size(), -HUGE_VAL);
  Numbers leads(winners.size(), HUGE_VAL);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (sources[i] == kOutside) continue;
    const int64_t place = reduction.positions[i];
    const double lead = x.values()[sources[i]] - best[place];
    leads[place] = lead > 0 ? lead : std::min(leads[place], -lead);
    if (lead > 0) best[place] = x.values()[winners[place] = sources[i]];
  }
  Array y = picked(x, reduction.shape, std::move(winners));
  y.entry().leads = std::move(leads);
  return y;
}

struct Sliding {
  Ints kernel;
  Ints stride;
  Ints padding;
  Ints dilation;

  int64_t extent(size_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  int64_t bothPaddings(size_t axis) const { return padding[axis] + padding[kernel.size() + axis]; }

  Shape resultOf(Shape image, bool ceilMode) const {
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      const int64_t size = image[axis + 2];
      const int64_t room = size + bothPaddings(axis) - extent(axis);
      const int64_t whole = room / stride[axis] + 1;
      const bool hasPartial =
          ceilMode && room % stride[axis] != 0 && whole * stride[axis] < size + padding[axis];
      image[axis + 2] = whole + (hasPartial ? 1 : 0);
    }
    return image;
  }

  /// The positions in `image`, as [images, channels, taps, pixels of `result`].
  Ints windows(const Shape& image, const Shape& result) const {
    std::vector<Ints> taps = {{0}};
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      std::vector<Ints> more;
      for (const Ints& outer : taps) {
        for (int64_t k = 0; k < kernel[axis]; ++k) more.push_back(alongAxis(outer, axis, k, image, result));
      }
      taps = std::move(more);
    }
    const int64_t pixels = productOf(image.begin() + 2, image.end());
    Ints positions;
    for (int64_t plane = 0; plane < image[0] * image[1]; ++plane) {
      for (const Ints& tap : taps) {
        for (const int64_t pixel : tap)
          positions.push_back(pixel == kOutside ? kOutside : plane * pixels + pixel);
      }
    }
    return positions;
  }

  /// Extends what one tap meets by a further axis.
  Ints alongAxis(const Ints& outer, size_t axis, int64_t k, const Shape& image, const Shape& result) const {
    Ints pixels;
    for (const int64_t before : outer) {
      for (int64_t i = 0; i < result[axis + 2]; ++i) {
        const int64_t at = i * stride[axis] + k * dilation[axis] - padding[axis];
        const bool isInside = before != kOutside && at >= 0 && at < image[axis + 2];
        pixels.push_back(isInside ? before * image[axis + 2] + at : kOutside);
      }
    }
    return pixels;
  }

  /// Over the taps of `windows`.
  Reduction pooling(const Shape& result) const {
    const Shape all = {result[0] * result[1], countOf(kernel), productOf(result.begin() + 2, result.end())};
    return {result, reductionOf(all, {1}, false).positions};
  }
};

Array withChannelBias(const Array& y, const Array& bias) {
  return y + reshape(bias, withSize(Shape(y.rank() - 1, 1), 0, bias.count()));
}

Array windowSums(const Array& x, const Sliding& sliding, const Shape& result) {
  Ints windows = sliding.windows(x.shape(), result);
  const Shape all = {std::ssize(windows)};
  return addedInto(picked(x, all, std::move(windows)), result, sliding.pooling(result).positions);
}

}  // namespace

Array::Array(double number) : Array({}, {number}) {}
Array::Array(Shape shape, Numbers values)
    : entry_(std::make_shared<Entry>(std::move(shape), std::move(values))) {}
const Shape& Array::shape() const { return entry_->shape; }
const Numbers& Array::values() const { return entry_->values; }
const Numbers& Array::leads() const { return entry_->leads; }
Numbers Array::gradient() const { return entry_->gradient.empty() ? Numbers(count()) : entry_->gradient; }

double differentiate(const Array& loss) {
  std::vector<Entry*> order;
  std::set<Entry*> seen;
  const std::function<void(Entry&)> list = [&](Entry& entry) {
    if (!seen.insert(&entry).second) return;
    for (const Array& input : entry.inputs) list(input.entry());
    entry.gradient.assign(entry.values.size(), 0);
    order.push_back(&entry);
  };
  list(loss.entry());
  loss.entry().gradient[0] = 1;
  double largestSquare = 0;
  for (auto entry = order.rbegin(); entry != order.rend(); ++entry) {
    const Numbers& dy = (*entry)->gradient;
    if (!(*entry)->passBack) continue;
    (*entry)->passBack(**entry);
    largestSquare = std::max(largestSquare, std::inner_product(dy.begin(), dy.end(), dy.begin(), 0.0));
  }
  return std::sqrt(largestSquare);
}

Array stopGradient(const Array& x) { return {x.shape(), x.values()}; }

Array operator+(const Array& a, const Array& b) { return combined(a, b, false); }
Array operator*(const Array& a, const Array& b) { return combined(a, b, true); }

Array operator-(const Array& a, const Array& b) {
  return a + mapped(b, std::negate<>(), [](double, double) { return -1; });
}

Array operator/(const Array& a, const Array& b) {
  return a * mapped(b, [](double v) { return 1 / v; }, [](double, double y) { return -y * y; });
}

Array operator>(const Array& x, double bound) {
  return mapped(x, [bound](double v) { return v > bound ? 1 : 0; }, [](double, double) { return 0; });
}

Array where(const Array& condition, const Array& a, const Array& b) {
  return condition * a + (1 - condition) * b;
}

Array exp(const Array& x) {
  return mapped(x, [](double v) { return std::exp(v); }, [](double, double y) { return y; });
}

Array log(const Array& x) {
  return mapped(x, [](double v) { return std::log(v); }, [](double v, double) { return 1 / v; });
}

Array sqrt(const Array& x) {
  return mapped(x, [](double v) { return std::sqrt(v); }, [](double, double y) { return 0.5 / y; });
}

Array sin(const Array& x) {
  return mapped(x, [](double v) { return std::sin(v); }, [](double v, double) { return std::cos(v); });
}

Array tanh(const Array& x) {
  return mapped(x, [](double v) { return std::tanh(v); }, [](double, double y) { return 1 - y * y; });
}

Array sigmoid(const Array& x) {
  return mapped(
      x, [](double v) { return 1 / (1 + std::exp(-v)); }, [](double, double y) { return y * (1 - y); });
}

Array gelu(const Array& x) {
  using namespace std::numbers;
  return x * mapped(
                 x, [](double v) { return std::erfc(-v / sqrt2) / 2; },
                 [](double v, double) { return std::exp(-v * v / 2) * inv_sqrtpi / sqrt2; });
}

Array silu(const Array& x) { return x * sigmoid(x); }
Array hardSwish(const Array& x) { return x * hardtanh(x + 3, 0, 6) / 6; }

Array hardtanh(const Array& x, double low, double high) {
  return mapped(
      x, [=](double v) { return std::clamp(v, low, high); },
      [=](double v, double) { return v > low && v < high ? 1 : 0; });
}

Array sum(const Array& x, const Ints& axes, bool keepDims) {
  Reduction reduction = reductionOf(x.shape(), axes, keepDims);
  return addedInto(x, reduction.shape, std::move(reduction.positions));
}

Array mean(const Array& x, const Ints& axes, bool keepDims) {
  const Array total = sum(x, axes, keepDims);
  return x.count() == 0 ? total
                        : total * (static_cast<double>(total.count()) / static_cast<double>(x.count()));
}

Array amax(const Array& x, const Ints& axes, bool keepDims) {
  return largest(x, reductionOf(x.shape(), axes, keepDims), countingFrom(0, x.count()));
}

Array softmax(const Array& x, int64_t axis) {
  const Array powers = exp(x);
  return powers / sum(powers, {axis}, true);
}

Array cumsum(const Array& x, int64_t axis) {
  Array total = x;
  for (int64_t reach = 1; reach < x.size(axis); reach *= 2) {
    Ints earlier = countingFrom(-reach, x.size(axis));
    std::fill_n(earlier.begin(), reach, kOutside);
    total = total + pickedAlong(total, axis, earlier);
  }
  return total;
}

Array standardized(const Array& x, const Ints& axes, double epsilon) {
  const Array centered = x - mean(x, axes, true);
  return centered / sqrt(mean(centered * centered, axes, true) + epsilon);
}

Array reshape(const Array& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Array y = mapped(x, std::identity(), [](double, double) { return 1; });
  y.entry().shape = shape;
  return y;
}

Array permute(const Array& x, const Ints& order) {
  const Ints own = stridesOf(x.shape());
  Shape shape;
  Ints strides;
  for (const int64_t axis : order) {
    shape.push_back(x.size(axis));
    strides.push_back(own[axis]);
  }
  return picked(x, shape, positionsOf(shape, strides));
}

Array transpose(const Array& x, int64_t first, int64_t second) {
  Ints order = countingFrom(0, x.rank());
  std::swap(order[first], order[second]);
  return permute(x, order);
}

Array expand(const Array& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Ints strides = stridesOf(x.shape());
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return picked(x, shape, positionsOf(shape, strides));
}

Array slice(const Array& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  Ints indices;
  for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) indices.push_back(i);
  return pickedAlong(x, axis, indices);
}

Array select(const Array& x, int64_t axis, int64_t index) {
  return sum(pickedAlong(x, axis, {index}), {axis});
}

Array concat(const std::vector<Array>& parts, int64_t axis) {
  Shape shape = withSize(parts[0].shape(), axis, 0);
  for (const Array& part : parts) shape[axis] += part.size(axis);
  Array whole = 0;
  int64_t first = 0;
  for (const Array& part : parts) {
    whole = whole + addedInto(part, shape, positionsAlong(shape, axis, countingFrom(first, part.size(axis))));
    first += part.size(axis);
  }
  return whole;
}

Array pad(const Array& x, const Ints& before, const Ints& after, PadMode mode) {
  Array padded = x;
  for (size_t i = 0; i < before.size(); ++i) {
    const int64_t axis = x.rank() - std::ssize(before) + static_cast<int64_t>(i);
    const int64_t last = x.size(axis) - 1;
    Ints indices = countingFrom(-before[i], before[i] + x.size(axis) + after[i]);
    for (int64_t& index : indices) {
      if (index >= 0 && index <= last) continue;
      index = mode == PadMode::Constant  ? kOutside
              : mode == PadMode::Edge    ? std::clamp<int64_t>(index, 0, last)
              : mode == PadMode::Reflect ? last - std::abs(last - std::abs(index))
                                         : (index + last + 1) % (last + 1);
    }
    padded = pickedAlong(padded, axis, indices);
  }
  return padded;
}

Array roll(const Array& x, const Ints& shifts, const Ints& axes) {
  const int64_t size = x.size(axes[0]);
  Ints indices = countingFrom(-shifts[0], size);
  for (int64_t& index : indices) index = (index % size + size) % size;
  return pickedAlong(x, axes[0], indices);
}

Array take(const Array& x, const Array& indices, int64_t axis) {
  Ints own;
  for (const double index : indices.values())
    own.push_back(static_cast<int64_t>(index) + (index < 0 ? x.size(axis) : 0));
  return pickedAlong(x, axis, own);
}

Array gather(const Array& x, int64_t axis, const Array& indices) {
  Ints strides = stridesOf(x.shape());
  const int64_t step = std::exchange(strides[axis], 0);
  Ints positions = positionsOf(indices.shape(), strides);
  for (size_t i = 0; i < positions.size(); ++i) {
    const auto index = static_cast<int64_t>(indices.values()[i]);
    positions[i] += (index + (index < 0 ? x.size(axis) : 0)) * step;
  }
  return picked(x, indices.shape(), std::move(positions));
}

Array matmul(const Array& a, const Array& b) {
  const Shape batch =
      broadcast({a.shape().begin(), a.shape().end() - 2}, {b.shape().begin(), b.shape().end() - 2});
  const auto matrices = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const int64_t columns = b.size(-1);
  const std::vector<Array> both = {expand(a, matrices(a.size(-2), a.size(-1))),
                                   expand(b, matrices(b.size(-2), columns))};
  const Numbers& factors = both[0].values();
  const Numbers& rows = both[1].values();
  const Shape shape = matrices(a.size(-2), columns);
  Numbers values(countOf(shape));
  forEachRowProduct(both[0], both[1], [&](int64_t result, int64_t left, int64_t right) {
    for (int64_t i = 0; i < columns; ++i) values[result + i] += factors[left] * rows[right + i];
  });
  return recorded({shape, std::move(values), both, passBackProduct});
}

Array linear(const Array& x, const Array& weight, const Array& bias) {
  const Array rows = reshape(x, {productOf(x.shape().begin(), x.shape().end() - 1), x.size(-1)});
  return reshape(matmul(rows, transpose(weight, 0, 1)) + bias,
                 withSize(x.shape(), x.rank() - 1, weight.size(0)));
}

Array conv(const Array& x, const Array& weight, const Array& bias, const ConvOptions& options) {
  const Sliding sliding{
      {weight.shape().begin() + 2, weight.shape().end()}, options.stride, options.padding, options.dilation};
  const Shape result = withSize(sliding.resultOf(x.shape(), false), 1, weight.size(0));
  const int64_t depth = weight.size(1) * countOf(sliding.kernel);
  const Array patches =
      picked(x, {x.size(0), options.groups, depth, productOf(result.begin() + 2, result.end())},
             sliding.windows(x.shape(), result));
  const Array filters = reshape(weight, {options.groups, weight.size(0) / options.groups, depth});
  return withChannelBias(reshape(matmul(filters, patches), result), bias);
}

Array convTranspose(const Array& x, const Array& weight, const Array& bias,
                    const ConvTransposeOptions& options) {
  const Sliding sliding{
      {weight.shape().begin() + 2, weight.shape().end()}, options.stride, options.padding, options.dilation};
  Shape result = {x.size(0), weight.size(1) * options.groups};
  for (size_t axis = 0; axis < sliding.kernel.size(); ++axis) {
    result.push_back((x.shape()[axis + 2] - 1) * sliding.stride[axis] + sliding.extent(axis) -
                     sliding.bothPaddings(axis) + options.outputPadding[axis]);
  }
  const int64_t inputs = x.size(1) / options.groups;
  const Array filters = reshape(weight, {options.groups, inputs, weight.size(1) * countOf(sliding.kernel)});
  const Array pixels =
      reshape(x, {x.size(0), options.groups, inputs, productOf(x.shape().begin() + 2, x.shape().end())});
  return withChannelBias(
      addedInto(matmul(transpose(filters, 1, 2), pixels), result, sliding.windows(result, x.shape())), bias);
}

Array maxPool(const Array& x, const Ints& kernel, const MaxPoolOptions& options) {
  const Sliding sliding{kernel, options.stride, options.padding, options.dilation};
  const Shape result = sliding.resultOf(x.shape(), options.ceilMode);
  return largest(x, sliding.pooling(result), sliding.windows(x.shape(), result));
}

Array averagePool(const Array& x, const Ints& kernel, const AveragePoolOptions& options) {
  Sliding sliding{kernel, options.stride, options.padding, options.dilation};
  const Shape result = sliding.resultOf(x.shape(), options.ceilMode);
  const Array sums = windowSums(x, sliding, result);
  Shape counted = x.shape();
  if (options.countIncludePad) {
    for (size_t axis = 0; axis < kernel.size(); ++axis) counted[axis + 2] += sliding.bothPaddings(axis);
    std::ranges::fill(sliding.padding, 0);
  }
  return sums / windowSums(expand(1, counted), sliding, result);
}

Array attention(const Array& query, const Array& key, const Array& value, const Array& mask, bool causal) {
  Ints keyHeads = countingFrom(0, query.size(1));
  for (int64_t& head : keyHeads) head /= query.size(1) / key.size(1);
  Numbers isEarlier;
  for (int64_t i = 0; i < query.size(2) * key.size(2); ++i)
    isEarlier.push_back(!causal || i % key.size(2) <= i / key.size(2) ? 1 : 0);
  const Array seen = mask * Array({query.size(2), key.size(2)}, isEarlier);
  const Array scores = matmul(query, transpose(pickedAlong(key, 1, keyHeads), 2, 3));
  const Array powers = exp(scores / std::sqrt(static_cast<double>(query.size(3)))) * seen;
  const Array total = sum(powers, {3}, true);
  return matmul(powers / where(total > 0, total, 1), pickedAlong(value, 1, keyHeads));
}

Array recurrent(RecurrentCell cell, const Array& x, const Array& inputWeight, const Array& hiddenWeight,
                const Array& hiddenBias) {
  const int64_t size = hiddenWeight.size(1);
  Array hidden = expand(0, {x.size(1), size});
  Array memory = hidden;
  std::vector<Array> outputs;
  for (int64_t time = 0; time < x.size(0); ++time) {
    const Array fromInput = linear(select(x, 0, time), inputWeight, 0);
    const Array fromHidden = linear(hidden, hiddenWeight, hiddenBias);
    const auto part = [&](const Array& all, int64_t number) {
      return slice(all, 1, number * size, (number + 1) * size);
    };
    const auto gate = [&](int64_t number) { return part(fromInput, number) + part(fromHidden, number); };
    if (cell == RecurrentCell::Lstm) {
      memory = sigmoid(gate(1)) * memory + sigmoid(gate(0)) * tanh(gate(2));
      hidden = sigmoid(gate(3)) * tanh(memory);
    } else if (cell == RecurrentCell::Gru) {
      const Array fresh = tanh(part(fromInput, 2) + sigmoid(gate(0)) * part(fromHidden, 2));
      hidden = fresh + sigmoid(gate(1)) * (hidden - fresh);
    } else {
      hidden = tanh(gate(0));
    }
    outputs.push_back(reshape(hidden, {1, x.size(1), size}));
  }
  return concat(outputs, 0);
}

}  // namespace lz::naive
