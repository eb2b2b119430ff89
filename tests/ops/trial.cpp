// Draws a row's inputs and builds its results and gradients.
#include "tests/ops/trial.hpp"

#include <cmath>
#include <random>

#include "lazulite/grad.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/random_state.hpp"

namespace lz::test {
namespace {

Array drawn(const Input& input, uint64_t seed) {
  if (input.values) return {input.shape, *input.values};
  std::mt19937_64 generator(seed);
  Array array = Array::filled(input.shape);
  for (double& value : array.values) {
    value = input.low + (input.high - input.low) * std::ldexp(static_cast<double>(generator() >> 11), -53);
    if (!isFloating(input.dtype)) value = std::floor(value);
  }
  return array;
}

}  // namespace

Array arrayOf(const Tensor& tensor) { return {tensor.shape(), tensor.toVector<double>()}; }

Tensor tensorOf(const Array& array, DType dtype) { return Tensor::from(array.values, array.shape).to(dtype); }

Array direction(const Shape& shape, uint64_t seed) {
  Array array = drawn(integers(shape, -64, 64), seed);
  for (double& value : array.values) value = (value + 0.5) / 64;
  return array;
}

Trial::Trial(const OpCase& row, bool inFloat64) : row_(row) {
  for (const Input& input : row.inputs) {
    if (input.differentiable && isFloating(input.dtype) && row.gradientOrder > 0) {
      differentiable_.push_back(values_.size());
    }
    values_.push_back(arrayOf(tensorOf(drawn(input, values_.size()), input.dtype)));
    dtypes_.push_back(inFloat64 && input.dtype == DType::Float32 ? DType::Float64 : input.dtype);
  }
}

VARPS Trial::variables(const Arrays& values) const {
  VARPS all;
  for (size_t i = 0; i < values.size(); ++i) {
    const bool isTrained =
        std::find(differentiable_.begin(), differentiable_.end(), i) != differentiable_.end();
    const Tensor contents = tensorOf(values[i], dtypes_[i]);
    all.push_back(isTrained ? parameter(contents) : buffer(contents));
  }
  // Work on weights alone is taken out of the plan, so the first input is a computed value, as activations
  // are.
  if (!all.empty()) {
    all[0] = reshape(all[0], values[0].shape);
    all[0].read();
  }
  return all;
}

VARPS Trial::slots() const {
  VARPS all;
  for (size_t i = 0; i < values_.size(); ++i) {
    Shape shape = values_[i].shape;
    if (i == 0 && !shape.empty() && row_.takesFreeAxis) shape[0] = kFree;
    all.push_back(input(shape, dtypes_[i]));
  }
  return all;
}

VARPS Trial::call(const VARPS& variables) const {
  manualSeed(7);
  return row_.op(variables);
}

VARPS Trial::gradients(const VARPS& results, const VARPS& variables, std::optional<uint64_t> seed) const {
  VARP total;
  for (size_t i = 0; i < results.size(); ++i) {
    const VARP& result = results[i];
    if (!isFloating(result.dtype())) continue;
    const VARP part =
        sum(seed ? result * buffer(tensorOf(direction(result.shape(), *seed + i), result.dtype())) : result);
    total = total ? total + part : part;
  }
  if (!total || differentiable_.empty()) return {};
  VARPS by;
  for (const size_t i : differentiable_) by.push_back(variables[i]);
  return grad(total, by);
}

}  // namespace lz::test
