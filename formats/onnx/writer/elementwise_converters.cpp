// Element-wise ops, activations, reductions and random numbers as ONNX nodes.
#include <cmath>
#include <limits>
#include <numbers>

#include "core/ops/activation_kind.hpp"
#include "core/ops/reduction.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/onnx/writer/graph_builder.hpp"
#include "formats/onnx/writer/layer_converters.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

/// The ops that are one ONNX node over the same inputs.
constexpr std::pair<Op, std::string_view> kSameNodes[] = {
    {Op::Negative, "Neg"}, {Op::Abs, "Abs"},         {Op::Sign, "Sign"},
    {Op::Floor, "Floor"},  {Op::Ceil, "Ceil"},       {Op::Round, "Round"},
    {Op::Sqrt, "Sqrt"},    {Op::Exp, "Exp"},         {Op::Log, "Log"},
    {Op::Sin, "Sin"},      {Op::Cos, "Cos"},         {Op::Tan, "Tan"},
    {Op::Asin, "Asin"},    {Op::Acos, "Acos"},       {Op::Atan, "Atan"},
    {Op::Sinh, "Sinh"},    {Op::Cosh, "Cosh"},       {Op::Tanh, "Tanh"},
    {Op::Asinh, "Asinh"},  {Op::Acosh, "Acosh"},     {Op::Atanh, "Atanh"},
    {Op::Erf, "Erf"},      {Op::Sigmoid, "Sigmoid"}, {Op::Add, "Add"},
    {Op::Subtract, "Sub"}, {Op::Multiply, "Mul"},    {Op::Divide, "Div"},
    {Op::Pow, "Pow"},      {Op::Maximum, "Max"},     {Op::Minimum, "Min"},
    {Op::Equal, "Equal"},  {Op::Less, "Less"},       {Op::LessEqual, "LessOrEqual"},
    {Op::Where, "Where"}};

bool dependsOnSign(Op op) {
  return op == Op::Abs || op == Op::Sign || op == Op::Divide || op == Op::Maximum || op == Op::Minimum ||
         op == Op::Less || op == Op::LessEqual;
}

/// ONNX Runtime 1.26 gets Max, Min and Sign wrong for int64 values from 2^31 to 2^32.
VARP byComparison(Op op, const VARPS& in) {
  if (op == Op::Sign) return cast(in[0] > 0, DType::Int64) - cast(in[0] < 0, DType::Int64);
  return where(op == Op::Maximum ? in[1] < in[0] : in[0] < in[1], in[0], in[1]);
}

Wires sameNode(const Step& n) {
  if (const Wire fused = withWeightAndBias(n)) return {fused};
  if (n.type(0).dtype == DType::Int64 && (n.op == Op::Maximum || n.op == Op::Minimum || n.op == Op::Sign)) {
    return {n.compute([&](const VARPS& in) { return byComparison(n.op, in); })};
  }
  // ONNX Runtime has no float64 Cos, which the tables of a Fourier transform need.
  if (n.op == Op::Cos && n.type(0).dtype == DType::Float64) {
    return {n.compute([](const VARPS& in) { return sin(in[0] + std::numbers::pi / 2); })};
  }
  Wires inputs;
  for (const Carried& operand : n.operands) inputs.push_back(operand.wire);
  for (const auto& [op, type] : kSameNodes) {
    if (op == n.op) return {n.add(type, inputs)};
  }
  return n.refuse();
}

template <VARP (*kFormula)(const VARP&)>
Wires unary(const Step& n) {
  return {n.compute([](const VARPS& in) { return kFormula(in[0]); })};
}

template <VARP (*kFormula)(const VARP&, const VARP&)>
Wires binary(const Step& n) {
  return {n.compute([](const VARPS& in) { return kFormula(in[0], in[1]); })};
}

VARP truncated(const VARP& x) { return where(x < 0, ceil(x), floor(x)); }

/// Keeps its precision near 0, where exp(x) - 1 would cancel.
VARP exponentialLessOne(const VARP& x) { return tanh(x * 0.5) * (exp(x) + 1); }

