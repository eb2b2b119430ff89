// `lazulite.nn.Module`: attributes register themselves, and Python's `forward` is the C++ `onForward`.
#include <pybind11/typing.h>

#include "errors.hpp"
#include "lazulite/optim/backward.hpp"
#include "module_class.hpp"

namespace lz::python {
namespace {

template <typename T>
using Pairs = std::vector<std::pair<std::string, T>>;
using Self = const py::object&;

PyTypeObject* moduleType = nullptr;

py::detail::value_and_holder nativePart(py::handle object) {
  return *py::detail::values_and_holders(object.ptr()).begin();
}

bool isModule(py::handle object) { return PyObject_TypeCheck(object.ptr(), moduleType); }

/// Null until `__init__` has run.
Module* moduleIn(py::handle object) {
  return isModule(object) && nativePart(object).holder_constructed() ? object.cast<Module*>() : nullptr;
}

Module& requireModule(py::handle object) {
  Module* module = moduleIn(object);
  if (!module)
    throw Error(std::string(Py_TYPE(object.ptr())->tp_name) + " must first call super().__init__()");
  return *module;
}

py::object objectOf(const Module& module) { return py::cast(&module, py::return_value_policy::reference); }

/// The method `name` if Python code defines it. Unlike pybind11's lookup, this one goes by the object, and
/// so also finds it for a layer whose own C++ class has a `forward`.
py::object overrideOf(const Module& module, const char* name) {
  py::object method = py::getattr(objectOf(module), name, py::none());
  if (method.is_none() || py::reinterpret_borrow<py::function>(method).is_cpp_function()) return {};
  return method;
}

/// The module whose C++ `forward` Python has asked for, as `super().forward(x)` does.
thread_local const Module* bypassedOverride = nullptr;

py::object forwardArguments(Self self, const py::args& arguments) {
  Module& module = requireModule(self);
  VARPS inputs;
  for (const py::handle argument : arguments) {
    if (!inputs.emplace_back(toVariable(argument.ptr())) && !argument.is_none()) {
      throw TypeError(module.type() + " takes variables or arrays, but got " +
                      Py_TYPE(argument.ptr())->tp_name);
    }
  }
  return packVariables(forwardInCpp(module, inputs));
}

py::object getMember(Self self, const std::string& name) {
  if (const Module* module = moduleIn(self)) {
    if (const std::optional<ModulePtr> child = module->findChild(name)) return py::cast(*child);
    if (const std::optional<VARP> variable = module->findVariable(name)) return py::cast(*variable);
  }
  throw py::attribute_error("'" + std::string(Py_TYPE(self.ptr())->tp_name) + "' object has no attribute '" +
                            name + "'");
}

void forgetPlainAttribute(Self self, const std::string& name) {
  self.attr("__dict__").attr("pop")(name, py::none());
}

void setChild(Self self, const std::string& name, const py::object& child) {
  Module& module = requireModule(self);
  const ModulePtr shared = sharedModule(child);
  if (!shared && !child.is_none()) throw TypeError("the child \"" + name + "\" must be a Module or None");
  if (module.findChild(name)) {
    module.replaceChild(name, shared);
  } else {
    std::ignore = module.registerModel(name, shared);
    forgetPlainAttribute(self, name);
  }
}

void setVariable(Self self, const std::string& name, const VARP& value, Kind kind, bool persistent) {
  Module& module = requireModule(self);
  if (module.findVariable(name)) {
    module.setParameter(name, value);
  } else {
    std::ignore = kind == Kind::Parameter ? module.addParameter(name, value)
                                          : module.addBuffer(name, value, persistent);
  }
  // A name that is only reserved is in no listing, so this is how a pickle learns of it.
  if (value) {
    forgetPlainAttribute(self, name);
  } else {
    self.attr("__dict__")[py::str(name)] = py::none();
  }
}

void setAttribute(Self self, const std::string& name, const py::object& value) {
  const Module* module = moduleIn(self);
  const VARP variable = isVariable(value.ptr()) ? variableOf(value.ptr()) : VARP();
  const Kind kind = variable ? variable.kind() : Kind::Value;
  const std::optional<VARP> registered = module ? module->findVariable(name) : std::nullopt;
  if (registered) {
    const bool isParameter = *registered && registered->kind() == Kind::Parameter;
    if (!value.is_none() && (!variable || (isParameter && kind != Kind::Parameter))) {
      throw TypeError("\"" + name + "\" is registered, so it must be None or a " +
                      (isParameter ? "parameter; to change its contents, use write()" : "variable"));
    }
    setVariable(self, name, variable, kind, true);
  } else if (isModule(value) || (module && module->findChild(name))) {
    setChild(self, name, value);
  } else if (kind == Kind::Parameter || kind == Kind::Buffer) {
    setVariable(self, name, variable, kind, true);
  } else if (PyObject_GenericSetAttr(self.ptr(), py::str(name).ptr(), value.ptr()) != 0) {
    throw py::error_already_set();
  }
}

void deleteAttribute(Self self, const std::string& name) {
  Module* module = moduleIn(self);
  if (module && module->unregister(name)) return;
  if (PyObject_GenericSetAttr(self.ptr(), py::str(name).ptr(), nullptr) != 0) throw py::error_already_set();
}

template <typename T>
Pairs<T> pairsOf(const std::vector<Named<T>>& named) {
  Pairs<T> pairs;
  for (const auto& [name, value] : named) pairs.emplace_back(name, value);
  return pairs;
}

template <typename T>
std::vector<T> valuesOf(const std::vector<Named<T>>& named) {
  std::vector<T> values;
  for (const Named<T>& each : named) values.push_back(each.value);
  return values;
}

/// As in PyTorch, listings are iterators, so that `next(module.parameters())` works.
template <typename T>
py::typing::Iterator<T> iteratorOver(const std::vector<T>& items) {
  return py::iter(py::cast(items));
}

std::vector<Named<ModulePtr>> selfAndBelow(Self self) {
  std::vector<Named<ModulePtr>> modules = requireModule(self).namedModules();
  modules.insert(modules.begin(), {"", sharedModule(self)});
  return modules;
}

std::string represent(Self self) {
  const Module& module = requireModule(self);
  const std::string settings = py::str(self.attr("extra_repr")());
  std::string lines;
  for (const auto& [name, child] : module.children()) {
    const py::str indented = py::repr(py::cast(child)).attr("replace")("\n", "\n  ");
    lines += "\n  (" + name + "): " + std::string(indented);
  }
  if (lines.empty()) return module.type() + "(" + settings + ")";
  return module.type() + "(" + (settings.empty() ? "" : "\n  " + settings) + lines + "\n)";
}

using Class = py::class_<Module, Subclassed<Module>, ModulePtr>;

void bindMembers(Class& type) {
  type.def("__getattr__", getMember, "name"_a)
      .def("__setattr__", setAttribute, "name"_a, "value"_a)
      .def("__delattr__", deleteAttribute, "name"_a)
      .def("add_module", setChild, "name"_a, "module"_a,
           "Registers a child, or replaces the one at a dotted path.")
      .def(
          "register_parameter",
          [](Self self, const std::string& name, const OptionalVariable& value) {
            setVariable(self, name, value, Kind::Parameter, true);
          },
          "name"_a, "param"_a,
          "Registers a parameter, or replaces the one at a dotted path. None reserves the name.")
      .def(
          "register_buffer",
          [](Self self, const std::string& name, const OptionalVariable& value, bool persistent) {
            setVariable(self, name, value, Kind::Buffer, persistent);
          },
          "name"_a, "tensor"_a, "persistent"_a = true,
          "Registers state that is not trained. Unless `persistent`, it stays out of `state_dict`.")
      .def("get_parameter", &Module::variable, "target"_a, "The parameter at a dotted path.")
      .def("get_buffer", &Module::variable, "target"_a, "The buffer at a dotted path.")
      .def("get_submodule", &Module::child, "target"_a, "The module at a dotted path.")
      .def("set_submodule", &Module::replaceChild, "target"_a, "module"_a,
           "Replaces the module at a dotted path.")
      .def("_named_state", [](const Module& module) { return pairsOf(module.namedState()); });
}

void bindListings(Class& type) {
  const std::tuple<std::string, NamedVariables (Module::*)(bool) const> listings[] = {
      {"parameters", &Module::namedParameters}, {"buffers", &Module::namedBuffers}};
  for (const auto& [name, list] : listings) {
    type.def(
        name.c_str(),
        [list](const Module& module, bool recurse) {
          return iteratorOver(valuesOf((module.*list)(recurse)));
        },
        "recurse"_a = true, ("The " + name + " in order of registration; a tied one comes once.").c_str());
    type.def(
        ("named_" + name).c_str(),
        [list](const Module& module, bool recurse) { return iteratorOver(pairsOf((module.*list)(recurse))); },
        "recurse"_a = true, ("The " + name + " with their dotted paths.").c_str());
  }
  type.def(
          "children", [](const Module& module) { return iteratorOver(valuesOf(module.children())); },
          "The direct children.")
      .def(
          "named_children", [](const Module& module) { return iteratorOver(pairsOf(module.children())); },
          "The direct children with their names.")
      .def(
          "modules", [](Self self) { return iteratorOver(valuesOf(selfAndBelow(self))); },
          "This module and all below it.")
      .def(
          "named_modules", [](Self self) { return iteratorOver(pairsOf(selfAndBelow(self))); },
          "This module and all below it, with their dotted paths.");
}

void bindState(Class& type) {
  type.def(
          "state_dict",
          [](const Module& module) {
            py::typing::Dict<py::str, VARP> state;
            for (const auto& [name, slot] : module.namedState()) state[py::str(name)] = compute(slot);
            return state;
          },
          "The parameters and buffers by path, as constants that later training leaves alone.")
      .def(
          "load_state_dict",
          [](Module& module, const TensorMap& state, bool strict) {
            const LoadReport report = module.loadParameters(state, strict);
            return py::module_::import("lazulite._results")
                .attr("LoadReport")(report.missing, report.unexpected);
          },
          "state_dict"_a, "strict"_a = true,
          "Loads variables or arrays by path, all or nothing. Returns the missing and the unexpected keys.")
      .def("freeze", &Module::freeze, "pattern"_a = "*",
           "Stops training the parameters whose paths match a shell pattern.")
      .def("unfreeze", &Module::unfreeze, "pattern"_a = "*", "Undoes `freeze`.")
      .def(
          "requires_grad_",
          [](Self self, bool trainable) {
            (requireModule(self).*(trainable ? &Module::unfreeze : &Module::freeze))("*");
            return self;
          },
          "requires_grad"_a = true, "Freezes or unfreezes every parameter, and returns the module.")
      .def(
          "to",
          [](Self self, DType dtype) {
            requireModule(self).convertTo(dtype);
            return self;
          },
          "dtype"_a,
          "Converts the floating parameters and buffers, and returns the module. Make optimizers afterwards.")
      .def(
          "zero_grad",
          [](const Module& module) {
            for (const VARP& each : module.parameters()) setGradient(each, {});
          },
          ReleaseGil(), "Clears each parameter's `grad`.");
}

void bindCalls(Class& type) {
  type.def("forward", forwardArguments,
           "What a subclass defines. One output is a variable, and several are a tuple.")
      .def("__call__", [](Self self, const py::args& arguments,
                          const py::kwargs& named) { return self.attr("forward")(*arguments, **named); })
      .def_property(
          "training", [](Self self) { return requireModule(self).getIsTraining(); },
          [](Self self, bool training) { requireModule(self).setIsTraining(training, /*recurse=*/false); },
          "Whether this module is in training mode.")
      .def(
          "train",
          [](Self self, bool mode) {
            Module& module = requireModule(self);
            module.setIsTraining(mode, /*recurse=*/false);
            // Through Python, since a subclass may override it.
            for (const auto& child : module.children()) py::cast(child.value).attr("train")(mode);
            return self;
          },
          "mode"_a = true, "Sets the mode of this module and all below it, and returns the module.")
      .def(
          "eval", [](Self self) { return self.attr("train")(false); }, "The same as `train(False)`.")
      .def(
          "apply",
          [](Self self, const py::function& function) {
            for (const auto& child : requireModule(self).children())
              py::cast(child.value).attr("apply")(function);
            function(self);
            return self;
          },
          "fn"_a, "Calls `fn` on each module, children first, and returns this one.")
      .def("clear_cache", &Module::clearCache,
           "Calls `on_clear_cache` of this module and all below it that define it.")
      .def("extra_repr", &Module::settings, "The settings that `repr` shows. A subclass may override it.")
      .def("__repr__", represent)
      .def("_set_type", &Module::setType, "name"_a)
      .def("_clone", &Module::clone, "share_parameters"_a);
}

}  // namespace

ModulePtr sharedModule(py::handle object) {
  if (!isModule(object)) return nullptr;
  Module* module = &requireModule(object);
  return {hold(object), module};
}

VARPS forwardInCpp(Module& module, const VARPS& inputs) {
  struct Bypass {
    explicit Bypass(const Module* target) { bypassedOverride = target; }
    ~Bypass() { bypassedOverride = nullptr; }
  };
  const Bypass bypass(&module);
  return module.forward(inputs);
}

std::optional<VARPS> callForwardOverride(const Module& module, const VARPS& inputs) {
  if (std::exchange(bypassedOverride, nullptr) == &module) return std::nullopt;
  return callPython([&]() -> std::optional<VARPS> {
    const py::object forward = overrideOf(module, "forward");
    if (!forward) return std::nullopt;
    return flattenVariables(forward(*py::cast(inputs)));
  });
}

void callClearCacheOverride(const Module& module) {
  callPython([&] {
    if (const py::object clear = overrideOf(module, "on_clear_cache")) clear();
  });
}

ModulePtr adoptCopy(const Module& original, void* address, const void* holder) {
  return callPython([&] {
    // pybind11 has no public way to give an object of a Python subclass an existing C++ object.
    const py::handle type = py::type::handle_of(objectOf(original));
    const py::object copy = py::type::of<Module>().attr("__new__")(type);
    py::detail::value_and_holder part = nativePart(copy);
    part.value_ptr() = address;
    part.type->init_instance(part.inst, holder);
    py::module_::import("lazulite._copying").attr("fill_clone")(objectOf(original), copy);
    return sharedModule(copy);
  });
}

void bindModule(Package& package) {
  Class type(
      package.nn, "Module", py::dynamic_attr(),
      "The base of all layers and models. Parameters, buffers and modules register when they are assigned.");
  moduleType = reinterpret_cast<PyTypeObject*>(type.ptr());
  type.def(py::init_alias<>());
  bindMembers(type);
  bindListings(type);
  bindState(type);
  bindCalls(type);
}

}  // namespace lz::python
