// Values that exist twice, for the library and for the naive interpreter, and the random choices behind them.
#pragma once

#include <random>
#include <string>

#include "lazulite/varp.hpp"
#include "tests/backend/naive_interpreter.hpp"

namespace lz {

struct Twin {
  VARP lazy;
  naive::Array exact;

  const Shape& shape() const { return exact.shape(); }
  int rank() const { return exact.rank(); }
  int64_t size(int64_t axis) const { return exact.size(axis); }
  int64_t count() const { return exact.count(); }
};

template <typename Formula, typename... Twins>
Twin both(const Formula& formula, const Twins&... operands) {
  return {formula(operands.lazy...), formula(operands.exact...)};
}

struct TwinOptions {
  DType dtype = DType::Float32;
  bool differentiates = true;
  /// All numbers fit bfloat16, so that narrow weights lose nothing.
  bool isCoarse = false;
};

/// Makes the same choices for the same seed.
class TwinSource : public TwinOptions {
 public:
  TwinSource(unsigned seed, const TwinOptions& options) : TwinOptions(options), random_(seed) {}

  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool oneIn(int64_t count) { return below(count) == 0; }
  int64_t choose(std::initializer_list<int64_t> options) {
    return options.begin()[below(std::ssize(options))];
  }

  /// A constant of numbers within `spread` of `center`.
  Twin data(const Shape& shape, double spread = 1, double center = 0);
  /// Makes it a parameter.
  Twin trained(Twin data);
  /// As `data`, but most are parameters.
  Twin weight(const Shape& shape, double spread = 1, double center = 0);
  /// For a sum over `terms` products.
  Twin filter(const Shape& shape, int64_t terms);
  /// Into an axis of `size`, from either end.
  Twin indices(const Shape& shape, int64_t size);
  static Twin given(const naive::Array& values, DType dtype);

  // Rounding must not decide a gradient, so these keep clear of kinks and ties.
  /// A bound near `wanted` that no element is close to.
  static double gapIn(const Twin& x, double wanted);
  /// Zeroes the maxima that another element is close to.
  Twin withoutTies(const Twin& maxima) const;

  std::vector<Twin> parameters;

 private:
  std::mt19937 random_;
};

}  // namespace lz
