// Converters of reductions, and of the ops that order or accumulate along an axis.
#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/ordering.hpp"

namespace lz::torch_reader {
namespace {

/// The first argument, in the dtype that the call asks for.
VARP operandOf(const Call& n) { return n.as(0, n.dtype(n.self().dtype())); }

/// PyTorch lets a scalar be reduced along axis 0.
Ints reducedAxes(const Call& n) { return n.self().rank() == 0 ? Ints() : n.ints("dim"); }

template <VARP (*Function)(const VARP&, const Ints&, bool)>
VARP reduced(const Call& n) {
  const VARP result = Function(operandOf(n), reducedAxes(n), n.flag("keepdim"));
  return cast(result, n.dtype(result.dtype()));
}

template <VARP (*Function)(const VARP&, const Ints&, bool, double)>
VARP spread(const Call& n) {
  const double correction = n.real("correction", n.flag("unbiased", true) ? 1 : 0);
  return Function(n.self(), reducedAxes(n), n.flag("keepdim"), correction);
}

Value bothOf(const ValuesAndIndices& result) { return VARPS{result.values, result.indices}; }

template <bool IsLargest>
Value extreme(const Call& n) {
  if (n.has("other")) return promotedCall(n, IsLargest ? maximum : minimum);
  if (!n.has("dim")) return (IsLargest ? amax : amin)(n.self(), {}, false);
  return bothOf((IsLargest ? maxAlong : minAlong)(n.self(), n.integer("dim"), n.flag("keepdim")));
}

template <VARP (*Function)(const VARP&, std::optional<int64_t>, bool)>
VARP positionOfExtreme(const Call& n) {
  return Function(n.self(), n.has("dim") ? std::optional(n.integer("dim")) : std::nullopt, n.flag("keepdim"));
}

VARP normOf(const Call& n) {
  const char* order = n.names("p") ? "p" : "ord";
  const bool isFrobenius = n[order].tag == Tag::Text && n.text(order) == "fro";
  const size_t axes = n.ints("dim", allAxes(n.self().rank())).size();
  if (n.node->op == "aten::linalg_norm" && n.has(order) && !isFrobenius && axes != 1)
    fail<TypeError>("of the norms of a matrix, only Frobenius's is supported");
  return vectorNorm(operandOf(n), isFrobenius ? 2 : n.real(order, 2), reducedAxes(n), n.flag("keepdim"));
}

Value largest(const Call& n) {
  const int64_t axis = n.integer("dim", -1);
  if (n[1].tag != Tag::Number) return bothOf(topkBy(n.self(), n.size(1), axis, n.flag("largest", true)));
  return bothOf(topk(n.self(), n.integer(1), axis, n.flag("largest", true)));
}

/// The element at `position` of the sorted ones, with its index.
Value ranked(const Call& n, const VARP& x, int64_t axis, const VARP& position) {
  const ValuesAndIndices sorted = sort(x, axis);
  const VARP at = n.flag("keepdim") ? unsqueeze(position, {0}) : position;
  return VARPS{take(sorted.values, at, axis), take(sorted.indices, at, axis)};
}

Value medianOf(const Call& n) {
  const VARP x = n.has("dim") ? n.self() : flatten(n.self());
  const int64_t axis = n.integer("dim", 0);
  const Value both = ranked(n, x, axis, floorDivide(sizeOf(x, axis) - 1, 2));
  return n.has("dim") ? both : both.items()[0];
}

/// How many of the `boundaries` along the last axis lie before each of `values`.
VARP placesAmong(const Call& n, const VARP& boundaries, const VARP& values) {
  if (n.has("sorter")) fail<TypeError>("`sorter` is not supported");
  const VARP row = boundaries.rank() > 1 ? unsqueeze(boundaries, {-2}) : boundaries;
  const VARP column = unsqueeze(values, {-1});
  const bool isRight = n.flag("right") || n.text("side") == "right";
  return cast(sum(isRight ? row <= column : row < column, {-1}),
              n.flag("out_int32") ? DType::Int32 : DType::Int64);
}

Value distinct(const Call& n) {
  const std::optional<int64_t> axis = n.has("dim") ? std::optional(n.integer("dim")) : std::nullopt;
  const UniqueResult found = unique(n.self(), axis);
  return VARPS{found.values, axis ? found.inverse : reshapedLike(found.inverse, n.self()), found.counts};
}

VARP differences(const Call& n) {
  const int axis = n.axis("dim", -1);
  VARPS parts = {n.optional("prepend"), n.self(), n.optional("append")};
  std::erase_if(parts, [](const VARP& part) { return !part; });
  VARP x = parts.size() > 1 ? concat(parts, axis) : parts[0];
  if (n.integer("n", 1) > kMaxRank) fail<TypeError>("`n` must be at most ", kMaxRank);
  for (int64_t i = 0; i < n.integer("n", 1); ++i)
    x = (x.dtype() == DType::Bool ? notEqual : subtract)(slice(x, axis, 1), slice(x, axis, 0, -1));
  return x;
}

VARP safeSoftmax(const Call& n) {
  const VARP x = operandOf(n);
  const VARP isMasked = all(logicalAnd(isInf(x), x < 0), {n.integer(1)}, true);
  return where(isMasked, 0, softmax(where(isMasked, 0, x), n.integer(1)));
}

}  // namespace

ConverterRows reductionConverters() {
  return {
      {"sum", reduced<sum>},
      {"prod", reduced<prod>},
      {"mean", reduced<mean>},
      {"amax", reduced<amax>},
      {"amin", reduced<amin>},
      {"all _is_all_true", reduced<all>},
      {"any _is_any_true", reduced<any>},
      {"logsumexp special_logsumexp", reduced<logSumExp>},
      {"aminmax", [](const Call& n) { return Value(VARPS{reduced<amin>(n), reduced<amax>(n)}); }},
      {"nansum", [](const Call& n) { return reduced<sum>(n.on(where(isNan(n.self()), 0, n.self()))); }},
      {"count_nonzero", [](const Call& n) { return reduced<sum>(n.on(notEqual(n.self(), 0))); }},
      {"var prims::var", spread<variance>},
      {"std", spread<standardDeviation>},
      {"var_mean", [](const Call& n) { return Value(VARPS{spread<variance>(n), reduced<mean>(n)}); }},
      {"std_mean",
       [](const Call& n) { return Value(VARPS{spread<standardDeviation>(n), reduced<mean>(n)}); }},
      {"norm linalg_vector_norm frobenius_norm", normOf},
      {"linalg_norm", normOf, "of a matrix, only Frobenius's"},
      {"equal", [](const Call& n) { return Value::ofNumber(all(promotedCall(n, equal))); }, "of one shape"},
      {"isin",
       [](const Call& n) {
         const VARP found = any(equal(unsqueeze(n.self(), {-1}), flatten(n.tensor(1))), {-1});
         return n.flag("invert") ? logicalNot(found) : found;
       }},
      {"softmax _softmax special_softmax", [](const Call& n) { return softmax(operandOf(n), n.integer(1)); }},
      {"log_softmax _log_softmax special_log_softmax",
       [](const Call& n) { return logSoftmax(operandOf(n), n.integer(1)); }},
      {"_safe_softmax", safeSoftmax},

      {"max", extreme<true>},
      {"min", extreme<false>},
      {"argmax", positionOfExtreme<argmax>},
      {"argmin", positionOfExtreme<argmin>},
      {"sort",
       [](const Call& n) { return bothOf(sort(n.self(), n.integer("dim", -1), n.flag("descending"))); }},
      {"argsort",
       [](const Call& n) { return argsort(n.self(), n.integer("dim", -1), n.flag("descending")); }},
      {"topk", largest},
      {"kthvalue", [](const Call& n) { return ranked(n, n.self(), n.integer("dim", -1), n.size(1) - 1); }},
      {"median", medianOf, "NaN counts as the largest value"},
      {"bucketize", [](const Call& n) { return placesAmong(n, n.tensor(1), n.self()); }},
      {"searchsorted", [](const Call& n) { return placesAmong(n, n.self(), n.tensor(1)); },
       "without `sorter`"},
      {"_unique _unique2 unique_dim", distinct},
      {"cumsum",
       [](const Call& n) {
         const VARP sums = cumsum(operandOf(n), n.integer(1));
         return cast(sums, n.dtype(sums.dtype()));
       }},
      {"cumprod",
       [](const Call& n) {
         const VARP products = cumprod(operandOf(n), n.integer(1));
         return cast(products, n.dtype(products.dtype()));
       }},
      {"diff", differences},
  };
}

}  // namespace lz::torch_reader
