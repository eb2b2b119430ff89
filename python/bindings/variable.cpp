// Making variables, and the properties and methods of Variable that are not ops.
#include <algorithm>

#include "lazulite/grad.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/optim/backward.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

/// In the order of `Kind`.
constexpr std::string_view kKindNames[] = {"input", "constant", "parameter", "buffer", "value", "formula"};

std::string_view kindName(const VARP& x) { return kKindNames[static_cast<size_t>(x.kind())]; }

Kind kindNamed(const std::string& name) {
  const auto* found = std::find(std::begin(kKindNames), std::end(kKindNames), name);
  if (found == std::end(kKindNames)) {
    throw Error("\"" + name + "\" is not a kind of slot: those are input, constant, parameter and buffer");
  }
  return static_cast<Kind>(found - std::begin(kKindNames));
}

Tensor contentsOf(py::handle data, OptionalDType dtype) {
  Tensor contents = tensorOf(data, dtype);
  if (!contents)
    throw TypeError(std::string("a variable cannot be made from a ") + Py_TYPE(data.ptr())->tp_name);
  return contents;
}

/// Python's numbers and lists have no dtype of their own, so they take the slot's.
void writeData(const VARP& slot, const py::object& data) {
  const bool isUntyped = PyList_Check(data.ptr()) || PyTuple_Check(data.ptr()) || numberOf(data.ptr());
  slot.write(
      contentsOf(data, isUntyped && isFloating(slot.dtype()) ? OptionalDType(slot.dtype()) : std::nullopt));
}

void fixKind(const py::object& self, Kind kind) {
  VARP variable = variableOf(self.ptr());
  {
    const py::gil_scoped_release release;
    variable.fix(kind);
  }
  rebind(self.ptr(), std::move(variable));
}

py::object setRequiresGrad(const py::object& self, bool trainable) {
  const VARP x = self.cast<VARP>();
  if (x.kind() == Kind::Parameter) {
    x.setRequiresGrad(trainable);
  } else if (trainable && !x.requiresGrad()) {
    fixKind(self, Kind::Parameter);
  } else if (!trainable && x.requiresGrad()) {
    throw Error("only a parameter can be frozen; use detach() for a variable that gradients should not pass");
  }
  return self;
}

std::string representVariable(const VARP& x) {
  const Kind kind = x.kind();
  std::string details = ", dtype=" + std::string(nameOf(x.dtype()));
  if (kind != Kind::Value && kind != Kind::Constant) details += ", kind=" + std::string(kindName(x));
  if (kind == Kind::Parameter && !x.requiresGrad()) details += ", requires_grad=False";
  if (!x.name().empty()) details += ", name=" + std::string(py::repr(py::str(x.name())));
  // Reading a formula would be a forward call, and fails while its inputs are unwritten.
  if (kind == Kind::Input || kind == Kind::Formula || x.count() == 0) {
    return "Variable(shape=" + toString(x.type().shape) + details + ")";
  }
  const py::object format = py::module_::import("numpy").attr("array2string");
  const py::str elements =
      format(toNumpy(compute(x)), "separator"_a = ", ", "prefix"_a = "Variable(", "precision"_a = 4);
  return "Variable(" + std::string(elements) + details + ")";
}

py::tuple reduceForPickle(const VARP& x) {
  const Tensor contents = compute(x);
  const py::bytes bytes(static_cast<const char*>(contents.data()), contents.bytes());
  const bool isSlot = x.kind() == Kind::Parameter || x.kind() == Kind::Buffer;
  return py::make_tuple(py::module_::import("lazulite._copying").attr("restore_variable"),
                        py::make_tuple(bytes, nameOf(x.dtype()), contents.shape(),
                                       isSlot ? kindName(x) : "constant", x.requiresGrad(), x.name()));
}

VARP fromBytes(const py::bytes& data, DType dtype, const IntList& shape) {
  Tensor contents(dtype, shape);
  const std::string_view bytes = data;
  if (bytes.size() != contents.bytes()) throw ShapeError("the bytes do not fit " + toString(contents.type()));
  std::copy(bytes.begin(), bytes.end(), static_cast<char*>(contents.mutableData()));
  return constant(std::move(contents));
}

