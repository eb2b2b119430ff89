// Converters of reductions, softmaxes, running sums and orderings.
#include "express/ops/array_rules.hpp"
#include "formats/onnx/reader/converter_table.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::onnx_reader {
namespace {

/// Reduces along a node's axes, which an input may supply.
class Reducer {
 public:
  explicit Reducer(const Node& n) : axes_(n.listOf("axes", 1)), keepDims_(n.flag("keepdims", true)) {
    if (!axes_) axes_ = integers({});
    doesNothing_ = n.flag("noop_with_empty_axes") && declaredType(axes_).count() == 0;
  }

  VARP operator()(Op op, const VARP& x, bool alwaysKeepDims = false) const {
    if (doesNothing_) return x;
    return OpCall(op, {x}, {{"keep_dims", keepDims_ || alwaysKeepDims}}).list("axes", axes_).output();
  }

 private:
  VARP axes_;
  bool keepDims_;
  bool doesNothing_;
};

VARP real(const VARP& x) { return isFloating(x.dtype()) ? widen(x) : cast(x, DType::Float64); }

template <VARP (*Formula)(const Reducer&, const VARP&)>
VARP reduction(const Node& n) {
  return cast(Formula(Reducer(n), n.input(0)), n.input(0).dtype());
}

VARP total(const Reducer& reduce, const VARP& x) { return reduce(Op::Sum, widen(x)); }
VARP product(const Reducer& reduce, const VARP& x) { return reduce(Op::Prod, widen(x)); }
VARP average(const Reducer& reduce, const VARP& x) { return reduce(Op::Mean, real(x)); }
VARP largest(const Reducer& reduce, const VARP& x) { return reduce(Op::Max, x); }
VARP smallest(const Reducer& reduce, const VARP& x) { return reduce(Op::Min, x); }
VARP sumOfMagnitudes(const Reducer& reduce, const VARP& x) { return total(reduce, abs(x)); }
VARP sumOfSquares(const Reducer& reduce, const VARP& x) { return total(reduce, square(widen(x))); }
VARP logOfSum(const Reducer& reduce, const VARP& x) { return log(total(reduce, real(x))); }

/// Its gradient at 0 is 0, as that of `vectorNorm` is.
VARP length(const Reducer& reduce, const VARP& x) {
  const VARP squares = sumOfSquares(reduce, real(x));
  const VARP isZero = equal(squares, 0);
  return where(isZero, 0, sqrt(where(isZero, 1, squares)));
}

VARP logOfSumOfPowers(const Reducer& reduce, const VARP& x) {
  const VARP wide = real(x);
  const VARP peak = reduce(Op::Max, stopGradient(wide), true);
  const VARP shift = where(isInf(peak), 0, peak);
  return log(reduce(Op::Sum, exp(wide - shift))) + reduce(Op::Sum, shift);
}

template <VARP (*Find)(const VARP&, std::optional<int64_t>, bool)>
VARP position(const Node& n) {
  const VARP& x = n.input(0);
  const int axis = n.axis(x, 0);
  const bool keepDims = n.flag("keepdims", true);
  if (!n.flag("select_last_index")) return Find(x, axis, keepDims);
  return sizeOf(x, axis) - 1 - Find(flip(x, {axis}), axis, keepDims);
}

VARP hardmax(const VARP& x, int64_t axis) {
  return cast(equal(argmax(x, axis, true), positionsAlong(x, axis, x.rank() - 1 - axis)), x.dtype());
}

/// Before opset 13, these work on all axes from the given one together.
template <VARP (*Function)(const VARP&, int64_t)>
VARP alongAxis(const Node& n) {
  const VARP& x = n.input(0);
  const int axis = n.axis(x, n.opset() < 13 ? 1 : -1);
  if (n.opset() >= 13 || axis == x.rank() - 1) return Function(x, axis);
  return reshaped(Function(flatten(x, axis), axis), {shapeOf(x)});
}

template <VARP (*Function)(const VARP&, int64_t, const CumulativeOptions&)>
VARP running(const Node& n) {
  const VARP& x = n.input(0);
  const CumulativeOptions options{n.flag("exclusive"), n.flag("reverse")};
  return cast(forAxis(n.input(1), x.rank(), [&](int64_t axis) { return Function(x, axis, options); }),
              x.dtype());
}

VARPS topElements(const Node& n) {
  const VARP& x = n.input(0);
  const int axis = n.axis(x, -1);
  const VARP indices =
      OpCall(Op::ArgSort, {widen(x)}, {{"axis", axis}, {"descending", n.flag("largest", true)}})
          .integer("k", n.opset() < 10 ? scalar(n.integer("k")) : n.input(1))
          .output();
  return {gather(x, axis, indices), indices};
}

}  // namespace

ConverterRows reductionConverters() {
  return {
      {"ReduceL1", reduction<sumOfMagnitudes>},
      {"ReduceL2", reduction<length>},
      {"ReduceLogSum", reduction<logOfSum>},
      {"ReduceLogSumExp", reduction<logOfSumOfPowers>},
      {"ReduceMax", reduction<largest>},
      {"ReduceMean", reduction<average>},
      {"ReduceMin", reduction<smallest>},
      {"ReduceProd", reduction<product>},
      {"ReduceSum", reduction<total>},
      {"ReduceSumSquare", reduction<sumOfSquares>},

      {"ArgMax", position<argmax>},
      {"ArgMin", position<argmin>},
      {"CumProd", running<cumprod>},
      {"CumSum", running<cumsum>},
      {"Hardmax", alongAxis<hardmax>},
      {"LogSoftmax", alongAxis<logSoftmax>},
      {"Softmax", alongAxis<softmax>},
      {"TopK", topElements},
  };
}

}  // namespace lz::onnx_reader
