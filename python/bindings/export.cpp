// Hugging Face folders with a chosen head.
#include <pybind11/stl/filesystem.h>

#include "lazulite/hugging_face.hpp"
#include "model_path.hpp"

namespace lz::python {

std::filesystem::path modelPath(const py::object& source) {
  const py::object local =
      py::isinstance<py::str>(source) ? py::module_::import("lazulite._hub").attr("resolve")(source) : source;
  py::detail::make_caster<std::filesystem::path> path;
  if (!path.load(local, true))
    throw TypeError("a model is given by a path, a hub name or, to load, as bytes");
  return static_cast<const std::filesystem::path&>(path);
}

void bindExport(Package& package) {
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
