#include "tests/backend/random_graph.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lazulite/lazulite.hpp"

namespace lz {
namespace {

// Past this many elements, a mixed graph takes no op that makes more.
constexpr int64_t kRoom = 6000;

}  // namespace

RandomGraph::RandomGraph(TwinSource& source, GraphFamily family, bool asFormula)
    : source_(source), layers_(source), family_(family) {
  const Shape shape = firstShape(family);
  Twin x = asFormula || family == GraphFamily::LargeImages ? source.data(shape) : source.weight(shape);
  if (asFormula) x.lazy = input(shape, source.dtype);
  add("first", x);
  if (family == GraphFamily::PaddedSequences) {
    addSequenceModel();
  } else if (family == GraphFamily::Mixed) {
    for (int64_t ops = 2 + source.below(13); ops > 0; --ops) addAnyOp();
  } else {
    for (int64_t blocks = source.choose({1, 2, 2, 3}); blocks > 0; --blocks)
      add("block", layers_.imageBlock(values_.back()));
    if (family == GraphFamily::SmallImages) addAnyOp();
  }
}

std::vector<Twin> RandomGraph::results() {
  if (family_ != GraphFamily::Mixed && !source_.oneIn(4)) return {values_.back()};
  return {values_.back(), values_[1 + source_.below(std::ssize(values_) - 1)]};
}

Shape RandomGraph::firstShape(GraphFamily family) {
  if (family == GraphFamily::SmallImages) {
    const int64_t images = source_.choose({1, 1, 2, 3});
    return {images, source_.choose({1, 3, 16}), 1 + source_.below(36 / images), 1 + source_.below(16)};
  }
  if (family == GraphFamily::LargeImages) {
    const int64_t images = source_.choose({1, 1, 2, 6, 7, 12});
    const int64_t width = source_.choose({17, 29, 50});
    return {images, source_.choose({1, 3, 8}), source_.choose({2500, 4400, 5000}) / (images * width), width};
  }
  if (family == GraphFamily::PaddedSequences)
    return {source_.choose({5, 8, 9}), source_.choose({24, 37, 40}), source_.choose({32, 35})};
  Shape shape(source_.choose({0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5}));
  for (int64_t& size : shape) size = source_.choose({1, 1, 2, 3, 4, 5, 6, 8, 16, 17, 33, 64});
  const bool isLong = !shape.empty() && source_.oneIn(12);
  const int64_t special = shape.empty() ? 0 : source_.below(std::ssize(shape));
  if (isLong) shape[special] = 1;
  const int64_t length = isLong ? source_.choose({130, 300, 1100, 5000}) : 1;
  while (elementCount(shape) * length > (isLong ? 40000 : 2000)) *std::ranges::max_element(shape) /= 2;
  if (isLong) shape[special] = length;
  if (!shape.empty() && source_.oneIn(25)) shape[special] = 0;
  return shape;
}

/// Values stay near 1, so that one tolerance fits all.
void RandomGraph::add(std::string_view name, const Twin& y) {
  double largest = 0;
  for (const double value : y.exact.values()) largest = std::max(largest, std::abs(value));
  const double factor = std::exp2(-std::floor(std::log2(largest / 2)));
  values_.push_back(largest < 8 ? y : both([&](const auto& v) { return v * factor; }, y));
  recipe_ += " " + std::string(name) + toString(y.shape());
}

void RandomGraph::addAnyOp() {
  struct Kind {
    std::string_view name;
    Twin (RandomGraph::*apply)(const Twin&);
    int share;
  };
  static constexpr std::array kKinds = {
      Kind{"combined", &RandomGraph::combined, 6},     Kind{"mapped", &RandomGraph::mapped, 4},
      Kind{"chosen", &RandomGraph::chosen, 1},         Kind{"reduced", &RandomGraph::reduced, 2},
      Kind{"normalized", &RandomGraph::normalized, 3}, Kind{"permuted", &RandomGraph::permuted, 3},
      Kind{"regrouped", &RandomGraph::regrouped, 3},   Kind{"enlarged", &RandomGraph::enlarged, 3},
      Kind{"sliced", &RandomGraph::sliced, 3},         Kind{"indexed", &RandomGraph::indexed, 2},
      Kind{"multiplied", &RandomGraph::multiplied, 2}, Kind{"layered", &RandomGraph::layered, 4},
      Kind{"windowed", &RandomGraph::windowed, 4},     Kind{"controlled", &RandomGraph::controlled, 1}};
  constexpr int kLargestShare = 6;
  for (const Twin x = recent();;) {
    const Kind& kind = kKinds[source_.below(kKinds.size())];
    if (source_.below(kLargestShare) >= kind.share) continue;
    const Twin y = (this->*kind.apply)(x);
    if (!y.lazy.isSame(x.lazy)) return add(kind.name, y);
  }
}

void RandomGraph::addSequenceModel() {
  const Shape shape = first().shape();
  const Twin isReal = layers_.paddingMask(shape[0], shape[1]);
  for (int64_t blocks = source_.choose({1, 2}); blocks > 0; --blocks)
    add("block", layers_.transformerBlock(values_.back(), isReal));
  const int64_t reading = source_.below(4);
  const auto read = [&](const auto& x, const auto& mask) {
    const auto rows = reshape(mask, {shape[0], shape[1], 1});
    if (reading == 0) return mean(x * rows, {1});
    if (reading == 1) return where(rows > 0, x, 0);
    if (reading == 2) return slice(x, 1, 0, shape[1] - 1) * slice(rows, 1, 1, shape[1]);
    return select(x, 1, 0);
  };
  add("reading", both(read, values_.back(), isReal));
}

Ints RandomGraph::someAxes(const Twin& x) {
  Ints axes = {axisOf(x)};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != axes[0] && source_.oneIn(3)) axes.push_back(axis);
  }
  return axes;
}

