// Converters of element-wise ops, activations and reductions.
#include "formats/mnn/node.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reduction.hpp"

namespace lz::mnn_reader {
namespace {

/// The entry for a code in a table that has null for those that are not supported.
template <typename Function, size_t Count>
Function* chosen(Function* const (&functions)[Count], int64_t code) {
  if (code < 0 || code >= static_cast<int64_t>(Count) || functions[code] == nullptr)
    fail<FileError>("its operation ", code, " is not supported");
  return functions[code];
}

VARP roundedOutwards(const VARP& x) { return sign(x) * floor(abs(x) + 0.5); }
VARP smoothRelu(const VARP& x) { return softplus(x); }
VARP erfComplement(const VARP& x) { return 1 - erf(x); }

VARP unaryOp(Node& n) {
  static constexpr VARP (*kOps[])(const VARP&) = {
      abs,      negative,   floor,         ceil,    square, sqrt,    rsqrt, exp,
      log,      sin,        cos,           tan,     asin,   acos,    atan,  reciprocal,
      log1p,    smoothRelu, acosh,         sinh,    asinh,  atanh,   sign,  roundedOutwards,
      cosh,     erf,        erfComplement, nullptr, expm1,  sigmoid, tanh,  hardSwish,
      geluTanh, gelu,       silu};
  return chosen(kOps, n.settings().integer(0))(n.input());
}

VARP quotient(const Operand& a, const Operand& b) {
  return isFloating(a.variable()->dtype()) || isFloating(b.variable()->dtype()) ? a / b : truncDivide(a, b);
}
VARP modulus(const Operand& a, const Operand& b) {
  return isFloating(a.variable()->dtype()) ? fmod(a, b) : remainder(a, b);
}
VARP squaredDifference(const Operand& a, const Operand& b) { return square(a - b); }

VARP binaryOp(Node& n) {
  static constexpr VARP (*kOps[])(const Operand&, const Operand&) = {
      add,        subtract,     multiply,  quotient,    nullptr,
      nullptr,    pow,          quotient,  minimum,     maximum,
      greater,    greaterEqual, less,      floorDivide, squaredDifference,
      equal,      lessEqual,    remainder, nullptr,     modulus,
      atan2,      logicalOr,    notEqual,  bitwiseAnd,  bitwiseOr,
      bitwiseXor, logicalXor,   shiftLeft, shiftRight};
  const VARP y = chosen(kOps, n.settings().integer(0))(n.input(0), n.input(1));
  return n.settings().integer(2) == 1 ? relu(y) : y;
}

VARP eltwise(Node& n) {
  static constexpr VARP (*kOps[])(const Operand&, const Operand&) = {multiply, add, maximum, subtract};
  const std::vector<double> factors = n.settings().array(1, DType::Float32).toVector<double>();
  const auto term = [&](size_t i) {
    return i < factors.size() && factors[i] != 1 ? n.input(i) * factors[i] : n.input(i);
  };
  VARP result = term(0);
  for (size_t i = 1; n.has(i); ++i) result = chosen(kOps, n.settings().code(0))(result, term(i));
  return result;
}

VARP absoluteSum(const VARP& x, const Ints& axes, bool keep) { return sum(abs(x), axes, keep); }
VARP squareSum(const VARP& x, const Ints& axes, bool keep) { return sum(square(x), axes, keep); }

VARP reduction(Node& n) {
  static constexpr VARP (*kOps[])(const VARP&, const Ints&, bool) = {sum,  absoluteSum, squareSum, mean, amax,
                                                                     amin, prod,        any,       all};
  const Table& settings = n.settings();
  return chosen(kOps, settings.code(0))(n.input(), n.has(1) ? n.knownInput(1) : settings.ints(1),
                                        settings.flag(3));
}

VARP rectified(Node& n) {
  const double slope = n.settings().real(0);
  return slope == 0 ? relu(n.input()) : leakyRelu(n.input(), slope);
}

VARP clipped(Node& n) {
  const double low = n.settings().real(0);
  const double high = n.settings().real(1, 6);
  if (!isFloating(n.input().dtype())) return cast(clip(n.input(), low, high), DType::Int64);
  return low == 0 && high == 6 ? relu6(n.input()) : hardtanh(n.input(), low, high);
}

VARP slopesApplied(Node& n) {
  const Tensor slopes = n.floats(1);
  return prelu(n.input(), n.weight("weight", slopes, slopes.shape()));
}

VARP converted(Node& n) {
  const DType dtype = dtypeOfCode(n.settings().integer(1));
  if (dtype == DType::Bool) return truthOf(n.input());
  return cast(n.input(), isFloating(dtype) ? DType::Float32 : byteSize(dtype) == 1 ? dtype : DType::Int64);
}

VARP cumulated(Node& n) {
  return cumsum(n.input(), n.knownInteger(1, 0), {n.settings().flag(0), n.settings().flag(1)});
}

}  // namespace

NodeRows arithmeticOps() {
  return {
      {"BinaryOp", binaryOp},
      {"Cast", converted},
      {"CastLike", [](Node& n) { return cast(n.input(0), n.input(1).dtype()); }},
      {"Eltwise", eltwise},
      {"Select", [](Node& n) { return where(truthOf(n.input(0)), n.input(1), n.input(2)); }},
      {"UnaryOp", unaryOp, "all but the inverse of erf"},

      {"ELU", [](Node& n) { return elu(n.input(), n.settings().real(0)); }},
      {"PReLU", slopesApplied},
      {"ReLU", rectified},
      {"ReLU6", clipped},
      {"Selu", [](Node& n) { return elu(n.input(), n.settings().real(1)) * n.settings().real(0); }},
      {"Sigmoid", [](Node& n) { return sigmoid(n.input()); }},
      {"TanH", [](Node& n) { return tanh(n.input()); }},
      {"Threshold", [](Node& n) { return cast(n.input() > n.settings().real(0), DType::Float32); }},

      {"CumSum", cumulated},
      {"Reduction", reduction},
      {"Softmax", [](Node& n) { return softmax(n.input(), n.settings().integer(0)); }},
  };
}

}  // namespace lz::mnn_reader
