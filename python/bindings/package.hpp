// The namespaces of the Python package, and the functions that fill them: one for each file of bindings.
#pragma once

#include <pybind11/typing.h>

#include <filesystem>
#include <initializer_list>

#include "casters.hpp"
#include "choices.hpp"

namespace lz::python {

using namespace pybind11::literals;

/// For a function that computes. It must touch no Python object.
using ReleaseGil = py::call_guard<py::gil_scoped_release>;
using Variable = const VARP&;
using Optional = const OptionalVariable&;
using Text = const std::string&;
using Axis = std::optional<int64_t>;
using OptionalDType = std::optional<DType>;
using Path = std::filesystem::path;
using Names = std::initializer_list<const char*>;

using VariableTuple = py::typing::Tuple<VARP, py::ellipsis>;
inline VariableTuple tupleOf(const VARPS& variables) { return py::tuple(py::cast(variables)); }

/// Each is a submodule of `lazulite._core`, whose public names the package of the same name exports.
struct Package {
  /// `lazulite` itself.
  py::module_ top;
  py::module_ nn;
  py::module_ functional;
  py::module_ init;
  py::module_ utils;
  py::module_ optim;
  py::module_ schedules;
  py::module_ data;
  py::module_ models;

  /// Makes these functions of `top` methods of Variable too.
  void addMethods(Names names) const;
  /// Makes these functions of `top` part of `nn.functional` too.
  void addToFunctional(Names names) const;
  /// A second name for a function of `top`, and for its method if it has one.
  void addAlias(const char* alias, const char* name) const;

  /// A method of Variable alone. The function's first parameter is the variable, and has no `py::arg`.
  template <typename Function, typename... Extra>
  void method(const char* name, Function&& function, const Extra&... extra) const {
    const py::handle type(reinterpret_cast<PyObject*>(variableType));
    type.attr(name) =
        py::cpp_function(std::forward<Function>(function), py::name(name), py::is_method(type), extra...);
  }
};

void bindErrors(Package& package);
void bindDTypes(Package& package);
void bindVariable(Package& package);
void bindElementwiseOps(Package& package);
void bindShapeOps(Package& package);
void bindMovementOps(Package& package);
void bindOrderingOps(Package& package);
void bindLossOps(Package& package);
void bindNetworkOps(Package& package);
void bindRuntime(Package& package);
void bindModule(Package& package);
void bindFiles(Package& package);
void bindGraphTools(Package& package);
void bindLayers(Package& package);
void bindOptimizers(Package& package);
void bindModels(Package& package);
void bindOnnx(Package& package);
void bindAdaptation(Package& package);
void bindExport(Package& package);
void bindData(Package& package);
void bindTrainer(Package& package);
void bindTokenizer(Package& package);
void bindWeights(Package& package);
void bindAveraging(Package& package);
void bindTorch(Package& package);
void bindServing(Package& package);
void bindQuantization(Package& package);
void bindGeneration(Package& package);
void bindPipeline(Package& package);
void bindEmbeddings(Package& package);

}  // namespace lz::python
