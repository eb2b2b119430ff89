// Converters of activations, element-wise arithmetic and reductions.
#include <cmath>
#include <limits>

#include "core/shape_math.hpp"
#include "formats/ncnn/layer.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reduction.hpp"

namespace lz::ncnn_reader {
namespace {

VARP rectified(const VARP& x, double slope) { return slope == 0 ? relu(x) : leakyRelu(x, slope); }

VARP clipped(const VARP& x, double low, double high) {
  return low == 0 && high == 6 ? relu6(x) : hardtanh(x, low, high);
}

VARP hardSwished(const VARP& x, double slope, double offset) {
  const bool isUsual = std::abs(slope * 6 - 1) < 1e-7 && offset == 0.5;
  return isUsual ? hardSwish(x) : x * hardSigmoid(x, slope, offset);
}

VARP scaled(const VARP& x, double factor) { return factor == 1 ? x : x * factor; }

/// Parameter 2 plus `x` times parameter 1.
VARP shifted(Layer& l) {
  const VARP x = scaled(l.input(), l.real(1, 1));
  return l.real(2) == 0 ? x : x + l.real(2);
}

/// The logarithm of the base in parameter 0, for which -1 means e.
double logOfBase(Layer& l) { return l.real(0, -1) == -1 ? 1 : std::log(l.real(0)); }

VARP unaryOp(Layer& l) {
  static constexpr VARP (*kOps[])(const VARP&) = {
      abs,  negative,   floor, ceil,  square, sqrt,  rsqrt, exp,   log,  sin,   cos,  tan,   asin,  acos,
      atan, reciprocal, tanh,  log10, round,  trunc, sign,  expm1, sinh, asinh, cosh, acosh, atanh, log1p};
  return kOps[l.choice(0, std::ssize(kOps))](l.input());
}

VARP logAddExp(const Operand& a, const Operand& b) { return maximum(a, b) + log1p(exp(-abs(a - b))); }

/// The blob with fewer dimensions lines up with the outer ones of the other, except that a vector which does
/// not fit there runs along the innermost.
VARP linedUp(const VARP& x, const VARP& other) {
  if (x.rank() >= other.rank()) return x;
  const int64_t length = extentOf(x, -1);
  const int64_t outer = extentOf(other, 1);
  const bool isInner = dimsOf(x) == 1 && length != kFree && length != outer &&
                       (outer != kFree || length == extentOf(other, -1));
  return isInner ? withDims(x, dimsOf(other)) : withTrailingAxes(x, other.rank() - x.rank());
}

VARP binaryOp(Layer& l) {
  struct Choice {
    VARP (*function)(const Operand&, const Operand&);
    bool isReversed = false;
  };
  static constexpr Choice kOps[] = {{add},
                                    {subtract},
                                    {multiply},
                                    {divide},
                                    {maximum},
                                    {minimum},
                                    {pow},
                                    {subtract, true},
                                    {divide, true},
                                    {pow, true},
                                    {atan2},
                                    {atan2, true},
                                    {fmod},
                                    {fmod, true},
                                    {logAddExp},
                                    {floorDivide},
                                    {floorDivide, true},
                                    {remainder},
                                    {remainder, true}};
  const auto [function, isReversed] = kOps[l.choice(0, std::ssize(kOps))];
  const double number = l.real(2);
  if (l.flag(1)) return isReversed ? function(number, l.input()) : function(l.input(), number);
  const VARP a = linedUp(l.input(0), l.input(1));
  const VARP b = linedUp(l.input(1), l.input(0));
  return isReversed ? function(b, a) : function(a, b);
}

VARP eltwise(Layer& l) {
  static constexpr VARP (*kOps[])(const Operand&, const Operand&) = {multiply, add, maximum};
  const int64_t op = l.choice(0, std::ssize(kOps));
  const std::vector<double> factors = l.reals(1);
  if (!factors.empty() && factors.size() != l.inputs().size())
    fail<FileError>("it needs a factor for each input");
  const auto term = [&](size_t i) {
    return scaled(l.input(i), op == 1 && !factors.empty() ? factors[i] : 1);
  };
  VARP result = term(0);
  for (size_t i = 1; i < l.inputs().size(); ++i) result = kOps[op](result, term(i));
  return result;
}

/// Old converters numbered axes in another way, and left a flag unset.
void requireNewAxes(bool hasFlag, bool namesAxis) {
  if (namesAxis && !hasFlag) fail<FileError>("an old converter wrote its axes; convert the model again");
}

VARP reduced(int64_t op, const VARP& x, const Ints& axes, bool keep) {
  enum : uint8_t { Sum, AbsSum, SquareSum, Mean, Max, Min, Product, L1, L2, LogSum };
  switch (op) {
    case Sum:
      return sum(x, axes, keep);
    case AbsSum:
    case L1:
      return sum(abs(x), axes, keep);
    case SquareSum:
      return sum(square(x), axes, keep);
    case Mean:
      return mean(x, axes, keep);
    case Max:
      return amax(x, axes, keep);
    case Min:
      return amin(x, axes, keep);
    case Product:
      return prod(x, axes, keep);
    case L2:
      return vectorNorm(x, 2, axes, keep);
    case LogSum:
      return log(sum(x, axes, keep));
    default:
      return logSumExp(x, axes, keep);
  }
}

VARP reduction(Layer& l) {
  const VARP& x = l.input();
  const Ints named = l.ints(3);
  requireNewAxes(l.flag(5), !named.empty());
  const Ints axes = axesOf(x, l.flag(1, true) || named.empty() ? allAxes(dimsOf(x)) : named);
  return withDims(scaled(reduced(l.choice(0, 11), x, axes, l.flag(4)), l.real(2, 1)), 1);
}

VARP shrunk(Layer& l) {
  const VARP& x = l.input();
  return where(abs(x) > l.real(1, 0.5), x - sign(x) * l.real(0), 0);
}

/// Between float32, float16 and bfloat16 it only changes how ncnn stores a blob.
VARP converted(Layer& l) {
  constexpr int64_t kInt8 = 3;
  if (l.choice(0, 5) == kInt8 || l.choice(1, 5) == kInt8) fail<FileError>("int8 blobs are not supported");
  return l.input();
}

}  // namespace

VARP fusedActivation(Layer& layer, const VARP& x) {
  enum : uint8_t { None, Relu, LeakyRelu, Clip, Sigmoid, Mish, HardSwish, Count };
  const std::vector<double> settings = layer.reals(10);
  const auto setting = [&](size_t i) {
    if (i >= settings.size()) fail<FileError>("its activation lacks a value in parameter 10");
    return settings[i];
  };
  switch (layer.choice(9, Count)) {
    case None:
      return x;
    case Relu:
      return relu(x);
    case LeakyRelu:
      return rectified(x, setting(0));
    case Clip:
      return clipped(x, setting(0), setting(1));
    case Sigmoid:
      return sigmoid(x);
    case Mish:
      return mish(x);
    default:
      return hardSwished(x, setting(0), setting(1));
  }
}

LayerRows arithmeticLayers() {
  static constexpr double kLargest = std::numeric_limits<float>::max();
  return {
      {"AbsVal", [](Layer& l) { return abs(l.input()); }},
      {"BNLL", [](Layer& l) { return softplus(l.input()); }},
      {"CELU", [](Layer& l) { return celu(l.input(), l.real(0, 1)); }},
      {"Clip", [](Layer& l) { return clipped(l.input(), l.real(0, -kLargest), l.real(1, kLargest)); }},
      {"ELU", [](Layer& l) { return elu(l.input(), l.real(0, 0.1)); }},
      {"Erf", [](Layer& l) { return erf(l.input()); }},
      {"GELU", [](Layer& l) { return l.flag(0) ? geluTanh(l.input()) : gelu(l.input()); }},
      {"GLU", [](Layer& l) { return glu(l.input(), l.axis(0)); }},
      {"HardSigmoid", [](Layer& l) { return hardSigmoid(l.input(), l.real(0, 0.2), l.real(1, 0.5)); }},
      {"HardSwish", [](Layer& l) { return hardSwished(l.input(), l.real(0, 0.2), l.real(1, 0.5)); }},
      {"Mish", [](Layer& l) { return mish(l.input()); }},
      {"PReLU", [](Layer& l) { return prelu(l.input(), l.readWeight("weight", {l.positive(0)})); }},
      {"ReLU", [](Layer& l) { return rectified(l.input(), l.real(0)); }},
      {"SELU", [](Layer& l) { return elu(l.input(), l.real(0, 1.67326324)) * l.real(1, 1.050700987); }},
      {"Shrink", shrunk},
      {"Sigmoid", [](Layer& l) { return sigmoid(l.input()); }},
      {"Softplus", [](Layer& l) { return softplus(l.input()); }},
      {"Swish", [](Layer& l) { return silu(l.input()); }},
      {"TanH", [](Layer& l) { return tanh(l.input()); }},
      {"Threshold", [](Layer& l) { return cast(l.input() > l.real(0), DType::Float32); }},

      {"BinaryOp", binaryOp},
      {"Cast", converted, "between floating-point types; values stay float32"},
      {"Dropout", [](Layer& l) { return scaled(l.input(), l.real(0, 1)); }, "a fixed scale, in training too"},
      {"Eltwise", eltwise},
      {"Exp", [](Layer& l) { return exp(scaled(shifted(l), logOfBase(l))); }},
      {"Log", [](Layer& l) { return scaled(log(shifted(l)), 1 / logOfBase(l)); }},
      {"Power", [](Layer& l) { return pow(shifted(l), l.real(0, 1)); }},
      {"UnaryOp", unaryOp},

      {"CumulativeSum", [](Layer& l) { return cumsum(l.input(), l.axis(0)); }},
      {"Reduction", reduction},
      {"Softmax",
       [](Layer& l) {
         requireNewAxes(l.flag(1), l.integer(0) != 0);
         return softmax(l.input(), l.axis(0));
       }},
  };
}

}  // namespace lz::ncnn_reader
