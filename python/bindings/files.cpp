// Loading, saving, tracing and extracting models.
#include <pybind11/stl/filesystem.h>
#include <pybind11/typing.h>

#include "lazulite/pipeline_module.hpp"
#include "lazulite/safetensors.hpp"
#include "lazulite/save.hpp"
#include "lazulite/torch_graph.hpp"
#include "model_path.hpp"
#include "torch.hpp"

namespace lz::python {
namespace {

using Metadata = std::map<std::string, std::string>;
using OptionalNames = std::optional<std::vector<std::string>>;
using OptionalVariables = std::optional<VariableList>;

std::vector<std::string> orNone(const OptionalNames& names) {
  return names.value_or(std::vector<std::string>());
}

// A model whose shapes or branches depend on data computes during the call.
VARPS forwardWithoutGil(PipelineModule& module, const VARPS& inputs) {
  const py::gil_scoped_release release;
  return module.forward(inputs);
}

VARPS forwardWithoutGil(PipelineModule& module, const NamedVariables& inputs) {
  const py::gil_scoped_release release;
  return module.forwardByName(inputs);
}

py::object forwardPipeline(PipelineModule& module, const py::args& positional, const py::kwargs& named) {
  const auto variable = [](py::handle given) {
    VARP x = toVariable(given.ptr());
    if (!x)
      throw TypeError(std::string("an input must be a variable or an array, not ") +
                      Py_TYPE(given.ptr())->tp_name);
    return x;
  };
  const bool isDictionary =
      positional.size() == 1 && named.empty() && py::isinstance<py::dict>(positional[0]);
  VARPS inputs;
  if (!isDictionary) {
    for (const py::handle given : positional) inputs.push_back(variable(given));
    if (named.empty()) return packVariables(forwardWithoutGil(module, inputs));
  }
  const std::vector<std::string> names = module.inputNames();
  if (inputs.size() > names.size())
    throw Error("the model has only " + std::to_string(names.size()) + " inputs");
  NamedVariables byName;
  for (size_t i = 0; i < inputs.size(); ++i) byName.push_back({names[i], inputs[i]});
  for (const auto& [name, given] : isDictionary ? py::dict(positional[0]) : py::dict(named)) {
    byName.push_back({py::str(name), variable(given)});
  }
  return packVariables(forwardWithoutGil(module, byName));
}

std::shared_ptr<PipelineModule> load(const py::object& source, const OptionalNames& inputs,
                                     const OptionalNames& outputs) {
  const LoadOptions options{.inputs = orNone(inputs), .outputs = orNone(outputs)};
  if (PyObject_CheckBuffer(source.ptr())) {
    const py::bytes held = py::handle(reinterpret_cast<PyObject*>(&PyBytes_Type))(source);
    const std::string_view bytes = held;
    if (isTorchScript(std::as_bytes(std::span(bytes)))) return loadTorchScript(held, options);
    const py::gil_scoped_release release;
    return Module::load(std::as_bytes(std::span(bytes)), options);
  }
  const Path path = modelPath(source);
  if (isTorchScript(path)) return loadTorchScript(py::cast(path), options);
  const py::gil_scoped_release release;
  return Module::load(path, options);
}

SaveOptions saveOptions(const OptionalVariables& inputs, const OptionalNames& outputNames,
                        const std::optional<Metadata>& metadata) {
  return {inputs.value_or(VariableList()), orNone(outputNames), metadata.value_or(Metadata())};
}

py::typing::Dict<py::str, py::typing::Tuple<IntList, DType>> typesOf(
    const std::vector<Named<Type>>& declared) {
  py::dict types;
  for (const auto& [name, type] : declared)
    types[py::str(name)] = py::make_tuple(IntList{type.shape}, type.dtype);
  return types;
}

void bindPipelineModule(Package& package) {
  using Self = const PipelineModule&;
  py::class_<PipelineModule, Module, std::shared_ptr<PipelineModule>>(
      package.nn, "PipelineModule", py::is_final(),
      "A module that is a recorded graph, from `load`, `trace` or `extract`.")
      .def("forward", forwardPipeline, "Takes the inputs by position, by keyword, or as one dictionary.")
      .def_property_readonly("input_names", &PipelineModule::inputNames, "In declared order.")
      .def_property_readonly("output_names", &PipelineModule::outputNames, "In declared order.")
      .def_property_readonly("tensor_names", &PipelineModule::tensorNames,
                             "The inner tensors that `load` can cut at.")
      .def_property_readonly(
          "input_types", [](Self self) { return typesOf(self.info().inputs); },
          "Each input's shape and dtype. A free dimension is -1.")
      .def_property_readonly(
          "output_types", [](Self self) { return typesOf(self.info().outputs); },
          "Each output's shape and dtype. A free dimension is -1.")
      .def_property_readonly(
          "metadata", [](Self self) { return self.info().metadata; }, "What was saved with the model.");
}

}  // namespace

void bindFiles(Package& package) {
  bindPipelineModule(package);
  py::module_& top = package.top;
  top.def("load", load, "source"_a, py::kw_only(), "inputs"_a = py::none(), "outputs"_a = py::none(),
          "A model from a file, a folder, a Hugging Face hub name or bytes, in eval mode. `inputs` and "
          "`outputs` may name any of its tensors.");
  top.def(
      "save",
      [](Module& module, const Path& path, const OptionalVariables& inputs, const OptionalNames& outputNames,
         const std::optional<Metadata>& metadata, std::optional<size_t> maxFileBytes) {
        SaveOptions options = saveOptions(inputs, outputNames, metadata);
        options.maxFileBytes = maxFileBytes;
        save(module, path, options);
      },
      "module"_a, "path"_a, py::kw_only(), "inputs"_a = py::none(), "output_names"_a = py::none(),
      "metadata"_a = py::none(), "max_file_bytes"_a = py::none(), ReleaseGil(),
      "Writes a module as .lz, .onnx, .safetensors or, without an extension, a Hugging Face folder. The "
      "graph "
      "of one defined in code needs `inputs`, as for `trace`.");
  top.def(
      "save_to_bytes",
      [](Module& module, const OptionalVariables& inputs, const OptionalNames& outputNames,
         const std::optional<Metadata>& metadata) {
        const std::vector<std::byte> bytes = saveToBytes(module, saveOptions(inputs, outputNames, metadata));
        return py::bytes(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      },
      "module"_a, py::kw_only(), "inputs"_a = py::none(), "output_names"_a = py::none(),
      "metadata"_a = py::none(), "The contents of the .lz file that `save` would write.");
  top.def(
      "trace",
      [](Module& module, const VariableList& inputs, const OptionalNames& names) {
        return trace(module, inputs, orNone(names));
      },
      "module"_a, "inputs"_a, py::kw_only(), "output_names"_a = py::none(),
      "Records a module, sharing its parameters. Each input is an `input` that declares its free dimensions, "
      "or an "
      "example whose leading axis is left free.");
  top.def(
      "extract",
      [](const VariableList& inputs, const VariableList& outputs, bool training) {
        return Module::extract(inputs, outputs, training);
      },
      "inputs"_a, "outputs"_a, py::kw_only(), "training"_a = false,
      "The graph between formulas as a module, sharing its parameters.");

  top.def("load_safetensors", loadSafetensors, "path"_a, ReleaseGil(),
          "The tensors of a safetensors file by name.");
  top.def("load_safetensors_metadata", loadSafetensorsMetadata, "path"_a,
          "The metadata of a safetensors file.");
  top.def(
      "save_safetensors",
      [](const TensorMap& tensors, const Path& path, const std::optional<Metadata>& metadata) {
        saveSafetensors(tensors, path, metadata.value_or(Metadata()));
      },
      "tensors"_a, "path"_a, "metadata"_a = py::none(), ReleaseGil(), "Writes variables or arrays by name.");
}

}  // namespace lz::python