template <typename Result>
void addProperty(const char* name, Result (*get)(const VARP&), const char* doc,
                 const py::object& set = py::none()) {
  const py::handle property(reinterpret_cast<PyObject*>(&PyProperty_Type));
  py::handle(reinterpret_cast<PyObject*>(variableType)).attr(name) =
      property(py::cpp_function(get), set, py::none(), doc);
}

void bindProperties() {
  addProperty<IntList>(
      "shape", [](const VARP& x) { return IntList{x.shape()}; },
      "The dimensions. One that is free, over an input that has not been written, is -1.");
  addProperty<DType>("dtype", [](const VARP& x) { return x.dtype(); }, "The element type.");
  addProperty<int>("ndim", [](const VARP& x) { return x.rank(); }, "The number of axes.");
  addProperty("kind", kindName, "'input', 'constant', 'parameter', 'buffer', 'value' or 'formula'.");
  addProperty<std::string>(
      "name", [](const VARP& x) { return x.name(); }, "Shown in errors and kept in files.",
      py::cpp_function([](const VARP& x, const std::string& name) { x.setName(name); }));
  addProperty<bool>(
      "requires_grad", [](const VARP& x) { return x.requiresGrad(); },
      "Whether a gradient can flow from here. Setting it freezes or unfreezes a parameter, or makes one.",
      py::cpp_function(setRequiresGrad));
  addProperty<OptionalVariable>(
      "grad",
      [](const VARP& x) {
        const py::gil_scoped_release release;
        return OptionalVariable{x.kind() == Kind::Parameter ? gradientOf(x) : VARP()};
      },
      "What `backward` has added up for this parameter, or None.",
      py::cpp_function([](const VARP& x, const OptionalVariable& gradient) { setGradient(x, gradient); },
                       ReleaseGil()));
  addProperty<VARP>(
      "T",
      [](const VARP& x) {
        Ints order(x.rank());
        for (int axis = 0; axis < x.rank(); ++axis) order[axis] = x.rank() - 1 - axis;
        return permute(x, order);
      },
      "With the axes reversed.");
  addProperty<VARP>("mT", [](const VARP& x) { return transpose(x); }, "With the last two axes swapped.");
}

void bindReading(const Package& package) {
  package.method(
      "numpy", [](const VARP& x) { return toNumpy(compute(x)); },
      "Computes the variable, and returns a NumPy array of its own. bfloat16 gives float32.");
  package.method(
      "item", [](const VARP& x) { return itemOf(compute(x)); }, "The only element, as a Python number.");
  package.method(
      "tolist", [](const VARP& x) { return toNumpy(compute(x)).attr("tolist")(); }, "As nested lists.");
  package.method("dim", &VARP::rank, "The number of axes.");
  package.method("numel", &VARP::count, "The number of elements.");
  package.method(
      "size",
      [](const VARP& x, std::optional<int64_t> dim) {
        return dim ? py::cast(x.size(*dim)) : py::cast(IntList{x.shape()});
      },
      "dim"_a = py::none(), "The size of one axis, or the shape.");
  package.method("__repr__", representVariable);
  package.method("__reduce__", reduceForPickle);
  package.method("__format__", [](const VARP& x, const py::str& format) -> py::str {
    if (x.rank() > 0 || x.kind() == Kind::Input || x.kind() == Kind::Formula) {
      if (py::len(format) == 0) return representVariable(x);
    }
    return itemOf(compute(x)).attr("__format__")(format);
  });

  const auto requireCopyAllowed = [](std::optional<bool> copy, PyObject* error) {
    if (copy.value_or(true)) return;
    PyErr_SetString(error, "a variable's elements can only be exported as a copy");
    throw py::error_already_set();
  };
  package.method(
      "__array__",
      [=](const VARP& x, const py::object& dtype, std::optional<bool> copy) {
        requireCopyAllowed(copy, PyExc_ValueError);
        py::object array = toNumpy(compute(x));
        return dtype.is_none() ? array : array.attr("astype")(dtype, "copy"_a = false);
      },
      "dtype"_a = py::none(), "copy"_a = py::none());
  package.method(
      "__dlpack__",
      [=](const VARP& x, const py::object& stream, const py::object& /*maxVersion*/, const py::object& device,
          std::optional<bool> copy) -> py::object {
        requireCopyAllowed(copy, PyExc_BufferError);
        if (!stream.is_none() || !(device.is_none() || intsOf(device) == Ints{1, 0})) {
          throw py::buffer_error("a variable can only be exported to the CPU");
        }
        return toDlpack(compute(x));
      },
      py::kw_only(), "stream"_a = py::none(), "max_version"_a = py::none(), "dl_device"_a = py::none(),
      "copy"_a = py::none());
  package.method("__dlpack_device__", [](const VARP& /*x*/) { return IntList{{1, 0}}; });
  // Above an ndarray's, so that `array + variable` is a variable.
  package.top.attr("Variable").attr("__array_priority__") = 1000;
}

