// Ops that make, reshape, reduce and normalise whole axes.
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/normalization.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

VARP castIf(const VARP& x, OptionalDType dtype) { return dtype ? cast(x, *dtype) : x; }

VARP trainableIf(VARP x, bool requiresGrad) {
  if (requiresGrad) x.fix(Kind::Parameter);
  return x;
}

void bindCreation(py::module_& top) {
  for (const int fill : {0, 1}) {
    const std::string name = fill == 0 ? "zeros" : "ones";
    top.def(
        name.c_str(),
        [fill](const py::args& size, OptionalDType dtype, bool requiresGrad) {
          return trainableIf(full(intsOfArguments(size), fill, dtype.value_or(DType::Float32)), requiresGrad);
        },
        "dtype"_a = py::none(), "requires_grad"_a = false,
        ("A variable of " + name + " with the given sizes.").c_str());
    top.def((name + "_like").c_str(),
            [fill](Variable x, OptionalDType dtype) { return castIf(fullLike(x, fill), dtype); }, "input"_a,
            py::kw_only(), "dtype"_a = py::none(),
            ("A variable of " + name + " shaped like `input`.").c_str());
  }
  top.def(
      "full", [](const IntList& size, Scalar value, OptionalDType dtype) { return full(size, value, dtype); },
      "size"_a, "fill_value"_a, py::kw_only(), "dtype"_a = py::none(), "A variable filled with one number.");
  top.def(
      "full_like",
      [](Variable x, Scalar value, OptionalDType dtype) { return fullLike(castIf(x, dtype), value); },
      "input"_a, "fill_value"_a, py::kw_only(), "dtype"_a = py::none(),
      "One number in the shape of `input`.");
  top.def(
      "arange",
      [](Scalar start, const py::object& end, Scalar step, OptionalDType dtype) {
        return end.is_none() ? arange(0, start, step, dtype) : arange(start, end.cast<Scalar>(), step, dtype);
      },
      "start"_a, "end"_a = py::none(), "step"_a = 1, py::kw_only(), "dtype"_a = py::none(),
      "Numbers from `start` up to, not including, `end`; given one number, from 0 up to it.");
  top.def("linspace", linspace, "start"_a, "end"_a, "steps"_a, py::kw_only(), "dtype"_a = "float32",
          "Evenly spaced numbers, including both ends.");
  top.def(
      "eye", [](int64_t n, std::optional<int64_t> m, DType dtype) { return eye(n, m.value_or(n), dtype); },
      "n"_a, "m"_a = py::none(), py::kw_only(), "dtype"_a = "float32",
      "Ones on the diagonal, zeros elsewhere.");
}

/// An op that takes a list of integers, or the same as one integer vector that follows free dimensions.
struct ListOp {
  const char* name;
  const char* method;
  const char* parameter;
  VARP (*withList)(const VARP&, const Ints&);
  VARP (*withVariable)(const VARP&, const VARP&);
  const char* doc;

  VARP operator()(const VARP& x, py::handle list) const {
    const bool isVector = withVariable && isVariable(list.ptr()) && variableOf(list.ptr()).rank() == 1;
    return isVector ? withVariable(x, variableOf(list.ptr())) : withList(x, intsOf(list));
  }
};

constexpr ListOp kListOps[] = {
    {"reshape", "reshape", "shape", reshape, reshapeTo,
     "The same elements in another shape; one size may be -1."},
    {"permute", "permute", "dims", permute, nullptr, "With the axes in the given order."},
    {"broadcast_to", "expand", "shape", expand, expandTo, "Repeats axes of size 1; a size of -1 is kept."},
};

