// The references' building blocks, written for plainness.
#include "tests/ops/naive.hpp"

#include <cmath>
#include <numeric>

namespace lz::test {

Array broadcastMap(const Arrays& arrays, const std::function<double(const Numbers&)>& combine) {
  Shape shape;
  for (const Array& array : arrays) {
    if (array.shape.size() > shape.size()) shape.insert(shape.begin(), array.shape.size() - shape.size(), 1);
    auto size = shape.end() - array.rank();
    for (const int64_t own : array.shape) {
      if (own != 1) *size = own;
      ++size;
    }
  }
  Numbers elements(arrays.size());
  return Array::generate(shape, [&](const Ints& index) {
    for (size_t i = 0; i < arrays.size(); ++i) elements[i] = arrays[i][index];
    return combine(elements);
  });
}

Array mapped(const Array& x, const std::function<double(double)>& f) {
  Array y = x;
  for (double& value : y.values) value = f(value);
  return y;
}

Array reduced(const Array& x, Ints axes, bool keepDims, const std::function<double(const Numbers&)>& reduce) {
  for (int64_t& axis : axes) axis += axis < 0 ? x.rank() : 0;
  Shape kept;
  Shape squeezed;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool isReduced = axes.empty() || std::find(axes.begin(), axes.end(), axis) != axes.end();
    kept.push_back(isReduced ? 1 : x.shape[axis]);
    if (!isReduced) squeezed.push_back(x.shape[axis]);
  }
  Array y = Array::filled(kept);
  std::vector<Numbers> groups(y.values.size());
  forEachIndex(x.shape, [&](const Ints& index) { groups[&y[index] - y.values.data()].push_back(x[index]); });
  std::transform(groups.begin(), groups.end(), y.values.begin(), reduce);
  if (!keepDims) y.shape = squeezed;
  return y;
}

Array alongAxis(const Array& x, int64_t axis, int64_t size, const std::function<Numbers(const Numbers&)>& f) {
  Array y = Array::filled(withPosition(x.shape, axis, size));
  forEachIndex(withPosition(x.shape, axis, 1), [&](Ints index) {
    int64_t& position = index[axis < 0 ? axis + x.rank() : axis];
    Numbers line;
    for (position = 0; position < sizeOf(x, axis); ++position) line.push_back(x[index]);
    const Numbers result = f(line);
    for (position = 0; position < size; ++position) y[index] = result.at(position);
  });
  return y;
}

Array rearranged(const Array& x, const Shape& shape, const std::function<Ints(Ints)>& source) {
  return Array::generate(shape, [&](const Ints& index) { return x[source(index)]; });
}

int64_t sizeOf(const Array& x, int64_t axis) { return x.shape.at(axis < 0 ? axis + x.rank() : axis); }

double sumOf(const Numbers& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

double meanOf(const Numbers& values) { return sumOf(values) / static_cast<double>(values.size()); }

double varianceOf(const Numbers& values, double correction) {
  const double center = meanOf(values);
  double squares = 0;
  for (const double value : values) squares += (value - center) * (value - center);
  return squares / std::max(0.0, static_cast<double>(values.size()) - correction);
}

double logSumExpOf(const Numbers& values) {
  double peak = -kInfinity;
  for (const double value : values) peak = std::max(peak, value);
  if (std::isinf(peak)) peak = 0;
  double total = 0;
  for (const double value : values) total += std::exp(value - peak);
  return peak + std::log(total);
}

std::string label(const Ints& values) {
  std::string text;
  for (const int64_t value : values) text += (text.empty() ? "" : "x") + std::to_string(value);
  return text.empty() ? "none" : text;
}

std::string label(DType dtype) { return std::string(nameOf(dtype)); }

std::vector<DType> allDTypes() {
  std::vector<DType> all;
  for (int dtype = 0; dtype <= static_cast<int>(DType::Bool); ++dtype)
    all.push_back(static_cast<DType>(dtype));
  return all;
}

Input anyOf(Shape shape, DType dtype, double least) {
  const bool hasSign = !isUnsigned(dtype) && dtype != DType::Bool;
  return {std::move(shape), hasSign ? least : std::max(least, 0.0), dtype == DType::Bool ? 2.0 : 10.0, dtype};
}

}  // namespace lz::test
