// The extension module `lazulite._core`.
#include "package.hpp"

namespace lz::python {
namespace {

py::handle variableClass() { return reinterpret_cast<PyObject*>(variableType); }

void setMethod(const char* name, const py::object& function) {
  variableClass().attr(name) = py::reinterpret_steal<py::object>(PyInstanceMethod_New(function.ptr()));
}

/// A signature can name only classes that are bound before it.
// clang-format off
constexpr void (*kBinders[])(Package&) = {
    bindErrors,
    bindDTypes,
    bindVariable,
    bindElementwiseOps,
    bindShapeOps,
    bindMovementOps,
    bindOrderingOps,
    bindLossOps,
    bindNetworkOps,
    bindRuntime,
    bindModule,
    bindFiles,
    bindGraphTools,
    bindLayers,
    bindOptimizers,
    bindModels,
    bindOnnx,
    bindAdaptation,
    bindExport,
    bindData,
    bindTrainer,
    bindTokenizer,
    bindWeights,
    bindAveraging,
    bindTorch,
    bindServing,
    bindQuantization,
    bindGeneration,
    bindPipeline,
    bindEmbeddings,
};
// clang-format on

}  // namespace

void Package::addMethods(Names names) const {
  for (const char* name : names) setMethod(name, top.attr(name));
}

void Package::addToFunctional(Names names) const {
  for (const char* name : names) functional.attr(name) = top.attr(name);
}

void Package::addAlias(const char* alias, const char* name) const {
  top.attr(alias) = top.attr(name);
  if (py::hasattr(variableClass(), name))
    variableClass().attr(alias) = variableClass().attr("__dict__")[name];
}

}  // namespace lz::python

PYBIND11_MODULE(_core, core) {
  using namespace lz::python;
  Package package{
      core.def_submodule("top"),       core.def_submodule("nn"),    core.def_submodule("functional"),
      core.def_submodule("init"),      core.def_submodule("utils"), core.def_submodule("optim"),
      core.def_submodule("schedules"), core.def_submodule("data"),  core.def_submodule("models")};
  core.attr("version") = LAZULITE_VERSION;
  createVariableType();
  package.top.attr("Variable") = variableClass();
  for (const auto bind : kBinders) bind(package);
}