Twin RandomGraph::recent() {
  return values_.end()[-std::min(std::ssize(values_), source_.choose({1, 1, 1, 1, 2, 3}))];
}

/// An earlier value that broadcasts to `x`, or else a new one.
Twin RandomGraph::partner(const Twin& x) {
  const Twin& other = values_[source_.below(std::ssize(values_))];
  const auto fits = [](int64_t size, int64_t whole) { return size == whole || size == 1; };
  if (other.rank() <= x.rank() &&
      std::equal(other.shape().rbegin(), other.shape().rend(), x.shape().rbegin(), fits))
    return other;
  Shape shape(x.shape().begin() + source_.choose({0, source_.below(x.rank() + 1)}), x.shape().end());
  for (int64_t& size : shape) size = source_.oneIn(3) ? 1 : size;
  return source_.weight(shape);
}

Twin RandomGraph::combined(const Twin& x) {
  const int64_t kind = source_.below(6);
  const Twin other = partner(x);
  const auto formula = [&](const auto& a, const auto& b, const auto& c) {
    if (kind == 0) return a + b;
    if (kind == 1) return b * a;
    if (kind == 2) return b - a * 0.5;
    if (kind == 3) return a / (b * b + 1);
    return kind == 4 ? a * b + c : (a - b) * c + b;
  };
  return both(formula, x, other, partner(x));
}

Twin RandomGraph::mapped(const Twin& x) {
  const int64_t kind = source_.below(10);
  if (kind >= 7) return layers_.activated(x);
  if (kind == 6) return {cast(sin(cast(x.lazy, DType::Float64)), source_.dtype), sin(x.exact)};
  const auto formula = [&](const auto& v) {
    if (kind == 0) return tanh(v);
    if (kind == 1) return sigmoid(v);
    if (kind == 2) return log(exp(v) + 1);
    if (kind == 3) return sqrt(v * v + 0.5);
    return kind == 4 ? v * 1 + 0.25 : v + stopGradient(sin(v));
  };
  return both(formula, x);
}

Twin RandomGraph::chosen(const Twin& x) {
  const Twin decider = partner(x);
  const double bound = TwinSource::gapIn(decider, 0);
  const Twin condition = both([&](const auto& v) { return v > bound; }, decider);
  if (source_.oneIn(3))
    return both([](const auto& c, const auto& v) { return where(c, v, 0); }, condition, x);
  if (source_.oneIn(3))
    return both(std::multiplies<>(), x, Twin{cast(condition.lazy, DType::Int32), condition.exact});
  return both([](const auto& c, const auto& a, const auto& b) { return where(c, a, b); }, condition, x,
              partner(x));
}

Twin RandomGraph::reduced(const Twin& x) {
  if (x.rank() == 0) return x;
  const Ints axes = someAxes(x);
  const bool keeps = source_.oneIn(2);
  if (x.count() == 0) return both([&](const auto& v) { return sum(v, axes, keeps); }, x);
  if (source_.oneIn(3))
    return source_.withoutTies(both([&](const auto& v) { return amax(v, axes, keeps); }, x));
  if (source_.oneIn(4))
    return both([&](const auto& v) { return cumsum(v, axes[0]) / static_cast<double>(x.size(axes[0])); }, x);
  return both([&](const auto& v) { return mean(v, axes, keeps); }, x);
}

