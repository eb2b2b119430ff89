// Ops that cut, join, repeat, pad and index.
#include <pybind11/typing.h>

#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

int64_t dimOrAxis(int64_t dim, Axis axis) {
  if (axis && dim != 0) throw TypeError("give either dim or axis, not both");
  return axis.value_or(dim);
}

VariableTuple splitEvenly(Variable x, int64_t size, int64_t dim) {
  const int64_t total = x.size(dim);
  if (total == kFree || (size <= 0 && total > 0)) {
    throw ShapeError("split: cannot cut parts of size " + std::to_string(size) + " from " +
                     toString(Shape{total}));
  }
  Ints sizes(total == 0 ? 0 : (total - 1) / size, size);
  sizes.push_back(-1);
  return tupleOf(split(x, sizes, dim));
}

VARP narrow(Variable x, int64_t dim, int64_t start, int64_t length) {
  const Shape shape = x.type().shape;
  const bool isFree = dim >= -x.rank() && dim < x.rank() && shape[(dim + x.rank()) % x.rank()] == kFree;
  const int64_t size = isFree ? kMaxElements : x.size(dim);
  if (start < -size || start > size || length < 0 || length > (start < 0 ? -start : size - start)) {
    throw IndexError("narrow: " + std::to_string(length) + " elements from " + std::to_string(start) +
                     " do not fit an axis of size " + std::to_string(size));
  }
  return slice(x, dim, start, start < 0 && start + length == 0 ? Axis() : start + length);
}

VARP padLastFirst(Variable x, const IntList& amounts, const std::string& mode,
                  const py::typing::Optional<Scalar>& value) {
  using enum PadMode;
  const auto padMode = choose<PadMode>(
      "pad: the mode", mode,
      {{"constant", Constant}, {"reflect", Reflect}, {"replicate", Edge}, {"circular", Wrap}});
  if (padMode != Constant && !value.is_none()) throw Error("pad: only the mode 'constant' takes a value");
  if (amounts.size() % 2 != 0) throw ShapeError("pad: the amounts must come in pairs");
  Ints before;
  Ints after;
  for (size_t end = amounts.size(); end > 0; end -= 2) {
    before.push_back(amounts[end - 2]);
    after.push_back(amounts[end - 1]);
  }
  return pad(x, before, after, padMode, value.is_none() ? 0 : value.cast<Scalar>());
}

void bindMovement(Package& package) {
  py::module_& top = package.top;
  for (const bool stacks : {false, true}) {
    top.def(
        stacks ? "stack" : "cat",
        [stacks](const VariableList& parts, int64_t dim, Axis axis) {
          return (stacks ? stack : concat)(parts, dimOrAxis(dim, axis));
        },
        "tensors"_a, "dim"_a = 0, py::kw_only(), "axis"_a = py::none(),
        stacks ? "Joins along a new axis." : "Joins along an existing axis.");
  }
  package.addAlias("concat", "cat");
  package.addAlias("concatenate", "cat");
  top.def("split", splitEvenly, "tensor"_a, "split_size_or_sections"_a, "dim"_a = 0,
          "Parts of one size; the last may be smaller.");
  top.def(
      "split", [](Variable x, const Ints& sizes, int64_t dim) { return tupleOf(split(x, sizes, dim)); },
      "tensor"_a, "split_size_or_sections"_a, "dim"_a = 0, "Parts of the given sizes.");
  top.def(
      "chunk", [](Variable x, int64_t count, int64_t dim) { return tupleOf(chunk(x, count, dim)); },
      "input"_a, "chunks"_a, "dim"_a = 0, "At most `chunks` parts of one size; the last may be smaller.");
  top.def(
      "unbind", [](Variable x, int64_t dim) { return tupleOf(unbind(x, dim)); }, "input"_a, "dim"_a = 0,
      "Every position of an axis.");
  top.def("narrow", narrow, "input"_a, "dim"_a, "start"_a, "length"_a, "A range of one axis.");
  top.def("select", lz::select, "input"_a, "dim"_a, "index"_a,
          "One position of an axis, which the result lacks.");
  constexpr const char* kTileDoc = "Repeats the whole variable along each axis.";
  top.def(
      "tile", [](Variable x, const IntList& repeats) { return tile(x, repeats); }, "input"_a, "dims"_a,
      kTileDoc);
  for (const char* name : {"tile", "repeat"}) {
    package.method(
        name, [](Variable x, const py::args& repeats) { return tile(x, intsOfArguments(repeats)); },
        kTileDoc);
  }
  top.def(
      "repeat_interleave",
      [](Variable x, int64_t repeats, Axis dim) {
        return repeatInterleave(dim ? x : flatten(x), repeats, dim.value_or(0));
      },
      "input"_a, "repeats"_a, "dim"_a = py::none(),
      "Repeats each position of an axis, or each element, in a row.");
  top.def(
      "flip", [](Variable x, const IntList& dims) { return flip(x, dims); }, "input"_a, "dims"_a = py::none(),
      "Reverses the given axes, or all.");
  top.def(
      "roll", [](Variable x, const IntList& shifts, const IntList& dims) { return roll(x, shifts, dims); },
      "input"_a, "shifts"_a, "dims"_a = py::none(),
      "Shifts along the given axes, or the flattened elements, wrapping around.");
  top.def("tril", tril, "input"_a, "diagonal"_a = 0, "Zeroes what lies above a diagonal.");
  top.def("triu", triu, "input"_a, "diagonal"_a = 0, "Zeroes what lies below a diagonal.");
  package.addMethods(
      {"split", "chunk", "unbind", "narrow", "select", "repeat_interleave", "flip", "roll", "tril", "triu"});
  package.functional.def("pad", padLastFirst, "input"_a, "pad"_a, "mode"_a = "constant",
                         "value"_a = py::none(),
                         "`pad` holds the amounts before and after each axis, from the last axis back.");
}