void bindReshaping(Package& package) {
  py::module_& top = package.top;
  for (const ListOp& op : kListOps) {
    top.def(
        op.name, [&op](Variable x, const py::object& list) { return op(x, list); }, "input"_a,
        py::arg(op.parameter), op.doc);
    package.method(
        op.method,
        [&op](Variable x, const py::args& list) { return list.size() == 1 ? op(x, list[0]) : op(x, list); },
        op.doc);
  }
  const py::object type = top.attr("Variable");
  type.attr("view") = type.attr("__dict__")["reshape"];
  package.method(
      "expand_as", [](Variable x, Variable other) { return expandTo(x, shapeOf(other)); }, "other"_a,
      "Broadcasts to the shape of `other`.");
  package.method("contiguous", [](Variable x) { return x; }, "The variable itself: every one is row-major.");
  top.def(
      "clone", [](Variable x) { return reshapeTo(x, shapeOf(x)); }, "input"_a,
      "The present contents as a value, which later writes leave alone and gradients pass through.");
  top.def("shape_of", shapeOf, "input"_a,
          "The dimensions as an int64 vector, which follows free dimensions.");
  top.def("flatten", flatten, "input"_a, "start_dim"_a = 0, "end_dim"_a = -1,
          "Joins a range of axes into one.");
  top.def(
      "squeeze", [](Variable x, const IntList& axes) { return squeeze(x, axes); }, "input"_a,
      "dim"_a = py::none(), "Removes the given axes of size 1, or all such axes.");
  top.def(
      "unsqueeze", [](Variable x, const IntList& axes) { return unsqueeze(x, axes); }, "input"_a, "dim"_a,
      "Inserts axes of size 1.");
  top.def("transpose", transpose, "input"_a, "dim0"_a, "dim1"_a, "Swaps two axes.");
  top.def("t", [](Variable x) { return x.rank() < 2 ? x : transpose(x); }, "input"_a, "Transposes a matrix.");
  top.def("movedim", moveAxis, "input"_a, "source"_a, "destination"_a, "Moves one axis to another place.");
  package.addMethods(
      {"broadcast_to", "clone", "flatten", "squeeze", "unsqueeze", "transpose", "t", "movedim"});
  package.addAlias("moveaxis", "movedim");
  package.addAlias("swapaxes", "transpose");
  package.addAlias("expand_dims", "unsqueeze");
}

/// Reductions take PyTorch's `dim` and `keepdim`, or NumPy's `axis` and `keepdims`.
const Ints& eitherAxes(const IntList& dim, const IntList& axis) {
  if (!dim.empty() && !axis.empty()) throw TypeError("give either dim or axis, not both");
  return dim.empty() ? axis : dim;
}

void bindReductions(Package& package) {
  py::module_& top = package.top;
  const std::tuple<const char*, VARP (*)(const VARP&, const Ints&, bool), const char*> reductions[] = {
      {"sum", sum, "The sum. Integers and bools give int64."},
      {"prod", prod, "The product."},
      {"mean", mean, "The mean."},
      {"amax", amax, "The largest element. Ties share the gradient."},
      {"amin", amin, "The smallest element. Ties share the gradient."},
      {"all", all, "Whether every element is nonzero."},
      {"any", any, "Whether some element is nonzero."},
      {"logsumexp", logSumExp, "log(sum(exp(input))), without overflow."},
  };
  for (const auto& [name, reduce, doc] : reductions) {
    top.def(
        name,
        [reduce](Variable x, const IntList& dim, bool keepdim, OptionalDType dtype, const IntList& axis,
                 bool keepdims) {
          return castIf(reduce(castIf(x, dtype), eitherAxes(dim, axis), keepdim || keepdims), dtype);
        },
        "input"_a, "dim"_a = py::none(), "keepdim"_a = false, py::kw_only(), "dtype"_a = py::none(),
        "axis"_a = py::none(), "keepdims"_a = false, doc);
    package.addMethods({name});
  }
  const std::tuple<const char*, VARP (*)(const VARP&, const Ints&, bool, double), const char*> spreads[] = {
      {"var", variance, "The variance, dividing by the count less `correction`."},
      {"std", standardDeviation, "The standard deviation, dividing by the count less `correction`."},
  };
  for (const auto& [name, reduce, doc] : spreads) {
    top.def(
        name,
        [reduce](Variable x, const IntList& dim, bool unbiased, bool keepdim,
                 std::optional<double> correction, const IntList& axis, bool keepdims) {
          return reduce(x, eitherAxes(dim, axis), keepdim || keepdims, correction.value_or(unbiased ? 1 : 0));
        },
        "input"_a, "dim"_a = py::none(), "unbiased"_a = true, "keepdim"_a = false, py::kw_only(),
        "correction"_a = py::none(), "axis"_a = py::none(), "keepdims"_a = false, doc);
  }
  top.def(
      "norm",
      [](Variable x, double p, const IntList& dim, bool keepdim) { return vectorNorm(x, p, dim, keepdim); },
      "input"_a, "p"_a = 2.0, "dim"_a = py::none(), "keepdim"_a = false,
      "The vector p-norm; p may be 0 or infinite.");
  top.def("softmax", softmax, "input"_a, "dim"_a = -1, "Exponentials that sum to 1 along an axis.");
  top.def("log_softmax", logSoftmax, "input"_a, "dim"_a = -1,
          "The logarithm of `softmax`, without overflow.");
  package.addMethods({"var", "std", "norm", "softmax", "log_softmax"});
  package.addToFunctional({"softmax", "log_softmax"});
}

