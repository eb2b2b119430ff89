// Ops that depend on the order along an axis, and random ops.
#include <pybind11/gil_safe_call_once.h>

#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/random.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "package.hpp"

namespace pybind11::detail {

template <>
struct type_caster<lz::ValuesAndIndices> {
  PYBIND11_TYPE_CASTER(lz::ValuesAndIndices, const_name("ValuesAndIndices"));
  static handle cast(const lz::ValuesAndIndices& found, return_value_policy /*policy*/, handle /*parent*/) {
    PYBIND11_CONSTINIT static gil_safe_call_once_and_store<object> type;
    type.call_once_and_store_result(
        [] { return module_::import("lazulite._results").attr("ValuesAndIndices"); });
    return type.get_stored()(found.values, found.indices).release();
  }
};

}  // namespace pybind11::detail

namespace lz::python {
namespace {

Axis eitherAxis(Axis dim, Axis axis) {
  if (dim && axis) throw TypeError("give either dim or axis, not both");
  return dim ? dim : axis;
}

void bindExtremes(Package& package, bool largest) {
  py::module_& top = package.top;
  const char* name = largest ? "max" : "min";
  const char* argName = largest ? "argmax" : "argmin";
  top.def(
      name,
      [largest](Variable x, const IntList& axis, bool keepdims) {
        return (largest ? amax : amin)(x, axis, keepdims);
      },
      "input"_a, py::kw_only(), "axis"_a = py::none(), "keepdims"_a = false,
      "Over all elements, or over `axis` as in NumPy.");
  top.def(
      name,
      [largest](Variable x, const py::int_& dim, bool keepdim) {
        return (largest ? maxAlong : minAlong)(x, dim.cast<int64_t>(), keepdim);
      },
      "input"_a, "dim"_a, "keepdim"_a = false, "Along one axis, with the indices.");
  top.def(
      name, [largest](Variable x, Variable other) { return (largest ? maximum : minimum)(x, other); },
      "input"_a, "other"_a.noconvert(), "Of each pair of elements.");
  top.def(
      argName,
      [largest](Variable x, Axis dim, bool keepdim, Axis axis, bool keepdims) {
        return (largest ? argmax : argmin)(x, eitherAxis(dim, axis), keepdim || keepdims);
      },
      "input"_a, "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "axis"_a = py::none(),
      "keepdims"_a = false,
      largest ? "The first index of the largest element." : "The first index of the smallest element.");
  package.addMethods({name, argName});
}

void bindOrdering(Package& package) {
  py::module_& top = package.top;
  bindExtremes(package, true);
  bindExtremes(package, false);
  // An unstable sort may give any order, so the stable one serves both.
  top.def(
      "sort",
      [](Variable x, int64_t dim, bool descending, bool /*stable*/) { return sort(x, dim, descending); },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = true,
      "The sorted values and their indices. Always stable.");
  top.def(
      "argsort",
      [](Variable x, int64_t dim, bool descending, bool /*stable*/) { return argsort(x, dim, descending); },
      "input"_a, "dim"_a = -1, "descending"_a = false, "stable"_a = true,
      "The indices that sort an axis. Always stable.");
  top.def(
      "topk",
      [](Variable x, int64_t k, int64_t dim, bool largest, bool /*sorted*/) {
        return topk(x, k, dim, largest);
      },
      "input"_a, "k"_a, "dim"_a = -1, "largest"_a = true, "sorted"_a = true,
      "The `k` largest or smallest values and their indices. Always sorted.");
  for (const bool product : {false, true}) {
    top.def(
        product ? "cumprod" : "cumsum",
        [product](Variable x, Axis dim, OptionalDType dtype, Axis axis) {
          axis = eitherAxis(dim, axis);
          const VARP input = dtype ? cast(x, *dtype) : x;
          const VARP y = (product ? cumprod : cumsum)(axis ? input : flatten(input), axis.value_or(0), {});
          return dtype ? cast(y, *dtype) : y;
        },
        "input"_a, "dim"_a = py::none(), py::kw_only(), "dtype"_a = py::none(), "axis"_a = py::none(),
        product ? "The running product." : "The running sum.");
  }
  package.addMethods({"sort", "argsort", "topk", "cumsum", "cumprod"});
}

void bindRandom(Package& package) {
  py::module_& top = package.top;
  for (const bool normal : {false, true}) {
    const std::string name = normal ? "randn" : "rand";
    const char* doc = normal ? "Standard normal numbers." : "Uniform numbers in [0, 1).";
    top.def(
        name.c_str(),
        [normal](const py::args& size, OptionalDType dtype, bool requiresGrad) {
          VARP x = (normal ? randomNormal : randomUniform)(intsOfArguments(size), 0, 1,
                                                           dtype.value_or(DType::Float32));
          if (requiresGrad) x.fix(Kind::Parameter);
          return x;
        },
        "dtype"_a = py::none(), "requires_grad"_a = false, doc);
    top.def((name + "_like").c_str(),
            [normal](Variable x, OptionalDType dtype) {
              return (normal ? randomNormalLike : randomUniformLike)(dtype ? cast(x, *dtype) : x, 0, 1);
            },
            "input"_a, py::kw_only(), "dtype"_a = py::none(), doc);
  }
  top.def(
      "normal",
      [](double mean, double deviation, const Ints& size, DType dtype) {
        return randomNormal(size, mean, deviation, dtype);
      },
      "mean"_a, "std"_a, "size"_a, py::kw_only(), "dtype"_a = "float32", "Normal numbers.");
  top.def(
      "randint",
      [](int64_t low, int64_t high, const Ints& size, DType dtype) {
        return randomIntegers(size, low, high, dtype);
      },
      "low"_a, "high"_a, "size"_a, py::kw_only(), "dtype"_a = "int64", "Integers in [low, high).");
  top.def(
      "randint",
      [](int64_t high, const Ints& size, DType dtype) { return randomIntegers(size, 0, high, dtype); },
      "high"_a, "size"_a, py::kw_only(), "dtype"_a = "int64", "Integers in [0, high).");
  top.def("randperm", randomPermutation, "n"_a, "0 to n - 1 in a random order.");
  top.def("bernoulli", bernoulli, "input"_a, "1 with each element's probability, otherwise 0.");
  package.addMethods({"bernoulli"});

  package.functional.def(
      "dropout", dropout, "input"_a, "p"_a = 0.5, "training"_a = true,
      "In training, zeroes each element with probability p and scales the others by 1 / (1 - p).");
  // As in PyTorch, only the 1d and the 3d form take a sample without its batch axis.
  for (const auto& [name, unbatchedRank] : {std::pair{"dropout1d", 2}, {"dropout2d", -1}, {"dropout3d", 4}}) {
    package.functional.def(
        name,
        [unbatchedRank](Variable x, double p, bool training) {
          if (x.rank() != unbatchedRank) return channelDropout(x, p, training);
          return squeeze(channelDropout(unsqueeze(x, {0}), p, training), {0});
        },
        "input"_a, "p"_a = 0.5, "training"_a = true, "`dropout` of whole channels of [N, C, ...].");
  }
  package.functional.def("stochastic_depth", sampleDropout, "input"_a, "p"_a, py::kw_only(),
                         "training"_a = true, "`dropout` of whole samples.");
}

}  // namespace

void bindOrderingOps(Package& package) {
  bindOrdering(package);
  bindRandom(package);
}

}  // namespace lz::python
