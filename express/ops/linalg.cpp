// Matrix products and their gradient.
#include "lazulite/ops/linalg.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/ops/network.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

VARP product(const VARP& a, const VARP& b, bool transposeA, bool transposeB) {
  const auto flags = [](bool left, bool right) {
    return Attributes{{"transpose_a", left}, {"transpose_b", right}};
  };
  static const Attributes kFlags[2][2] = {{flags(false, false), flags(false, true)},
                                          {flags(true, false), flags(true, true)}};
  return apply(Op::MatMul, {a, b}, kFlags[transposeA ? 1 : 0][transposeB ? 1 : 0]);
}

// Integers are multiplied in 64 bits, which wrap to the same result when they are cast back.
VARP widenedProduct(const VARP& a, const VARP& b, bool transposeB, DType dtype) {
  const DType wide = isFloating(dtype) ? widened(dtype) : DType::Int64;
  const bool rowVector = a.rank() == 1;
  const bool columnVector = b.rank() == 1;
  const VARP c =
      product(cast(rowVector ? unsqueeze(a, {0}) : a, wide), cast(columnVector ? unsqueeze(b, {1}) : b, wide),
              false, transposeB && !columnVector);
  if (rowVector) return squeeze(c, columnVector ? Ints{-2, -1} : Ints{-2});
  return columnVector ? squeeze(c, {-1}) : c;
}

VARP asMatrix(const VARP& x) {
  const Shape shape = x.shape();
  return x.rank() == 2 ? x : reshape(x, {productOf(shape, 0, x.rank() - 1), shape.back()});
}

Gradients matMulGradient(const Expr& node, const VARP& dy) {
  const VARP a = node.input(0);
  const VARP b = node.input(1);
  const bool transposeA = node.attributes().flag("transpose_a");
  const bool transposeB = node.attributes().flag("transpose_b");
  // Where one matrix serves the whole batch, the batch joins the depth of its gradient.
  const bool shared = b.rank() == 2 && !transposeA;
  const VARP left = shared ? asMatrix(a) : a;
  const VARP right = shared ? asMatrix(dy) : dy;
  const VARP db =
      transposeB ? product(right, left, true, transposeA) : product(left, right, !transposeA, false);
  const VARP da = transposeA ? product(b, dy, transposeB, true) : product(dy, b, false, !transposeB);
  return {da, db};
}

}  // namespace

VARP matmul(const VARP& a, const VARP& b) {
  const DType dtype = promote(a.dtype(), b.dtype());
  return cast(widenedProduct(a, b, false, dtype), dtype);
}

VARP linear(const VARP& x, const VARP& weight, const VARP& bias) {
  const Shape& input = declaredType(x).shape;
  const Shape& weights = declaredType(weight).shape;
  if (input.empty() || weights.empty() || weights.size() > 2 || !mayEqual(input.back(), weights.back())) {
    const std::string name = weight.name();
    fail<ShapeError>("linear", name.empty() ? "" : " \"" + name + "\"", ": the input (shape ", input,
                     ") must end in the number of features that the weight [out, in] expects (shape ",
                     weights, ")");
  }
  const DType dtype = promote(x.dtype(), weight.dtype());
  const VARP y = widenedProduct(x, weight, true, dtype);
  return bias ? cast(y + bias, promote(dtype, bias.dtype())) : cast(y, dtype);
}

RuleRows linalgRules() { return {{Op::MatMul, matMulGradient}}; }

}  // namespace lz