/// The number of axes in `normalizedShape`, which must be the last ones of `x`.
int trailingAxes(const VARP& x, const Shape& normalizedShape) {
  const Shape shape = x.type().shape;
  const auto fits = [](int64_t wanted, int64_t size) { return size == wanted || size == kFree; };
  if (normalizedShape.size() > shape.size() ||
      !std::equal(normalizedShape.rbegin(), normalizedShape.rend(), shape.rbegin(), fits)) {
    throw ShapeError("the input's shape " + toString(shape) + " does not end with normalized_shape " +
                     toString(normalizedShape));
  }
  return static_cast<int>(normalizedShape.size());
}

void bindNormalizations(py::module_& functional) {
  functional.def(
      "batch_norm",
      [](Variable x, Optional mean, Optional variance, Optional weight, Optional bias, bool training,
         double momentum,
         double eps) { return batchNorm(x, mean, variance, weight, bias, {training, momentum, eps}); },
      "input"_a, "running_mean"_a, "running_var"_a, "weight"_a = py::none(), "bias"_a = py::none(),
      "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Normalises each channel. In training it moves the running buffers once.");
  functional.def(
      "layer_norm",
      [](Variable x, const IntList& shape, Optional weight, Optional bias, double eps) {
        return layerNorm(x, trailingAxes(x, shape), weight, bias, eps);
      },
      "input"_a, "normalized_shape"_a, "weight"_a = py::none(), "bias"_a = py::none(), "eps"_a = 1e-5,
      "Normalises over the last axes.");
  functional.def(
      "rms_norm",
      [](Variable x, const IntList& shape, Optional weight, std::optional<double> eps) {
        const double machine = x.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                           : std::numeric_limits<float>::epsilon();
        return rmsNorm(x, trailingAxes(x, shape), weight, eps.value_or(machine));
      },
      "input"_a, "normalized_shape"_a, "weight"_a = py::none(), "eps"_a = py::none(),
      "Divides by the root mean square of the last axes.");
  functional.def(
      "group_norm",
      [](Variable x, int64_t groups, Optional weight, Optional bias, double eps) {
        return groupNorm(x, groups, weight, bias, eps);
      },
      "input"_a, "num_groups"_a, "weight"_a = py::none(), "bias"_a = py::none(), "eps"_a = 1e-5,
      "Normalises each sample's groups of channels.");
  functional.def(
      "instance_norm",
      [](Variable x, Optional weight, Optional bias, double eps) {
        return instanceNorm(x, weight, bias, eps);
      },
      "input"_a, py::kw_only(), "weight"_a = py::none(), "bias"_a = py::none(), "eps"_a = 1e-5,
      "Normalises each channel of each sample.");
  functional.def("normalize", normalize, "input"_a, "p"_a = 2.0, "dim"_a = 1, "eps"_a = 1e-12,
                 "Divides by the p-norm along an axis.");
}

}  // namespace

void bindShapeOps(Package& package) {
  bindCreation(package.top);
  bindReshaping(package);
  bindReductions(package);
  bindNormalizations(package.functional);
}

}  // namespace lz::python
