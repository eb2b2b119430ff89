// Element-wise ops. Operands broadcast as in NumPy and promote as in PyTorch.
#pragma once

#include <optional>

#include "lazulite/varp.hpp"

namespace lz {

/// A variable or a plain number, as an argument. A number takes the dtype of the variable beside it.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(const VARP& variable) : variable_(&variable) {}
  Operand(Scalar number) : number_(number) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number_(number) {}
  // NOLINTEND(google-explicit-constructor)

  /// Null for a number.
  const VARP* variable() const { return variable_; }
  Scalar number() const { return number_; }

 private:
  const VARP* variable_ = nullptr;
  Scalar number_ = 0;
};

VARP cast(const VARP& x, DType dtype);

VARP negative(const VARP& x);
VARP abs(const VARP& x);
VARP sign(const VARP& x);
VARP floor(const VARP& x);
VARP ceil(const VARP& x);
/// Halves go to the even neighbour.
VARP round(const VARP& x);
VARP trunc(const VARP& x);
VARP square(const VARP& x);
VARP reciprocal(const VARP& x);
VARP sqrt(const VARP& x);
VARP rsqrt(const VARP& x);
VARP exp(const VARP& x);
VARP expm1(const VARP& x);
VARP log(const VARP& x);
VARP log1p(const VARP& x);
VARP log2(const VARP& x);
VARP log10(const VARP& x);
VARP sin(const VARP& x);
VARP cos(const VARP& x);
VARP tan(const VARP& x);
VARP asin(const VARP& x);
VARP acos(const VARP& x);
VARP atan(const VARP& x);
VARP sinh(const VARP& x);
VARP cosh(const VARP& x);
VARP tanh(const VARP& x);
VARP asinh(const VARP& x);
VARP acosh(const VARP& x);
VARP atanh(const VARP& x);
VARP erf(const VARP& x);
/// `1 - erf(x)`, accurate for large `x`.
VARP erfc(const VARP& x);
VARP sigmoid(const VARP& x);

VARP add(const Operand& a, const Operand& b);
VARP subtract(const Operand& a, const Operand& b);
VARP multiply(const Operand& a, const Operand& b);
/// True division: integers give float32.
VARP divide(const Operand& a, const Operand& b);
VARP floorDivide(const Operand& a, const Operand& b);
VARP truncDivide(const Operand& a, const Operand& b);
/// Has the sign of `b`.
VARP remainder(const Operand& a, const Operand& b);
/// Has the sign of `a`.
VARP fmod(const Operand& a, const Operand& b);
VARP pow(const Operand& base, const Operand& exponent);
VARP atan2(const Operand& y, const Operand& x);
VARP maximum(const Operand& a, const Operand& b);
VARP minimum(const Operand& a, const Operand& b);

VARP equal(const Operand& a, const Operand& b);
VARP notEqual(const Operand& a, const Operand& b);
VARP less(const Operand& a, const Operand& b);
VARP lessEqual(const Operand& a, const Operand& b);
VARP greater(const Operand& a, const Operand& b);
VARP greaterEqual(const Operand& a, const Operand& b);
VARP isNan(const VARP& x);
VARP isInf(const VARP& x);
VARP isFinite(const VARP& x);

VARP logicalNot(const VARP& x);
VARP logicalAnd(const Operand& a, const Operand& b);
VARP logicalOr(const Operand& a, const Operand& b);
VARP logicalXor(const Operand& a, const Operand& b);
VARP bitwiseNot(const VARP& x);
VARP bitwiseAnd(const Operand& a, const Operand& b);
VARP bitwiseOr(const Operand& a, const Operand& b);
VARP bitwiseXor(const Operand& a, const Operand& b);
VARP shiftLeft(const Operand& a, const Operand& b);
VARP shiftRight(const Operand& a, const Operand& b);

VARP where(const VARP& condition, const Operand& a, const Operand& b);
/// A missing bound does not limit. The gradient passes at the bounds, as in `torch.clamp`.
VARP clip(const VARP& x, const std::optional<Operand>& low, const std::optional<Operand>& high);
/// Clips, with no gradient at the bounds.
VARP hardtanh(const VARP& x, double low = -1, double high = 1);
VARP relu(const VARP& x);
VARP relu6(const VARP& x);

inline VARP operator-(const VARP& x) { return negative(x); }
inline VARP operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline VARP operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline VARP operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline VARP operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline VARP operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline VARP operator<=(const Operand& a, const Operand& b) { return lessEqual(a, b); }
inline VARP operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline VARP operator>=(const Operand& a, const Operand& b) { return greaterEqual(a, b); }

}  // namespace lz
