// Hugging Face folders with a chosen head, and generated C++.
#include <pybind11/stl/filesystem.h>

#include "lazulite/compile.hpp"
#include "lazulite/hugging_face.hpp"
#include "model_path.hpp"

namespace lz::python {
namespace {

void bindGeneratedCpp(py::module_& top) {
  const CompiledTraining defaults;
  py::class_<CompiledTraining>(top, "CompiledTraining", "The training step that `compile_to_cpp` adds.")
      .def(py::init<std::string, std::string, double, double, std::optional<double>>(), py::kw_only(),
           "loss"_a = defaults.loss, "optimizer"_a = defaults.optimizer, "lr"_a = defaults.learningRate,
           "momentum"_a = defaults.momentum, "weight_decay"_a = py::none());
  py::class_<CompiledModel>(top, "CompiledModel",
                            "What `compile_to_cpp` wrote, and the memory that it needs.")
      .def_readonly("files", &CompiledModel::files)
      .def_readonly("arena_bytes", &CompiledModel::arenaBytes)
      .def_readonly("live_bytes", &CompiledModel::liveBytes)
      .def_readonly("params_bytes", &CompiledModel::paramsBytes);
  top.def(
      "compile_to_cpp",
      [](Module& module, const std::filesystem::path& folder, const std::string& name,
         const std::optional<std::map<std::string, Shape>>& shapes, const std::optional<VARPS>& inputs,
         const std::optional<std::vector<std::string>>& keep, bool embed, bool main,
         const std::optional<CompiledTraining>& train) {
        return compileToCpp(module, folder,
                            {name, shapes.value_or(std::map<std::string, Shape>()), inputs.value_or(VARPS()),
                             keep.value_or(std::vector<std::string>()), embed, main, train});
      },
      "module"_a, "folder"_a, py::kw_only(), "name"_a, "shapes"_a = py::none(), "inputs"_a = py::none(),
      "keep"_a = py::none(), "embed"_a = false, "main"_a = false, "train"_a = py::none(), ReleaseGil(),
      "Writes a module as C++ source that needs no library. One defined in code needs `inputs`, as for "
      "`trace`.");
  top.def("load_trained_params", loadTrainedParams, "module"_a, "path"_a, ReleaseGil(),
          "Loads the parameters and buffers that generated code has trained and saved.");
}

}  // namespace

std::filesystem::path modelPath(const py::object& source) {
  const py::object local =
      py::isinstance<py::str>(source) ? py::module_::import("lazulite._hub").attr("resolve")(source) : source;
  py::detail::make_caster<std::filesystem::path> path;
  if (!path.load(local, true))
    throw TypeError("a model is given by a path, a hub name or, to load, as bytes");
  return static_cast<const std::filesystem::path&>(path);
}

void bindExport(Package& package) {
  bindGeneratedCpp(package.top);
  package.top.def(
      "load_hugging_face",
      [](const py::object& source, const std::optional<std::string>& task,
         const std::optional<std::vector<std::string>>& labels, const std::optional<std::string>& narrow) {
        HuggingFaceOptions options{.task = task ? std::optional(taskNamed(*task)) : std::nullopt,
                                   .labels = labels.value_or(std::vector<std::string>())};
        if (narrow) options.narrow = {.format = weightFormatNamed(*narrow)};
        const std::filesystem::path folder = modelPath(source);
        const py::gil_scoped_release release;
        return loadHuggingFace(folder, options);
      },
      "source"_a, py::kw_only(), "task"_a = py::none(), "labels"_a = py::none(), "narrow"_a = py::none(),
      "A Hugging Face folder or hub name with the head for `task`, such as \"sequence_classification\", and "
      "for the "
      "named `labels`. What the folder lacks of that head gets first weights. `narrow` is a format of "
      "`narrow_weights`, applied while loading.");
}

}  // namespace lz::python
