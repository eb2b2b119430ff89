// Rows for the element-wise ops and the activations: every dtype, broadcasts, and special values.
#include <cmath>
#include <numbers>

#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "tests/ops/naive.hpp"

namespace lz::test {
namespace {

struct Unary {
  std::string name;
  VARP (*op)(const VARP&);
  double (*reference)(double);
  double low = -3;
  double high = 3;
};

struct Binary {
  std::string name;
  VARP (*op)(const Operand&, const Operand&);
  double (*reference)(double, double);
  /// The lower ends of the operands' ranges.
  double firstLow = -3;
  double secondLow = -3;
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softened(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double clamped(double x, double low, double high) {
  return std::isnan(x) ? x : std::min(std::max(x, low), high);
}
double truth(bool value) { return value ? 1 : 0; }
int64_t whole(double x) { return static_cast<int64_t>(x); }
double real(int64_t x) { return static_cast<double>(x); }

/// `x` as a small integer dtype holds it.
double wrapped(double x, DType dtype) {
  return isFloating(dtype) ? x : Tensor::scalar(whole(x), DType::Int64).to(dtype).item<double>();
}

OpCase unaryRow(const Unary& f, const std::string& variant, Input input, int gradientOrder = 2) {
  return {f.name + "/" + variant,
          {std::move(input)},
          [f](const VARPS& x) { return f.op(x[0]); },
          [f](const Arrays& x) { return mapped(x[0], f.reference); },
          gradientOrder};
}

OpCase binaryRow(const Binary& f, const std::string& variant, Input a, Input b, int gradientOrder = 2) {
  return {f.name + "/" + variant,
          {std::move(a), std::move(b)},
          [f](const VARPS& x) { return f.op(x[0], x[1]); },
          [f](const Arrays& x) {
            return broadcastMap(x, [f](const Numbers& v) { return f.reference(v[0], v[1]); });
          },
          gradientOrder};
}

void addFloating(OpCases& rows, const Unary& f) {
  rows.push_back(unaryRow(f, "odd", reals({3, 37}, f.low, f.high)));
  rows.push_back(unaryRow(f, "empty", reals({0, 3})));
  rows.push_back(unaryRow(f, "float16", reals({19}, f.low, f.high, DType::Float16), 0));
  rows.push_back(unaryRow(f, "bfloat16", reals({19}, f.low, f.high, DType::BFloat16), 0));
  rows.push_back(unaryRow(f, "small", given({5}, {0, -0.0, 1e-20, -1e-4, kNan}), 0));
}

void addSpecial(OpCases& rows, const Unary& f) {
  rows.push_back(
      unaryRow(f, "special", given({9}, {kInfinity, -kInfinity, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5}), 0));
  rows.push_back(unaryRow(f, "far", given({4}, {80, -80, 25, -25}), 0));
}

/// Those that give floats for integers too.
std::vector<Unary> realFunctions() {
  return {{"reciprocal", reciprocal, [](double x) { return 1 / x; }, 0.5},
          {"sqrt", sqrt, std::sqrt, 0.1},
          {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.1},
          {"exp", exp, std::exp},
          {"expm1", expm1, std::expm1},
          {"log", log, std::log, 0.1},
          {"log1p", log1p, std::log1p, -0.9},
          {"log2", log2, std::log2, 0.1},
          {"log10", log10, std::log10, 0.1},
          {"sin", sin, std::sin, -20, 20},
          {"cos", cos, std::cos, -20, 20},
          {"tan", tan, std::tan, -1.3, 1.3},
          {"asin", asin, std::asin, -0.9, 0.9},
          {"acos", acos, std::acos, -0.9, 0.9},
          {"atan", atan, std::atan},
          {"sinh", sinh, std::sinh},
          {"cosh", cosh, std::cosh},
          {"tanh", tanh, std::tanh},
          {"asinh", asinh, std::asinh},
          {"acosh", acosh, std::acosh, 1.1},
          {"atanh", atanh, std::atanh, -0.9, 0.9},
          {"erf", erf, std::erf, -5, 5},
          {"erfc", erfc, std::erfc, -5, 5},
          {"sigmoid", sigmoid, logistic, -8, 8}};
}

/// Those that keep an integer dtype, or give bools.
std::vector<Unary> exactFunctions() {
  return {{"negative", negative, [](double x) { return -x; }},
          {"abs", abs, std::fabs},
          {"sign", sign, [](double x) { return truth(x > 0) - truth(x < 0); }},
          {"floor", floor, std::floor},
          {"ceil", ceil, std::ceil},
          {"round", round, std::nearbyint},
          {"trunc", trunc, std::trunc},
          {"square", square, [](double x) { return x * x; }},
          {"relu", relu, [](double x) { return clamped(x, 0, kInfinity); }},
          {"relu6", relu6, [](double x) { return clamped(x, 0, 6); }, -3, 9},
          {"hardtanh", [](const VARP& x) { return hardtanh(x); }, [](double x) { return clamped(x, -1, 1); }},
          {"isNan", isNan, [](double x) { return truth(std::isnan(x)); }},
          {"isInf", isInf, [](double x) { return truth(std::isinf(x)); }},
          {"isFinite", isFinite, [](double x) { return truth(std::isfinite(x)); }},
          {"logicalNot", logicalNot, [](double x) { return truth(x == 0); }}};
}

std::vector<Unary> activations() {
  using std::numbers::pi;
  return {{"leakyRelu", [](const VARP& x) { return leakyRelu(x, 0.2); },
           [](double x) { return x > 0 ? x : 0.2 * x; }},
          {"elu", [](const VARP& x) { return elu(x, 0.7); },
           [](double x) { return x > 0 ? x : 0.7 * std::expm1(x); }},
          {"celu", [](const VARP& x) { return celu(x, 2); },
           [](double x) { return x > 0 ? x : 2 * std::expm1(x / 2); }},
          {"selu", selu,
           [](double x) { return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * std::expm1(x)); }},
          {"gelu", gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
          {"geluTanh", geluTanh,
           [](double x) { return x * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x))) / 2; }},
          {"silu", silu, [](double x) { return x * logistic(x); }},
          {"mish", mish, [](double x) { return x * std::tanh(softened(x)); }},
          {"softplus", [](const VARP& x) { return softplus(x, 2, 4); },
           [](double x) { return x > 2 ? x : softened(2 * x) / 2; }},
          {"softsign", softsign, [](double x) { return x / (1 + std::abs(x)); }},
          {"logSigmoid", logSigmoid, [](double x) { return -softened(-x); }},
          {"hardSigmoid", [](const VARP& x) { return hardSigmoid(x); },
           [](double x) { return clamped(x + 3, 0, 6) / 6; }, -5, 5},
          {"hardSwish", hardSwish, [](double x) { return x * clamped(x + 3, 0, 6) / 6; }, -5, 5},
          {"hardShrink", [](const VARP& x) { return hardShrink(x); },
           [](double x) { return std::abs(x) <= 0.5 ? 0 : x; }},
          {"softShrink", [](const VARP& x) { return softShrink(x); },
           [](double x) { return x - clamped(x, -0.5, 0.5); }},
          {"tanhShrink", tanhShrink, [](double x) { return x - std::tanh(x); }},
          {"threshold", [](const VARP& x) { return threshold(x, 1, -7); },
           [](double x) { return x <= 1 ? -7 : x; }}};
}

void addUnary(OpCases& rows) {
  for (const Unary& f : realFunctions()) {
    addFloating(rows, f);
    addSpecial(rows, f);
    rows.push_back(unaryRow(f, "int32", integers({7}, 0, 5, DType::Int32)));
    rows.back().dtype = DType::Float32;
  }
  for (const Unary& f : exactFunctions()) {
    addFloating(rows, f);
    addSpecial(rows, f);
    for (const DType dtype : {DType::Int64, DType::Int32, DType::Int16, DType::Int8}) {
      rows.push_back(unaryRow(f, label(dtype), anyOf({41}, dtype)));
    }
  }
  for (const Unary& f : activations()) {
    addFloating(rows, f);
    rows.push_back(unaryRow(f, "far", given({4}, {200, -200, 30, -30})));
  }
  for (const Unary& f : {Unary{"sin", sin, std::sin}, Unary{"cos", cos, std::cos}}) {
    rows.push_back(unaryRow(f, "huge", given({4}, {1e5, -3e6, 1e10, 1e30}), 0));
  }
  rows.push_back(unaryRow({"bitwiseNot", bitwiseNot, [](double x) { return -x - 1; }}, "int16",
                          anyOf({9}, DType::Int16)));
  rows.push_back(unaryRow({"bitwiseNot", bitwiseNot, [](double x) { return 1 - x; }}, "bool", bools({9})));
  rows.push_back(unaryRow({"negative", negative, [](double x) { return wrapped(-x, DType::UInt8); }}, "wraps",
                          anyOf({9}, DType::UInt8)));
}

std::vector<Binary> arithmetic() {
  return {{"add", add, [](double a, double b) { return a + b; }},
          {"subtract", subtract, [](double a, double b) { return a - b; }},
          {"multiply", multiply, [](double a, double b) { return a * b; }},
          {"maximum", maximum, [](double a, double b) { return a > b || std::isnan(a) ? a : b; }},
          {"minimum", minimum, [](double a, double b) { return a < b || std::isnan(a) ? a : b; }}};
}

std::vector<Binary> divisions() {
  return {{"floorDivide", floorDivide, [](double a, double b) { return std::floor(a / b); }, -3, 1},
          {"truncDivide", truncDivide, [](double a, double b) { return std::trunc(a / b); }, -3, 1},
          {"remainder", remainder, [](double a, double b) { return a - b * std::floor(a / b); }, -3, 1},
          {"fmod", fmod, std::fmod, -3, 1}};
}

std::vector<Binary> realOperators() {
  return {{"divide", divide, [](double a, double b) { return a / b; }, -3, 1},
          {"pow", pow, std::pow, 0.5},
          {"atan2", atan2, std::atan2}};
}

std::vector<Binary> predicates() {
  return {{"equal", equal, [](double a, double b) { return truth(a == b); }},
          {"notEqual", notEqual, [](double a, double b) { return truth(a != b); }},
          {"less", less, [](double a, double b) { return truth(a < b); }},
          {"lessEqual", lessEqual, [](double a, double b) { return truth(a <= b); }},
          {"greater", greater, [](double a, double b) { return truth(a > b); }},
          {"greaterEqual", greaterEqual, [](double a, double b) { return truth(a >= b); }},
          {"logicalAnd", logicalAnd, [](double a, double b) { return truth(a != 0 && b != 0); }},
          {"logicalOr", logicalOr, [](double a, double b) { return truth(a != 0 || b != 0); }},
          {"logicalXor", logicalXor, [](double a, double b) { return truth((a != 0) != (b != 0)); }}};
}

std::vector<Binary> bitOperators() {
  return {{"bitwiseAnd", bitwiseAnd, [](double a, double b) { return real(whole(a) & whole(b)); }},
          {"bitwiseOr", bitwiseOr, [](double a, double b) { return real(whole(a) | whole(b)); }},
          {"bitwiseXor", bitwiseXor, [](double a, double b) { return real(whole(a) ^ whole(b)); }},
          {"shiftLeft", shiftLeft, [](double a, double b) { return a * std::exp2(b); }, -9, 0},
          {"shiftRight", shiftRight, [](double a, double b) { return std::floor(a / std::exp2(b)); }, -9, 0}};
}

void addBroadcasts(OpCases& rows, const Binary& f) {
  const std::vector<std::pair<Shape, Shape>> shapes{
      {{3, 37}, {3, 37}}, {{2, 1, 5}, {3, 1}}, {{}, {5}}, {{0, 4}, {4}}};
  for (const auto& [a, b] : shapes) {
    rows.push_back(
        binaryRow(f, label(a) + "_" + label(b), reals(a, f.firstLow, 3), reals(b, f.secondLow, 3)));
  }
  rows.push_back({f.name + "/number",
                  {reals({7}, 0.5, 3)},
                  [f](const VARPS& x) { return VARPS{f.op(x[0], 1.5), f.op(2, x[0])}; },
                  [f](const Arrays& x) {
                    return Arrays{mapped(x[0], [f](double a) { return f.reference(a, 1.5); }),
                                  mapped(x[0], [f](double b) { return f.reference(2, b); })};
                  }});
}

void addSpecialPairs(OpCases& rows, const Binary& f) {
  const Numbers special{0, -0.0, 1, -1, 2, -3, 0.5, kInfinity, -kInfinity, kNan};
  rows.push_back(binaryRow(f, "special", given({10, 1}, special), given({10}, special), 0));
}

void addIntegers(OpCases& rows, const Binary& f, bool givesBools = false) {
  for (const DType dtype : allDTypes()) {
    if (!isInteger(dtype) && !givesBools) continue;
    OpCase row = binaryRow(f, label(dtype), anyOf({5, 1}, dtype),
                           integers({23}, std::max(f.secondLow, 0.0), 7, dtype), 0);
    row.dtype = givesBools ? DType::Bool : dtype;
    row.reference = [plain = row.reference, dtype = *row.dtype](const Arrays& x) {
      return mapped(plain(x)[0], [dtype](double value) { return wrapped(value, dtype); });
    };
    rows.push_back(row);
  }
}

void addBinary(OpCases& rows) {
  for (const Binary& f : arithmetic()) {
    addBroadcasts(rows, f);
    addSpecialPairs(rows, f);
    addIntegers(rows, f);
    rows.push_back(binaryRow(f, "bfloat16", reals({33}, -2, 2, DType::BFloat16),
                             reals({33}, -2, 2, DType::BFloat16), 0));
    rows.back().dtype = DType::BFloat16;
    rows.push_back(binaryRow(f, "promotes", integers({4, 1}, -9, 9, DType::Int8), reals({5})));
    rows.back().dtype = DType::Float32;
  }
  for (const Binary& f : divisions()) {
    addBroadcasts(rows, f);
    addIntegers(rows, f);
    for (const DType dtype : {DType::Int32, DType::Float32}) {
      rows.push_back(binaryRow(f, "signs_" + label(dtype), given({5, 1}, {7, -7, 6, -6, 0}, dtype),
                               given({3}, {3, -3, -1}, dtype), 0));
    }
  }
  for (const Binary& f : realOperators()) {
    addBroadcasts(rows, f);
    addSpecialPairs(rows, f);
  }
  for (const Binary& f : predicates()) {
    addSpecialPairs(rows, f);
    addIntegers(rows, f, true);
  }
  for (const Binary& f : bitOperators()) addIntegers(rows, f);

  const Binary product = arithmetic()[2];
  const Binary power = realOperators()[1];
  rows.push_back(binaryRow(product, "channels", reals({3, 17, 23, 29}), reals({17, 1, 1}), 1));
  rows.push_back(binaryRow(product, "rows", reals({700, 67}), reals({67}), 1));
  rows.push_back(binaryRow(power, "int64", integers({9, 1}, -4, 5), integers({7}, 0, 9)));
  rows.push_back(binaryRow(realOperators()[0], "int64", integers({9, 1}, -4, 5), integers({7}, 1, 9)));
  rows.back().dtype = DType::Float32;
  for (const double exponent : {0.0, 1.0, 2.0, 3.0, -1.0, -2.0, 0.5, -0.5}) {
    rows.push_back(
        {"pow/by" + std::to_string(exponent),
         {reals({9}, exponent < 0 || exponent == 0.5 ? 0.3 : -2, 2)},
         [=](const VARPS& x) { return pow(x[0], exponent); },
         [=](const Arrays& x) { return mapped(x[0], [=](double a) { return std::pow(a, exponent); }); }});
  }
  rows.push_back(
      {"multiply/wraps",
       {given({3}, {127, -128, 100}, DType::Int8), given({2}, {2147483647, -2147483648.0}, DType::Int32)},
       [](const VARPS& x) { return VARPS{x[0] * 2, x[1] + 1, (x[0] + 100) > 0}; },
       [](const Arrays&) {
         return Arrays{{{3}, {-2, 0, -56}}, {{2}, {-2147483648.0, -2147483647}}, {{3}, {0, 0, 0}}};
       }});
}

void addSelections(OpCases& rows) {
  for (const DType dtype : allDTypes()) {
    rows.push_back({"where/" + label(dtype),
                    {bools({3, 1, 21}), anyOf({4, 21}, dtype), anyOf({4, 1}, dtype)},
                    [](const VARPS& x) { return where(x[0], x[1], x[2]); },
                    [](const Arrays& x) {
                      return broadcastMap(x, [](const Numbers& v) { return v[0] != 0 ? v[1] : v[2]; });
                    }});
    rows.push_back({"cast/from_" + label(dtype),
                    {anyOf({35}, dtype, 0)},
                    [](const VARPS& x) {
                      VARPS all;
                      for (const DType to : allDTypes()) all.push_back(cast(x[0], to));
                      return all;
                    },
                    [](const Arrays& x) {
                      Arrays all;
                      for (const DType to : allDTypes()) {
                        all.push_back(mapped(x[0], [to](double v) {
                          return to == DType::Bool ? truth(v != 0) : isInteger(to) ? std::trunc(v) : v;
                        }));
                      }
                      return all;
                    },
                    dtype == DType::Float64 ? 1 : 0});
  }
  rows.push_back({"clip/variables",
                  {reals({5, 9}), reals({9}, -1, 0), reals({5, 1}, 0, 1)},
                  [](const VARPS& x) { return clip(x[0], x[1], x[2]); },
                  [](const Arrays& x) {
                    return broadcastMap(x, [](const Numbers& v) { return clamped(v[0], v[1], v[2]); });
                  }});
  rows.push_back(unaryRow(
      {"clip", [](const VARP& x) { return clip(x, {}, 0.5); }, [](double x) { return std::min(x, 0.5); }},
      "above", reals({17})));
  rows.push_back({"prelu/channels",
                  {reals({2, 3, 5}), reals({3})},
                  [](const VARPS& x) { return prelu(x[0], x[1]); },
                  [](const Arrays& x) {
                    return broadcastMap({x[0], {{3, 1}, x[1].values}},
                                        [](const Numbers& v) { return v[0] > 0 ? v[0] : v[0] * v[1]; });
                  }});
  rows.push_back({"glu/last",
                  {reals({3, 4})},
                  [](const VARPS& x) { return glu(x[0]); },
                  [](const Arrays& x) {
                    return alongAxis(x[0], 1, 2, [](const Numbers& v) {
                      return Numbers{v[0] * logistic(v[2]), v[1] * logistic(v[3])};
                    });
                  }});
}

}  // namespace

OpCases elementwiseCases() {
  OpCases rows;
  addUnary(rows);
  addBinary(rows);
  addSelections(rows);
  return rows;
}

}  // namespace lz::test