/// The quotient undoes the rounding of 1 + x.
VARP logarithmOfOnePlus(const VARP& x) {
  const VARP sum = x + 1;
  const VARP isTiny = equal(sum, 1);
  return where(isTiny, x, log(sum) * where(x < 1, x / where(isTiny, 1, sum - 1), 1));
}

/// Whether a quotient that was cut toward zero and left `rest` lies above the true one.
VARP wasRoundedUp(const VARP& rest, const VARP& divisor) {
  return logicalAnd(notEqual(rest, 0), logicalXor(rest < 0, divisor < 0));
}

VARP floorQuotient(const VARP& a, const VARP& b) {
  if (isUnsigned(a.dtype())) return truncDivide(a, b);
  if (!isFloating(a.dtype())) return truncDivide(a, b) - cast(wasRoundedUp(fmod(a, b), b), a.dtype());
  return where(equal(b, 0), a / b, round((a - remainder(a, b)) / b));
}

VARP floatingRemainder(const VARP& a, const VARP& b) {
  const VARP rest = fmod(a, b);
  return where(wasRoundedUp(rest, b), rest + b, rest);
}

/// Runtimes take an integer fmod in floating point, which loses the low bits.
VARP integerFmod(const VARP& a, const VARP& b) { return a - truncDivide(a, b) * b; }

Wires convertRemainder(const Step& n) {
  if (isFloating(n.type(0).dtype)) return binary<floatingRemainder>(n);
  return {n.add("Mod", {n.input(0), n.input(1)})};
}

Wires convertFmod(const Step& n) {
  if (!isFloating(n.type(0).dtype)) return binary<integerFmod>(n);
  return {n.add("Mod", {n.input(0), n.input(1)}, {{"fmod", 1}})};
}

VARP angleOf(const VARP& y, const VARP& x) {
  const VARP inRightHalf = atan(y / where(logicalAnd(equal(x, 0), equal(y, 0)), 1, x));
  const VARP halfTurn = where(y < 0, scalar(-std::numbers::pi, x.dtype()), std::numbers::pi);
  return where(x < 0, inRightHalf + halfTurn, inRightHalf);
}

Wires convertBitwise(const Step& n) {
  const std::string logical = n.op == Op::BitwiseAnd ? "And" : n.op == Op::BitwiseOr ? "Or" : "Xor";
  return {n.add(n.type(0).dtype == DType::Bool ? logical : "Bitwise" + logical, {n.input(0), n.input(1)})};
}

/// ONNX shifts unsigned integers only, by less than their width.
Wires convertShift(const Step& n) {
  const DType dtype = n.type(0).dtype;
  const bool left = n.op == Op::ShiftLeft;
  if (dtype == DType::UInt64)
    return {n.add("BitShift", {n.input(0), n.input(1)}, {{"direction", left ? "LEFT" : "RIGHT"}})};
  return {n.compute([&](const VARPS& in) {
    const VARP value = cast(in[0], DType::Int64);
    const VARP count = cast(in[1], DType::Int64);
    const auto shifted = [&](const VARP& bits) {
      const VARP moved = lz::apply(n.op, {cast(bits, DType::UInt64), cast(count, DType::UInt64)});
      return where(logicalAnd(count >= 0, count < 64), cast(moved, DType::Int64), 0);
    };
    if (left || isUnsigned(dtype)) return cast(shifted(value), dtype);
    return cast(where(value < 0, -1 - shifted(-1 - value), shifted(value)), dtype);
  })};
}

Wires convertClamp(const Step& n) {
  const double low = n.attributes.real("low");
  const double high = n.attributes.real("high");
  if (low == 0 && high == std::numeric_limits<double>::infinity()) return {n.add("Relu", {n.input(0)})};
  const DType dtype = n.type(0).dtype;
  return {n.add("Clip", {n.input(0), n.builder.scalar(low, dtype), n.builder.scalar(high, dtype)})};
}

// The two GELUs are spelled as PyTorch's exporter spells them, since runtimes fuse that form.
VARP exactGelu(const VARP& x) { return x * (erf(x / std::numbers::sqrt2) + 1) * 0.5; }

