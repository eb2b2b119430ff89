// One row of the op tests: how to call an op, and a naive float64 version of it. See checks.hpp for what
// each row is put through.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz::test {

/// What references compute with: row-major float64 values, whatever the dtype of the variable.
struct Array {
  Shape shape;
  std::vector<double> values;

  static Array filled(const Shape& shape, double value = 0);
  static Array generate(const Shape& shape, const std::function<double(const Ints&)>& element);

  int rank() const { return static_cast<int>(shape.size()); }
  /// Broadcasts: `index` may have more axes than the array, and any position along an axis of size 1.
  double operator[](const Ints& index) const;
  double& operator[](const Ints& index);
};
using Arrays = std::vector<Array>;

/// Visits the indices of `shape` in row-major order.
void forEachIndex(const Shape& shape, const std::function<void(const Ints&)>& visit);
/// `index` with another position along `axis`.
Ints withPosition(Ints index, int64_t axis, int64_t position);

/// Seeded random values in [low, high), unless `values` are given.
struct Input {
  Shape shape;
  double low = -2;
  double high = 2;
  DType dtype = DType::Float32;
  std::optional<std::vector<double>> values = {};
  /// Whether gradients by it are checked, if it is floating.
  bool differentiable = true;
};

Input reals(Shape shape, double low = -2, double high = 2, DType dtype = DType::Float32);
Input integers(Shape shape, double low, double high, DType dtype = DType::Int64);
Input bools(Shape shape);
Input given(Shape shape, std::vector<double> values, DType dtype = DType::Float32);
Input withoutGradient(Input input);

/// One result or several.
template <typename T>
struct Results : std::vector<T> {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(T one) : std::vector<T>{std::move(one)} {}
  Results(std::vector<T> all) : std::vector<T>(std::move(all)) {}
  // NOLINTEND(google-explicit-constructor)
};

struct OpCase {
  /// The op, then what sets the row apart: "conv2d/stride2".
  std::string name;
  std::vector<Input> inputs;
  /// Every call starts from the same random state.
  std::function<Results<VARP>(const VARPS&)> op;
  /// Gets the inputs as rounded to their dtypes.
  std::function<Results<Array>(const Arrays&)> reference;
  /// How many nested gradients are checked: 0 for inputs on a kink or outside the finite numbers.
  int gradientOrder = 2;
  /// Multiplies the allowed error, which for float32 is 1e-5 of the largest expected magnitude.
  double looseness = 1;
  /// The dtype of the first result, where that is worth checking.
  std::optional<DType> dtype = {};
  /// Whether the op can be built while the first axis of its first input is free.
  bool takesFreeAxis = true;
  /// Whether the row also holds with float64 in place of float32. Nested gradients are checked only then.
  bool takesFloat64 = true;
};
using OpCases = std::vector<OpCase>;

/// The rows of every file `NAME_cases.cpp`, each of which defines `OpCases NAMECases()`.
const OpCases& allCases();

}  // namespace lz::test
