// Element-wise ops and casts.
#include "lazulite/grad.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

template <typename Function>
struct Row {
  const char* name;
  Function* function;
  const char* doc;
};

const Row<VARP(const VARP&)> kUnary[] = {
    {"neg", negative, "The negative."},
    {"abs", abs, "The absolute value."},
    {"sign", sign, "-1, 0 or 1."},
    {"floor", floor, "Rounds down."},
    {"ceil", ceil, "Rounds up."},
    {"round", round, "Rounds to the nearest integer; halves go to the even one."},
    {"trunc", trunc, "Rounds toward zero."},
    {"square", square, "The square."},
    {"reciprocal", reciprocal, "1 / input."},
    {"sqrt", sqrt, "The square root."},
    {"rsqrt", rsqrt, "1 / sqrt(input)."},
    {"exp", exp, "The exponential."},
    {"expm1", expm1, "exp(input) - 1, accurate near 0."},
    {"log", log, "The natural logarithm."},
    {"log1p", log1p, "log(1 + input), accurate near 0."},
    {"log2", log2, "The logarithm to base 2."},
    {"log10", log10, "The logarithm to base 10."},
    {"sin", sin, "The sine."},
    {"cos", cos, "The cosine."},
    {"tan", tan, "The tangent."},
    {"asin", asin, "The inverse sine."},
    {"acos", acos, "The inverse cosine."},
    {"atan", atan, "The inverse tangent."},
    {"sinh", sinh, "The hyperbolic sine."},
    {"cosh", cosh, "The hyperbolic cosine."},
    {"tanh", tanh, "The hyperbolic tangent."},
    {"asinh", asinh, "The inverse hyperbolic sine."},
    {"acosh", acosh, "The inverse hyperbolic cosine."},
    {"atanh", atanh, "The inverse hyperbolic tangent."},
    {"erf", erf, "The error function."},
    {"erfc", erfc, "1 - erf(input), accurate for a large input."},
    {"sigmoid", sigmoid, "1 / (1 + exp(-input))."},
    {"relu", relu, "max(input, 0)."},
    {"relu6", relu6, "Clips to [0, 6]."},
    {"isnan", isNan, "Whether each element is NaN."},
    {"isinf", isInf, "Whether each element is infinite."},
    {"isfinite", isFinite, "Whether each element is neither NaN nor infinite."},
    {"logical_not", logicalNot, "Whether each element is zero."},
    {"bitwise_not", bitwiseNot, "Flips each bit."},
    {"detach", stopGradient, "The same value, through which no gradient flows."},
};

const Row<VARP(const Operand&, const Operand&)> kBinary[] = {
    {"add", add, "input + other."},
    {"sub", subtract, "input - other."},
    {"mul", multiply, "input * other."},
    {"true_divide", divide, "input / other; integers give float32."},
    {"floor_divide", floorDivide, "input // other."},
    {"remainder", remainder, "input % other, with the sign of `other`."},
    {"fmod", fmod, "The remainder with the sign of `input`."},
    {"atan2", atan2, "The angle of the point (other, input)."},
    {"maximum", maximum, "The larger of each pair."},
    {"minimum", minimum, "The smaller of each pair."},
    {"eq", equal, "input == other."},
    {"ne", notEqual, "input != other."},
    {"lt", less, "input < other."},
    {"le", lessEqual, "input <= other."},
    {"gt", greater, "input > other."},
    {"ge", greaterEqual, "input >= other."},
    {"logical_and", logicalAnd, "Whether both are nonzero."},
    {"logical_or", logicalOr, "Whether either is nonzero."},
    {"logical_xor", logicalXor, "Whether exactly one is nonzero."},
    {"bitwise_and", bitwiseAnd, "input & other."},
    {"bitwise_or", bitwiseOr, "input | other."},
    {"bitwise_xor", bitwiseXor, "input ^ other."},
    {"bitwise_left_shift", shiftLeft, "input << other."},
    {"bitwise_right_shift", shiftRight, "input >> other."},
};

constexpr std::pair<const char*, const char*> kAliases[] = {
    {"negative", "neg"}, {"subtract", "sub"},     {"multiply", "mul"}, {"divide", "div"},
    {"power", "pow"},    {"not_equal", "ne"},     {"less", "lt"},      {"less_equal", "le"},
    {"greater", "gt"},   {"greater_equal", "ge"}, {"arcsin", "asin"},  {"arccos", "acos"},
    {"arctan", "atan"},  {"arctan2", "atan2"},    {"clip", "clamp"},   {"stop_gradient", "detach"},
};

constexpr std::pair<const char*, DType> kCasts[] = {
    {"float", DType::Float32},     {"double", DType::Float64}, {"half", DType::Float16},
    {"bfloat16", DType::BFloat16}, {"long", DType::Int64},     {"int", DType::Int32},
    {"bool", DType::Bool},
};

VARP divideRounding(const Operand& a, const Operand& b, const std::optional<std::string>& mode) {
  if (!mode) return divide(a, b);
  if (mode == "floor") return floorDivide(a, b);
  if (mode == "trunc") return truncDivide(a, b);
  throw Error("div: rounding_mode must be None, 'floor' or 'trunc'");
}

}  // namespace

void bindElementwiseOps(Package& package) {
  py::module_& top = package.top;
  for (const auto& [name, function, doc] : kUnary) {
    top.def(name, function, "input"_a, doc);
    package.addMethods({name});
  }
  for (const auto& [name, function, doc] : kBinary) {
    top.def(name, function, "input"_a, "other"_a, doc);
    package.addMethods({name});
  }
  top.def("pow", py::overload_cast<const Operand&, const Operand&>(pow), "input"_a, "exponent"_a,
          "input ** exponent.");
  top.def("div", divideRounding, "input"_a, "other"_a, py::kw_only(), "rounding_mode"_a = py::none(),
          "input / other, rounded if `rounding_mode` is 'floor' or 'trunc'.");
  top.def("where", where, "condition"_a, "input"_a, "other"_a,
          "`input` where the condition holds, else `other`.");
  top.def("clamp", clip, "input"_a, "min"_a = py::none(), "max"_a = py::none(),
          "Limits each element to [min, max].");
  top.def("astype", cast, "input"_a, "dtype"_a, "Converts the elements.");
  package.addMethods({"pow", "div", "clamp", "astype"});
  for (const auto& [alias, name] : kAliases) package.addAlias(alias, name);

  package.addToFunctional({"relu", "relu6", "sigmoid", "tanh"});
  package.functional.def("hardtanh", hardtanh, "input"_a, "min_val"_a = -1.0, "max_val"_a = 1.0,
                         "Clips, with no gradient at the bounds.");

  package.method("to", cast, "dtype"_a, "Converts the elements.");
  package.method(
      "type_as", [](const VARP& x, const VARP& other) { return cast(x, other.dtype()); }, "other"_a,
      "Converts to the dtype of `other`.");
  for (const auto& [name, dtype] : kCasts) {
    const std::string doc = "Converts to " + std::string(nameOf(dtype)) + ".";
    package.method(name, [dtype](const VARP& x) { return cast(x, dtype); }, doc.c_str());
  }
}

}  // namespace lz::python