VARP approximateGelu(const VARP& x) {
  const VARP half = x * 0.5;
  return half * (tanh((x + pow(x, 3) * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi)) + 1);
}

Wires convertActivation(const Step& n) {
  // Runtimes have the nodes below for float32 alone.
  if (n.type(0).dtype != DType::Float32) return n.decompose();
  const double alpha = n.attributes.real("alpha");
  const double beta = n.attributes.real("beta");
  const auto node = [&](std::string_view type, Settings settings = {}) {
    return Wires{n.add(type, {n.input(0)}, std::move(settings))};
  };
  switch (static_cast<ActivationKind>(n.attributes.integer("kind"))) {
    case ActivationKind::LeakyRelu:
      return node("LeakyRelu", {{"alpha", alpha}});
    case ActivationKind::Elu:
      return beta == 1 ? node("Elu", {{"alpha", alpha}}) : n.decompose();
    case ActivationKind::Gelu:
      return unary<exactGelu>(n);
    case ActivationKind::GeluTanh:
      return unary<approximateGelu>(n);
    case ActivationKind::Mish:
      return node("Mish");
    case ActivationKind::Softplus:
      // From 20 on, softplus(x) rounds to x.
      return alpha == 1 && beta >= 20 ? node("Softplus") : n.decompose();
    case ActivationKind::Softsign:
      return node("Softsign");
    case ActivationKind::HardSigmoid:
      return node("HardSigmoid", {{"alpha", alpha}, {"beta", beta}});
    case ActivationKind::HardSwish:
      return node("HardSwish");
    default:
      return n.decompose();
  }
}

Wires convertReduction(const Step& n) {
  if (n.type(0).rank() == 0) return {n.input(0)};
  const char* type = n.op == Op::Sum    ? "ReduceSum"
                     : n.op == Op::Prod ? "ReduceProd"
                     : n.op == Op::Max  ? "ReduceMax"
                     : n.op == Op::Min  ? "ReduceMin"
                                        : "ReduceMean";
  const Wire axes =
      n.isKnown("axes") ? n.builder.integers(reducedAxes(n.attributes, n.type(0).rank())) : n.wireOf("axes");
  return {n.add(type, {n.input(0), axes}, {{"keepdims", n.attributes.flag("keep_dims")}})};
}

Wires convertVariance(const Step& n) {
  if (!n.isKnown("axes")) return n.refuse("along axes that a tensor gives");
  return {n.compute([&](const VARPS& in) {
    const VARP x = cast(in[0], promote(in[0].dtype(), DType::Float32));
    const Ints axes = reducedAxes(n.attributes, x.rank());
    VARP count = scalar(1);
    for (const int64_t axis : axes) count = count * reshape(sizeOf(x, axis), {});
    const VARP squares = sum(square(x - mean(x, axes, true)), axes, n.attributes.flag("keep_dims"));
    return cast(squares / relu(cast(count, x.dtype()) - n.attributes.real("correction")), in[0].dtype());
  })};
}

Wires convertSoftmax(const Step& n) {
  if (n.type(0).rank() == 0) return n.decompose();
  return {n.add(n.op == Op::Softmax ? "Softmax" : "LogSoftmax", {n.input(0)},
                {{"axis", n.attributes.integer("axis")}})};
}

VARP uniformDraw(const VARP& shape) {
  return apply(Op::RandomUniform, {shape},
               {{"shape", FromOperand{0}}, {"dtype", DType::Float64}, {"stream", 0}});
}

Wires convertRandom(const Step& n) {
  const DType dtype = n.results[0].dtype;
  if (isFloating(dtype)) {
    return {n.add(n.op == Op::RandomUniform ? "RandomUniformLike" : "RandomNormalLike",
                  {n.add("ConstantOfShape", {n.wireOf("shape")})}, {{"dtype", dtype}})};
  }
  return {n.compute([&](const VARPS& in) {
    const VARP shape = n.variableOf("shape", in);
    if (dtype == DType::Bool) return uniformDraw(shape) < n.attributes.real("p");
    constexpr int64_t kHalf = int64_t{1} << 32;
    const auto halfOfTheBits = [&] { return cast(uniformDraw(shape) * kHalf, DType::Int64); };
    const VARP high = halfOfTheBits();
    return cast(high * kHalf + halfOfTheBits(), dtype);
  })};
}