void bindWriting(const Package& package) {
  package.method("write", writeData, "data"_a, "Replaces the contents of an input, a parameter or a buffer.");
  package.method(
      "copy_",
      [](const VARP& slot, const VARP& source) {
        requireAssignable(slot);
        slot.write(compute(expand(cast(source, slot.dtype()), slot.shape())));
        return slot;
      },
      "src"_a, "Like `write`, but converts and broadcasts `src`.");
  package.method(
      "_assign",
      [](const py::object& self, const VARP& result) {
        if (!isVariable(self.ptr())) throw TypeError("only a variable can be changed in place");
        assign(self.ptr(), result);
      },
      "result"_a, "Takes the result of an in-place op.");
  package.method(
      "fix",
      [](const py::object& self, const std::string& kind) {
        self.cast<VARP>();
        fixKind(self, kindNamed(kind));
      },
      "kind"_a, "Turns this into an 'input', 'constant', 'parameter' or 'buffer' with its present contents.");
  package.method(
      "requires_grad_",
      [](const py::object& self, bool trainable) { return setRequiresGrad(self, trainable).cast<VARP>(); },
      "requires_grad"_a = true, "Sets `requires_grad`, and returns the variable.");
  package.method(
      "backward",
      [](const VARP& y, const OptionalVariable& gradient, bool retainGraph) {
        backward(gradient ? sum(y * stopGradient(gradient)) : y, retainGraph);
      },
      "gradient"_a = py::none(), "retain_graph"_a = false, ReleaseGil(),
      "Adds this loss's gradient to each parameter's `grad`. The work waits for the optimizer's step, or a "
      "read.");
}

void bindMaking(Package& package) {
  py::module_& top = package.top;
  top.def(
      "array",
      [](const py::object& data, OptionalDType dtype, bool requiresGrad) {
        return requiresGrad ? parameter(contentsOf(data, dtype)) : constant(contentsOf(data, dtype));
      },
      "data"_a, "dtype"_a = py::none(), py::kw_only(), "requires_grad"_a = false,
      "A constant copy of an array, nested lists or a number. An array keeps its dtype; Python floats give "
      "float32.");
  package.addAlias("tensor", "array");
  const std::tuple<const char*, VARP (*)(Tensor, std::string), const char*> slots[] = {
      {"parameter", parameter, "A trainable copy of `data`."},
      {"buffer", buffer, "A copy of `data` that can be written but is not trained."}};
  for (const auto& [name, make, doc] : slots) {
    top.def(
        name,
        [make](const py::object& data, OptionalDType dtype, const std::string& label) {
          return make(contentsOf(data, dtype), label);
        },
        "data"_a, "dtype"_a = py::none(), "name"_a = "", doc);
  }
  top.def(
      "input",
      [](const std::vector<std::optional<int64_t>>& sizes, DType dtype, const std::string& name) {
        Shape shape;
        for (const std::optional<int64_t>& size : sizes) shape.push_back(size.value_or(kFree));
        return input(shape, dtype, name);
      },
      "shape"_a, "dtype"_a = "float32", "name"_a = "",
      "A slot to `write` later; None or -1 is a free dimension. What is built on it follows each write.");
  top.def(
      "from_dlpack", [](const py::object& x) { return constant(fromDlpack(x)); }, "x"_a,
      "A constant copy of another library's CPU tensor.");
  top.def("_from_bytes", fromBytes, "data"_a, "dtype"_a, "shape"_a);
}

}  // namespace

void bindVariable(Package& package) {
  bindProperties();
  bindReading(package);
  bindWriting(package);
  bindMaking(package);
}

}  // namespace lz::python