VARP scatterReduce(Variable x, int64_t dim, Variable indices, Variable source, const std::string& reduce,
                   bool includeSelf) {
  using enum ScatterReduction;
  const auto reduction =
      choose<ScatterReduction>("scatter_reduce: reduce", reduce,
                               {{"sum", Sum}, {"prod", Prod}, {"mean", Mean}, {"amax", Max}, {"amin", Min}});
  return scatter(x, dim, indices, source, reduction, includeSelf);
}

void bindLookups(Package& package) {
  py::module_& top = package.top;
  top.def(
      "take",
      [](Variable x, Variable indices, Axis axis) {
        return take(axis ? x : flatten(x), indices, axis.value_or(0));
      },
      "input"_a, "index"_a, "axis"_a = py::none(),
      "The elements at flat indices, or the positions of one axis.");
  top.def(
      "index_select",
      [](Variable x, int64_t dim, Variable indices) {
        return take(x, indices.rank() == 0 ? flatten(indices) : indices, dim);
      },
      "input"_a, "dim"_a, "index"_a, "The given positions of one axis.");
  top.def("index_add", indexAdd, "input"_a, "dim"_a, "index"_a, "source"_a,
          "Adds `source` at the given positions of one axis.");
  top.def(
      "index_put",
      [](Variable x, const VariableList& indices, const Operand& values, bool accumulate) {
        return indexPut(x, {indices.begin(), indices.end()}, values, accumulate);
      },
      "input"_a, "indices"_a, "values"_a, "accumulate"_a = false,
      "`input` as it would be after `input[indices] = values`.");
  top.def("gather", gather, "input"_a, "dim"_a, "index"_a,
          "Each index replaces its own position along `dim`.");
  top.def(
      "scatter",
      [](Variable x, int64_t dim, Variable indices, const Operand& source) {
        return scatter(x, dim, indices, source);
      },
      "input"_a, "dim"_a, "index"_a, "src"_a,
      "Puts `src`, a variable or a number, where `gather` would read.");
  top.def(
      "scatter_add",
      [](Variable x, int64_t dim, Variable indices, Variable source) {
        return scatter(x, dim, indices, source, ScatterReduction::Sum);
      },
      "input"_a, "dim"_a, "index"_a, "src"_a, "Adds `src` where `gather` would read.");
  top.def("scatter_reduce", scatterReduce, "input"_a, "dim"_a, "index"_a, "src"_a, "reduce"_a, py::kw_only(),
          "include_self"_a = true, "Like `scatter_add`, with 'sum', 'prod', 'mean', 'amax' or 'amin'.");
  top.def("masked_fill", maskedFill, "input"_a, "mask"_a, "value"_a,
          "`value` where the mask is true, else `input`.");
  package.addMethods({"take", "index_select", "index_add", "index_put", "gather", "scatter", "scatter_add",
                      "scatter_reduce", "masked_fill"});
  package.functional.def("embedding", embedding, "input"_a, "weight"_a, "padding_idx"_a = py::none(),
                         "Rows of `weight`. The row `padding_idx` gets no gradient.");
  package.functional.def(
      "one_hot",
      [](Variable labels, int64_t classes) {
        return oneHot(labels, classes == -1 ? compute(amax(labels)).item<int64_t>() + 1 : classes);
      },
      "tensor"_a, "num_classes"_a = -1,
      "Adds a last axis with a 1 at each label. Without `num_classes` it reads the labels.");
}

/// These read their operands, which is done with the GIL released.
void bindDataDependent(Package& package) {
  py::module_& top = package.top;
  top.def(
      "nonzero",
      [](Variable x, bool asColumns) -> py::object {
        const VARP rows = [&] {
          const py::gil_scoped_release release;
          return nonzero(x);
        }();
        return asColumns ? py::object(tupleOf(unbind(rows, 1))) : py::cast(rows);
      },
      "input"_a, py::kw_only(), "as_tuple"_a = false,
      "The coordinates of the nonzero elements: as rows, or as one vector for each axis.");
  top.def("masked_select", maskedSelect, "input"_a, "mask"_a, ReleaseGil(),
          "The elements where the mask is true.");
  top.def(
      "unique",
      [](Variable x, bool sorted, bool withInverse, bool withCounts, Axis dim) {
        const UniqueResult found = [&] {
          const py::gil_scoped_release release;
          return unique(x, dim, sorted);
        }();
        VARPS results{found.values};
        if (withInverse) results.push_back(dim ? found.inverse : reshapeTo(found.inverse, shapeOf(x)));
        if (withCounts) results.push_back(found.counts);
        return packVariables(results);
      },
      "input"_a, "sorted"_a = true, "return_inverse"_a = false, "return_counts"_a = false,
      "dim"_a = py::none(),
      "The distinct elements, or positions of `dim`: ascending, or else in order of occurrence.");
  top.def("nms", nms, "boxes"_a, "scores"_a, "iou_threshold"_a, "limit"_a = py::none(), ReleaseGil(),
          "The indices of the boxes that non-maximum suppression keeps, best first.");
  package.addMethods({"nonzero", "masked_select", "unique"});
}

}  // namespace

void bindMovementOps(Package& package) {
  bindMovement(package);
  bindLookups(package);
  bindDataDependent(package);
}

}  // namespace lz::python