Wires convertPermutation(const Step& n) {
  return {n.compute(
      [&](const VARPS& in) { return argsort(uniformDraw(reshape(n.variableOf("count", in), {1}))); })};
}

/// Kept in eval mode too, where runtimes remove it, so that the model can be trained when it is loaded again.
Wires convertDropout(const Step& n) {
  const double p = n.attributes.real("p");
  const int64_t maskRank = n.attributes.integer("mask_rank");
  const int rank = n.type(0).rank();
  const bool training = n.attributes.flag("training");
  if (p == 0 || (p == 1 && !training)) return {n.input(0)};
  if (p == 1) return unary<zerosLike>(n);
  if (maskRank == rank) {
    return {n.add("Dropout", {n.input(0), n.builder.scalar(p, DType::Float32),
                              training ? n.builder.scalar(true, DType::Bool) : Wire()})};
  }
  return {n.compute([&](const VARPS& in) {
    const VARP shape = concat(
        {slice(shapeOf(in[0]), 0, 0, maskRank), constant(Ints(rank - maskRank, 1), {rank - maskRank})});
    return in[0] * apply(Op::Dropout, {expandTo(scalar(1, in[0].dtype()), shape)},
                         n.attributes.with({"mask_rank", rank}));
  })};
}

}  // namespace

Converters elementwiseConverters() {
  using enum Dtypes;
  Converters rows = {
      {Op::Cast,
       [](const Step& n) -> Wires {
         const DType to = n.results[0].dtype;
         if (isInteger(n.type(0).dtype) && to == DType::Float32)
           return {n.builder.castToFloat(n.operands[0], to)};
         // Codes of one byte come back from their floats unchanged.
         const Carried integers = n.builder.beforeCast(n.operands[0]);
         if (integers.type.dtype == to && byteSize(to) == 1) return {integers.wire};
         return {n.builder.cast(n.input(0), n.type(0).dtype, to)};
       }},
      {Op::Trunc, unary<truncated>},
      {Op::Expm1, unary<exponentialLessOne>},
      {Op::Log1p, unary<logarithmOfOnePlus>},
      {Op::Clamp, convertClamp, Common},
      {Op::FloorDivide, binary<floorQuotient>},
      {Op::Remainder, convertRemainder, Ordered},
      {Op::Fmod, convertFmod, Ordered},
      {Op::Atan2, binary<angleOf>},
      {Op::NotEqual,
       [](const Step& n) -> Wires { return {n.add("Not", {n.add("Equal", {n.input(0), n.input(1)})})}; },
       Common},
      {Op::BitwiseAnd, convertBitwise},
      {Op::BitwiseOr, convertBitwise},
      {Op::BitwiseXor, convertBitwise},
      {Op::ShiftLeft, convertShift},
      {Op::ShiftRight, convertShift},
      {Op::MulAdd,
       [](const Step& n) -> Wires {
         return {n.compute([](const VARPS& in) { return in[0] * in[1] + in[2]; })};
       }},
      {Op::Activation, convertActivation},
      {Op::Sum, convertReduction, Common},
      {Op::Prod, convertReduction, Common},
      {Op::Max, convertReduction, Ordered},
      {Op::Min, convertReduction, Ordered},
      {Op::Mean, convertReduction, Common},
      {Op::Variance, convertVariance},
      {Op::Softmax, convertSoftmax, Common},
      {Op::LogSoftmax, convertSoftmax, Common},
      {Op::RandomUniform, convertRandom},
      {Op::RandomNormal, convertRandom},
      {Op::RandomPermutation, convertPermutation},
      {Op::Dropout, convertDropout, Common},
  };
  for (const auto& [op, type] : kSameNodes)
    rows.push_back({op, sameNode, dependsOnSign(op) ? Ordered : Common});
  return rows;
}

}  // namespace lz::onnx_writer