Twin RandomGraph::normalized(const Twin& x) {
  if (x.rank() == 0 || x.count() == 0) return x;
  const Ints axes = someAxes(x);
  const int64_t kind = source_.below(4);
  if (kind == 0) return {logSoftmax(x.lazy, axes[0]), log(softmax(x.exact, axes[0]))};
  const auto formula = [&](const auto& v) {
    if (kind == 1) return softmax(v, axes[0]);
    return kind == 2 ? v - mean(v, axes, true) : v / sqrt(mean(v * v, axes, true) + 1);
  };
  return both(formula, x);
}

Twin RandomGraph::permuted(const Twin& x) {
  if (x.rank() < 2) return x;
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t swaps = source_.choose({1, 1, 3}); swaps > 0; --swaps) {
    const int64_t axis = axisOf(x);
    std::swap(order[axis], order[axisOf(x)]);
  }
  return both([&](const auto& v) { return permute(v, order); }, x);
}

Twin RandomGraph::regrouped(const Twin& x) {
  Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  const int64_t axis = source_.below(std::ssize(shape));
  if (axis > 0 && source_.oneIn(2)) {
    shape[axis - 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
  } else if (x.rank() > 4 || source_.oneIn(5)) {
    std::ranges::reverse(shape);
  } else {
    const int64_t factor = std::gcd(shape[axis], source_.choose({2, 3, 4}));
    shape[axis] /= factor;
    shape.insert(shape.begin() + axis + source_.below(2), factor);
  }
  return both([&](const auto& v) { return reshape(v, shape); }, x);
}

Twin RandomGraph::enlarged(const Twin& x) {
  if (x.rank() == 0 || x.count() > kRoom) return x;
  const int64_t axis = axisOf(x);
  if (source_.oneIn(3)) {
    Shape shape = x.shape();
    if (x.rank() < 5 && shape[axis] != 1) shape.insert(shape.begin(), 2);
    if (x.size(axis) == 1) shape[axis] = source_.choose({3, 8});
    return both([&](const auto& v) { return expand(v, shape); }, x);
  }
  if (source_.oneIn(2)) {
    const auto joined = [&](const auto& a, const auto& b) {
      return concat(std::vector{a, expand(b, x.shape())}, axis);
    };
    return both(joined, x, partner(x));
  }
  Ints before(x.rank() - axis);
  Ints after(before.size());
  const auto mode = x.count() == 0 ? PadMode::Constant : static_cast<PadMode>(source_.below(4));
  const int64_t most = mode == PadMode::Constant ? 3 : std::min<int64_t>(x.size(axis) - 1, 3);
  before[0] = source_.below(most + 1);
  after[0] = source_.below(most + 1);
  return both([&](const auto& v) { return pad(v, before, after, mode); }, x);
}

Twin RandomGraph::sliced(const Twin& x) {
  if (x.rank() == 0) return x;
  const int64_t axis = axisOf(x);
  const int64_t size = x.size(axis);
  if (size == 0) return x;
  const int64_t start = source_.below(size);
  if (source_.oneIn(4)) return both([&](const auto& v) { return select(v, axis, start); }, x);
  const int64_t stop = source_.oneIn(25) ? start : start + 1 + source_.below(size - start);
  const int64_t step = source_.choose({1, 1, 1, 2, start > 0 ? -1 : 3});
  return both(
      [&](const auto& v) {
        return step > 0 ? slice(v, axis, start, stop, step) : slice(v, axis, stop - 1, start - 1, step);
      },
      x);
}

Twin RandomGraph::indexed(const Twin& x) {
  if (x.rank() == 0) return x;
  const int64_t axis = axisOf(x);
  const int64_t size = x.size(axis);
  if (size == 0) return x;
  const int64_t count = source_.choose({1, size / 2 + 1, size, x.count() > kRoom ? 1 : size + 2});
  if (source_.oneIn(2))
    return both([&](const auto& v, const auto& at) { return take(v, at, axis); }, x,
                source_.indices({count}, size));
  Shape shape = x.shape();
  shape[axis] = count;
  if (source_.oneIn(2))
    return both([&](const auto& v, const auto& at) { return gather(v, axis, at); }, x,
                source_.indices(shape, size));
  const Ints shifts = {source_.below(4 * size) - 2 * size};
  return both([&](const auto& v) { return roll(v, shifts, {axis}); }, x);
}

Twin RandomGraph::multiplied(const Twin& x) {
  if (x.rank() < 2 || x.count() > kRoom) return x;
  const int rank = x.rank();
  const auto turned = [&](const auto& v) { return transpose(v, v.rank() - 2, v.rank() - 1); };
  if (x.size(-2) <= 2 * x.size(-1) && x.size(-2) <= 64 && source_.oneIn(4))
    return both([&](const auto& v) { return matmul(v, turned(v)) / static_cast<double>(x.size(-1) + 1); }, x);
  Shape shape(x.shape().begin() + source_.below(rank - 1), x.shape().end() - 2);
  for (int64_t& size : shape) size = source_.oneIn(3) ? 1 : size;
  const bool isLeft = source_.oneIn(3);
  const int64_t depth = x.size(isLeft ? -2 : -1);
  shape.insert(shape.end(), {source_.choose({1, 3, 7, x.count() > 200 * depth ? 2 : 70}), depth});
  const Twin other = source_.filter(shape, depth);
  return both([&](const auto& v, const auto& w) { return isLeft ? matmul(w, v) : matmul(v, turned(w)); }, x,
              other);
}

Twin RandomGraph::layered(const Twin& x) {
  if (x.rank() == 0) return x;
  const int64_t kind = source_.below(8);
  if (kind == 0) return layers_.layerNormalized(x);
  if (kind == 1) return layers_.batchNormalized(x);
  if (kind == 2) return layers_.recurring(x);
  if (kind == 3) {
    if (x.rank() != 3 || x.size(0) * x.size(1) > 100) return x;
    return layers_.attended(x, layers_.paddingMask(x.size(0), x.size(1)));
  }
  const int64_t rows = elementCount({x.shape().begin(), x.shape().end() - 1});
  // Weights large enough to be shared out among threads, and to stay unpacked.
  if (rows <= 40 && x.size(-1) <= 130 && source_.oneIn(12))
    return layers_.dense(layers_.activated(layers_.dense(x, 130)), 260);
  const Twin y =
      layers_.dense(x, rows > 300 ? source_.choose({1, 2, 3}) : source_.choose({1, 5, 16, 23, 66}));
  return kind < 6 ? y : layers_.activated(y);
}

Twin RandomGraph::windowed(const Twin& x) {
  const int64_t kind = source_.below(6);
  if (kind < 2) return layers_.pooled(x);
  if (x.count() > kRoom) return x;
  if (kind == 2) return layers_.convolvedBack(x);
  const Twin y = layers_.convolved(x);
  return kind == 3 ? layers_.batchNormalized(y) : y;
}

Twin RandomGraph::controlled(const Twin& x) {
  if (x.count() == 0) return x;
  const Twin other = partner(x);
  const auto step = [](const auto& state, const auto& outer) { return tanh(state * 0.5 + outer); };
  if (source_.oneIn(3)) {
    const bool holds = source_.oneIn(2);
    const double bound = mean(x.exact).values()[0] + (holds ? -0.1 : 0.1);
    return {cond(
                mean(x.lazy) > bound, [&] { return VARPS{step(x.lazy, other.lazy)}; },
                [&] { return VARPS{x.lazy - other.lazy}; })[0],
            holds ? step(x.exact, other.exact) : x.exact - other.exact};
  }
  if (x.rank() == 0 || x.size(0) > 6 || source_.oneIn(2)) {
    const int64_t trips = source_.below(4);
    naive::Array state = x.exact;
    for (int64_t trip = 0; trip < trips; ++trip) state = step(state, other.exact);
    return {whileLoop([&](const VARPS& now) { return now[1] < trips; },
                      [&](const VARPS& now) { return VARPS{step(now[0], other.lazy), now[1] + 1}; },
                      {x.lazy, scalar(0)})[0],
            state};
  }
  const Twin start = source_.weight({x.shape().begin() + 1, x.shape().end()});
  std::vector<naive::Array> states;
  for (int64_t i = 0; i < x.size(0); ++i)
    states.push_back(step(i == 0 ? start.exact : states.back(), slice(x.exact, 0, i, i + 1)));
  const auto body = [&](const VARPS& state, const VARPS& items) {
    return VARPS(2, step(state[0], items[0]));
  };
  return {scan(body, {start.lazy}, {x.lazy})[1], concat(states, 0)};
}

}  // namespace lz
