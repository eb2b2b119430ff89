// One row of the op tests with its inputs drawn, ready to be built as a graph.
#pragma once

#include "tests/ops/op_case.hpp"

namespace lz::test {

Array arrayOf(const Tensor& tensor);
Tensor tensorOf(const Array& array, DType dtype);
/// Numbers in [-1, 1) that every floating dtype holds exactly. The same for the same shape and seed.
Array direction(const Shape& shape, uint64_t seed);

class Trial {
 public:
  /// With `inFloat64`, float32 inputs keep their values and become float64.
  explicit Trial(const OpCase& row, bool inFloat64 = false);

  const Arrays& values() const { return values_; }
  /// The positions of the inputs by which gradients are checked.
  const std::vector<size_t>& differentiable() const { return differentiable_; }

  VARPS variables(const Arrays& values) const;
  /// Input slots that have not been written. The first axis of the first is free if the row allows it.
  VARPS slots() const;
  VARPS call(const VARPS& variables) const;
  /// By the differentiable inputs, the gradients of the sum of `results[i] * direction(shape, seed + i)`
  /// over the floating results. Without a seed, of their plain sum. Empty if there is nothing to
  /// differentiate.
  VARPS gradients(const VARPS& results, const VARPS& variables, std::optional<uint64_t> seed) const;

 private:
  const OpCase& row_;
  Arrays values_;
  std::vector<DType> dtypes_;
  std::vector<size_t> differentiable_;
};

}  // namespace lz::test
