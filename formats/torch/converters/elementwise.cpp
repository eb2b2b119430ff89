// Converters of element-wise arithmetic and activations.
#include <limits>
#include <numbers>

#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/activation.hpp"

namespace lz::torch_reader {
namespace {

VARP floating(const VARP& x) { return isFloating(x.dtype()) ? x : cast(x, DType::Float32); }

/// `x` times an optional argument whose default is 1.
VARP scaledBy(const Call& n, const char* factor, const VARP& x) {
  const bool isOne = !n.has(factor) || n[factor].isSameConstant(Value::ofNumber(1));
  return isOne ? x : x * n.as(factor, x.dtype());
}

VARP withAlpha(const Call& n, ConverterRow::Binary function, int first = 0) {
  if (first == 0 && (!n.has("alpha") || n["alpha"].isSameConstant(Value::ofNumber(1))))
    return promotedCall(n, function);
  const DType dtype = resultDType({n[0], n[1]});
  return function(n.as(first, dtype), scaledBy(n, "alpha", n.as(1 - first, dtype)));
}

VARP quotient(const Call& n) {
  const std::string rounding = n.text("rounding_mode");
  return promotedCall(n, rounding.empty() ? divide : rounding == "floor" ? floorDivide : truncDivide);
}

VARP power(const Call& n) {
  if (n[1].isSameConstant(Value::ofNumber(0.5))) return sqrt(n.self());
  if (n[1].isSameConstant(Value::ofNumber(-0.5))) return rsqrt(n.self());
  return promotedCall(n, pow);
}

VARP clamped(const Call& n) {
  Values operands = {n[0]};
  for (const char* bound : {"min", "max"}) {
    if (n.has(bound)) operands.push_back(n[bound]);
  }
  const DType dtype = resultDType(operands);
  const auto variableOf = [&](const char* bound) { return n.has(bound) ? n.as(bound, dtype) : VARP(); };
  const auto operandOf = [&](const char* bound, const VARP& variable) -> std::optional<Operand> {
    if (!variable) return {};
    return n[bound].tag == Tag::Number ? Operand(n[bound].number) : Operand(variable);
  };
  const VARP low = variableOf("min");
  const VARP high = variableOf("max");
  return clip(n.as(0, dtype), operandOf("min", low), operandOf("max", high));
}

Value chosen(const Call& n) {
  if (n.arguments.size() == 1) return unbind(nonzero(n.self()), 1);
  const DType dtype = resultDType({n[1], n[2]});
  return where(n.as(0, DType::Bool), n.as(1, dtype), n.as(2, dtype));
}

VARP withoutNan(const Call& n) {
  VARP x = n.self();
  if (!isFloating(x.dtype())) return x;
  const double largest = x.dtype() == DType::Float64    ? std::numeric_limits<double>::max()
                         : x.dtype() == DType::Float32  ? std::numeric_limits<float>::max()
                         : x.dtype() == DType::BFloat16 ? 0x1.fep127
                                                        : 65504;
  const double infinity = std::numeric_limits<double>::infinity();
  const VARP below = where(equal(x, infinity), n.real("posinf", largest), x);
  return where(isNan(x), n.real("nan", 0), where(equal(x, -infinity), n.real("neginf", -largest), below));
}

VARP logit(const Call& n) {
  const VARP x = n.has("eps") ? clip(n.self(), n.real("eps"), 1 - n.real("eps")) : n.self();
  return log(x / (1 - x));
}

VARP roundedTo(const Call& n) {
  if (n.integer("decimals", 0) == 0) return round(n.self());
  const VARP scale = pow(10, n.as("decimals", n.self().dtype()));
  return round(n.self() * scale) / scale;
}

VARP scaledElu(const Call& n) {
  if (n.real("input_scale", 1) == 1) return scaledBy(n, "scale", elu(n.self(), n.real("alpha", 1)));
  const VARP below = expm1(minimum(n.self(), 0) * n.real("input_scale")) * n.real("alpha", 1);
  return scaledBy(n, "scale", where(n.self() > 0, n.self(), below));
}

VARP ignoringNan(const Call& n, ConverterRow::Binary choice) {
  return where(isNan(n.self()), n.tensor(1), where(isNan(n.tensor(1)), n.self(), promotedCall(n, choice)));
}

VARP meanSlope(const Call& n) {
  return leakyRelu(n.self(), (n.real("lower", 1.0 / 8) + n.real("upper", 1.0 / 3)) / 2);
}

VARP closeness(const Call& n) {
  const VARP a = n.self();
  const VARP b = n.tensor(1);
  const VARP near = abs(a - b) <= n.real("atol", 1e-8) + n.real("rtol", 1e-5) * abs(b);
  const VARP close = logicalOr(equal(a, b), logicalAnd(near, isFinite(b)));
  return n.flag("equal_nan") ? logicalOr(close, logicalAnd(isNan(a), isNan(b))) : close;
}

}  // namespace

ConverterRows elementwiseConverters() {
  return {
      {"abs absolute prim::abs", abs},
      {"neg negative", negative},
      {"sign sgn", sign},
      {"floor", floor},
      {"ceil", ceil},
      {"trunc fix", trunc},
      {"round", roundedTo},
      {"frac", [](const Call& n) { return n.self() - trunc(n.self()); }},
      {"square", square},
      {"reciprocal", reciprocal},
      {"sqrt", sqrt},
      {"rsqrt", rsqrt},
      {"exp", exp},
      {"exp2", [](const Call& n) { return exp(floating(n.self()) * std::numbers::ln2); }},
      {"expm1 special_expm1", expm1},
      {"log", log},
      {"log1p special_log1p", log1p},
      {"log2", log2},
      {"log10", log10},
      {"logit special_logit", logit},
      {"sin", sin},
      {"cos", cos},
      {"tan", tan},
      {"asin arcsin", asin},
      {"acos arccos", acos},
      {"atan arctan", atan},
      {"sinh", sinh},
      {"cosh", cosh},
      {"tanh", tanh},
      {"asinh arcsinh", asinh},
      {"acosh arccosh", acosh},
      {"atanh arctanh", atanh},
      {"erf special_erf", erf},
      {"erfc special_erfc", erfc},
      {"deg2rad", [](const Call& n) { return n.self() * (std::numbers::pi / 180); }},
      {"rad2deg", [](const Call& n) { return n.self() * (180 / std::numbers::pi); }},
      {"isnan", isNan},
      {"isinf", isInf},
      {"isfinite", isFinite},
      {"isneginf", [](const Call& n) { return logicalAnd(isInf(n.self()), n.self() < 0); }},
      {"isposinf", [](const Call& n) { return logicalAnd(isInf(n.self()), n.self() > 0); }},
      {"nan_to_num", withoutNan},

      {"add", [](const Call& n) { return withAlpha(n, add); }},
      {"sub subtract", [](const Call& n) { return withAlpha(n, subtract); }},
      {"rsub", [](const Call& n) { return withAlpha(n, subtract, 1); }},
      {"mul multiply", multiply},
      {"div divide true_divide", quotient},
      {"floor_divide", floorDivide},
      {"remainder", remainder},
      {"fmod", fmod},
      {"pow", power},
      {"atan2 arctan2", atan2},
      {"maximum", maximum},
      {"minimum", minimum},
      {"fmax", [](const Call& n) { return ignoringNan(n, maximum); }},
      {"fmin", [](const Call& n) { return ignoringNan(n, minimum); }},
      {"hypot", [](const Call& n) { return sqrt(square(n.self()) + square(n.tensor(1))); }},
      {"logaddexp",
       [](const Call& n) {
         return logSumExp(stack({n.self() + zerosLike(n.tensor(1)), n.tensor(1) + zerosLike(n.self())}, -1),
                          {-1});
       }},
      {"xlogy",
       [](const Call& n) { return n.self() * log(where(equal(n.self(), 0), 1, n.as(1, n.self().dtype()))); }},
      {"addcmul", [](const Call& n) { return n.self() + scaledBy(n, "value", n.tensor(1) * n.tensor(2)); }},
      {"addcdiv", [](const Call& n) { return n.self() + scaledBy(n, "value", n.tensor(1) / n.tensor(2)); }},
      {"lerp", [](const Call& n) { return n.self() + n.as(2, n.self().dtype()) * (n.tensor(1) - n.self()); }},
      {"clamp clip clamp_min clamp_max", clamped},
      {"where", chosen},
      {"masked_fill",
       [](const Call& n) { return where(n.as(1, DType::Bool), n.as(2, n.self().dtype()), n.self()); }},

      {"eq", equal},
      {"ne not_equal", notEqual},
      {"lt less", less},
      {"le less_equal", lessEqual},
      {"gt greater", greater},
      {"ge greater_equal", greaterEqual},
      {"isclose", closeness},
      {"logical_not", logicalNot},
      {"logical_and", logicalAnd},
      {"logical_or", logicalOr},
      {"logical_xor", logicalXor},
      {"bitwise_not", bitwiseNot},
      {"bitwise_and __and__ __iand__", bitwiseAnd},
      {"bitwise_or __or__ __ior__", bitwiseOr},
      {"bitwise_xor __xor__ __ixor__", bitwiseXor},
      {"bitwise_left_shift __lshift__", shiftLeft},
      {"bitwise_right_shift __rshift__", shiftRight},

      {"relu", relu},
      {"relu6", relu6},
      {"sigmoid special_expit", sigmoid},
      {"silu", silu},
      {"mish", mish},
      {"selu", selu},
      {"log_sigmoid", logSigmoid},
      {"hardswish", hardSwish},
      {"hardsigmoid", [](const Call& n) { return hardSigmoid(n.self()); }},
      {"hardtanh",
       [](const Call& n) { return hardtanh(n.self(), n.real("min_val", -1), n.real("max_val", 1)); }},
      {"gelu",
       [](const Call& n) { return n.text("approximate") == "tanh" ? geluTanh(n.self()) : gelu(n.self()); }},
      {"leaky_relu", [](const Call& n) { return leakyRelu(n.self(), n.real("negative_slope", 0.01)); }},
      {"rrelu rrelu_with_noise", meanSlope, "always with the mean slope"},
      {"rrelu_with_noise_functional", [](const Call& n) { return Value(VARPS{meanSlope(n), n.tensor(1)}); },
       "always with the mean slope"},
      {"prelu", [](const Call& n) { return prelu(n.self(), n.tensor(1)); }},
      {"_prelu_kernel", [](const Call& n) { return where(n.self() > 0, n.self(), n.self() * n.tensor(1)); }},
      {"elu", scaledElu},
      {"celu", [](const Call& n) { return celu(n.self(), n.real("alpha", 1)); }},
      {"softplus",
       [](const Call& n) { return softplus(n.self(), n.real("beta", 1), n.real("threshold", 20)); }},
      {"hardshrink", [](const Call& n) { return hardShrink(n.self(), n.real("lambd", 0.5)); }},
      {"softshrink", [](const Call& n) { return softShrink(n.self(), n.real("lambd", 0.5)); }},
      {"threshold", [](const Call& n) { return threshold(n.self(), n.real(1), n.real(2)); }},
      {"glu", [](const Call& n) { return glu(n.self(), n.integer("dim", -1)); }},
  };
}

}  // namespace lz::torch_reader
