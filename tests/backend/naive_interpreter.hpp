// An interpreter that shares nothing with the library: it computes each op at once, in float64 and by its
// definition, and has a tape of its own. Its functions have the library's names, so one formula serves both.
#pragma once

#include <memory>
#include <vector>

#include "lazulite/ops/conv.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/recurrent.hpp"

namespace lz::naive {

using Numbers = std::vector<double>;
struct Entry;

class Array {
 public:
  Array(double number);  // NOLINT(google-explicit-constructor)
  Array(Shape shape, Numbers values);
  explicit Array(std::shared_ptr<Entry> entry) : entry_(std::move(entry)) {}

  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  int64_t size(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }
  int64_t count() const { return std::ssize(values()); }
  const Numbers& values() const;
  /// After `differentiate`.
  Numbers gradient() const;
  /// For a result of `amax` or `maxPool`, how far each maximum is ahead of the next element.
  const Numbers& leads() const;
  Entry& entry() const { return *entry_; }

 private:
  std::shared_ptr<Entry> entry_;
};

/// Gives everything under `loss` its gradient, and returns the largest of their Euclidean norms.
double differentiate(const Array& loss);
Array stopGradient(const Array& x);

Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);
Array operator>(const Array& x, double bound);
Array where(const Array& condition, const Array& a, const Array& b);
Array exp(const Array& x);
Array log(const Array& x);
Array sqrt(const Array& x);
Array sin(const Array& x);
Array tanh(const Array& x);
Array sigmoid(const Array& x);
Array gelu(const Array& x);
Array silu(const Array& x);
Array hardSwish(const Array& x);
Array hardtanh(const Array& x, double low, double high);

// Axes count from the front, and none stands for all.
Array sum(const Array& x, const Ints& axes = {}, bool keepDims = false);
Array mean(const Array& x, const Ints& axes = {}, bool keepDims = false);
Array amax(const Array& x, const Ints& axes, bool keepDims);
Array softmax(const Array& x, int64_t axis);
Array cumsum(const Array& x, int64_t axis);
/// To a mean of 0 and a variance of 1.
Array standardized(const Array& x, const Ints& axes, double epsilon);

Array reshape(const Array& x, const Shape& shape);
Array permute(const Array& x, const Ints& order);
Array transpose(const Array& x, int64_t first, int64_t second);
Array expand(const Array& x, const Shape& shape);
/// `start` and `stop` lie within the axis, or `stop` just past it.
Array slice(const Array& x, int64_t axis, int64_t start, int64_t stop, int64_t step = 1);
Array select(const Array& x, int64_t axis, int64_t index);
Array concat(const std::vector<Array>& parts, int64_t axis);
Array pad(const Array& x, const Ints& before, const Ints& after, PadMode mode);
Array roll(const Array& x, const Ints& shifts, const Ints& axes);
/// `indices` is a vector.
Array take(const Array& x, const Array& indices, int64_t axis);
Array gather(const Array& x, int64_t axis, const Array& indices);

/// Of matrices, whose leading axes broadcast.
Array matmul(const Array& a, const Array& b);
Array linear(const Array& x, const Array& weight, const Array& bias);
// Options have a value for each axis, and two for the padding.
Array conv(const Array& x, const Array& weight, const Array& bias, const ConvOptions& options);
Array convTranspose(const Array& x, const Array& weight, const Array& bias,
                    const ConvTransposeOptions& options);
Array maxPool(const Array& x, const Ints& kernel, const MaxPoolOptions& options);
Array averagePool(const Array& x, const Ints& kernel, const AveragePoolOptions& options);
/// Of [batch, heads, positions, size]. `mask` is 1 where a query may look.
Array attention(const Array& query, const Array& key, const Array& value, const Array& mask, bool causal);
/// The output for [time, batch, features], from a state of zeros.
Array recurrent(RecurrentCell cell, const Array& x, const Array& inputWeight, const Array& hiddenWeight,
                const Array& hiddenBias);

}  // namespace lz::naive
