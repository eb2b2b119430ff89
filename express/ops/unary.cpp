// Element-wise ops of one operand, each with its gradient. A rule uses the output where it can, so that the
// planner can free the input after the forward pass.
#include <numbers>

#include "express/op_rules.hpp"
#include "express/ops/operands.hpp"

namespace lz {
namespace {

VARP floating(Op op, const VARP& x) { return apply(op, {toFloating(x)}); }
VARP rounding(Op op, const VARP& x) { return isFloating(x.dtype()) ? apply(op, {x}) : x; }

/// The rule for `Derivative(x, y, dy)`.
template <auto Derivative>
Gradients rule(const Expr& node, const VARP& dy) {
  return {Derivative(node.input(0), node.output(), dy)};
}

}  // namespace

VARP cast(const VARP& x, DType dtype) {
  return x.dtype() == dtype ? x : apply(Op::Cast, {x}, {{"dtype", dtype}});
}
VARP negative(const VARP& x) { return apply(Op::Negative, {x}); }
VARP abs(const VARP& x) { return apply(Op::Abs, {x}); }
VARP sign(const VARP& x) { return apply(Op::Sign, {x}); }
VARP floor(const VARP& x) { return rounding(Op::Floor, x); }
VARP ceil(const VARP& x) { return rounding(Op::Ceil, x); }
VARP round(const VARP& x) { return rounding(Op::Round, x); }
VARP trunc(const VARP& x) { return rounding(Op::Trunc, x); }
VARP square(const VARP& x) { return x * x; }
VARP reciprocal(const VARP& x) { return 1 / x; }
VARP sqrt(const VARP& x) { return floating(Op::Sqrt, x); }
VARP rsqrt(const VARP& x) { return 1 / sqrt(x); }
VARP exp(const VARP& x) { return floating(Op::Exp, x); }
VARP expm1(const VARP& x) { return floating(Op::Expm1, x); }
VARP log(const VARP& x) { return floating(Op::Log, x); }
VARP log1p(const VARP& x) { return floating(Op::Log1p, x); }
VARP log2(const VARP& x) { return log(x) / std::numbers::ln2; }
VARP log10(const VARP& x) { return log(x) / std::numbers::ln10; }
VARP sin(const VARP& x) { return floating(Op::Sin, x); }
VARP cos(const VARP& x) { return floating(Op::Cos, x); }
VARP tan(const VARP& x) { return floating(Op::Tan, x); }
VARP asin(const VARP& x) { return floating(Op::Asin, x); }
VARP acos(const VARP& x) { return floating(Op::Acos, x); }
VARP atan(const VARP& x) { return floating(Op::Atan, x); }
VARP sinh(const VARP& x) { return floating(Op::Sinh, x); }
VARP cosh(const VARP& x) { return floating(Op::Cosh, x); }
VARP tanh(const VARP& x) { return floating(Op::Tanh, x); }
VARP asinh(const VARP& x) { return floating(Op::Asinh, x); }
VARP acosh(const VARP& x) { return floating(Op::Acosh, x); }
VARP atanh(const VARP& x) { return floating(Op::Atanh, x); }
VARP erf(const VARP& x) { return floating(Op::Erf, x); }
VARP erfc(const VARP& x) { return floating(Op::Erfc, x); }
VARP sigmoid(const VARP& x) { return floating(Op::Sigmoid, x); }

RuleRows unaryRules() {
  using In = const VARP&;
  return {
      {Op::Cast, rule<[](In, In, In dy) { return dy; }>},
      {Op::Negative, rule<[](In, In, In dy) { return -dy; }>},
      {Op::Abs, rule<[](In x, In, In dy) { return dy * sign(x); }>},
      {Op::Sign, zeroGradient},
      {Op::Floor, zeroGradient},
      {Op::Ceil, zeroGradient},
      {Op::Round, zeroGradient},
      {Op::Trunc, zeroGradient},
      {Op::Sqrt, rule<[](In, In y, In dy) { return dy / (y + y); }>},
      {Op::Exp, rule<[](In, In y, In dy) { return dy * y; }>},
      {Op::Expm1, rule<[](In, In y, In dy) { return dy * (y + 1); }>},
      {Op::Log, rule<[](In x, In, In dy) { return dy / x; }>},
      {Op::Log1p, rule<[](In x, In, In dy) { return dy / (x + 1); }>},
      {Op::Sin, rule<[](In x, In, In dy) { return dy * cos(x); }>},
      {Op::Cos, rule<[](In x, In, In dy) { return -dy * sin(x); }>},
      {Op::Tan, rule<[](In, In y, In dy) { return dy * (y * y + 1); }>},
      {Op::Asin, rule<[](In x, In, In dy) { return dy / sqrt(1 - x * x); }>},
      {Op::Acos, rule<[](In x, In, In dy) { return -dy / sqrt(1 - x * x); }>},
      {Op::Atan, rule<[](In x, In, In dy) { return dy / (x * x + 1); }>},
      {Op::Sinh, rule<[](In x, In, In dy) { return dy * cosh(x); }>},
      {Op::Cosh, rule<[](In x, In, In dy) { return dy * sinh(x); }>},
      {Op::Tanh, rule<[](In, In y, In dy) { return dy * (1 - y * y); }>},
      {Op::Asinh, rule<[](In x, In, In dy) { return dy / sqrt(x * x + 1); }>},
      {Op::Acosh, rule<[](In x, In, In dy) { return dy / sqrt(x * x - 1); }>},
      {Op::Atanh, rule<[](In x, In, In dy) { return dy / (1 - x * x); }>},
      {Op::Erf, rule<[](In x, In, In dy) { return dy * (exp(-x * x) * (2 * std::numbers::inv_sqrtpi)); }>},
      {Op::Erfc, rule<[](In x, In, In dy) { return dy * (exp(-x * x) * (-2 * std::numbers::inv_sqrtpi)); }>,
       [](const VARPS& in, const Attributes&) -> VARPS { return {1 - erf(in[0])}; }},
      {Op::Sigmoid, rule<[](In, In y, In dy) { return dy * (y * (1 - y)); }>},
  };
}

}  // namespace lz
