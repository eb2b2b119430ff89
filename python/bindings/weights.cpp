// Adapters and narrow weights.
#include <pybind11/stl/filesystem.h>

#include "lazulite/lora.hpp"
#include "lazulite/module.hpp"
#include "lazulite/narrow.hpp"
#include "package.hpp"
#include "strings.hpp"

namespace lz::python {
namespace {

Strings pathsOf(const std::vector<LoraLayer>& layers) {
  Strings paths;
  for (const LoraLayer& layer : layers) paths.push_back(layer.path);
  return paths;
}

}  // namespace

void bindWeights(Package& package) {
  const LoraOptions lora;
  package.top
      .def(
          "add_lora",
          [](Module& model, const Patterns& targets, int64_t rank, double alpha, double dropout,
             const Patterns& alsoTrain) {
            return pathsOf(addLora(model, {listOf(targets), rank, alpha, dropout, listOf(alsoTrain)}));
          },
          "model"_a, "target_modules"_a = py::none(), py::kw_only(), "r"_a = lora.rank,
          "lora_alpha"_a = lora.alpha, "lora_dropout"_a = lora.dropout, "modules_to_save"_a = py::none(),
          ReleaseGil(),
          "Puts adapters on the layers that shell patterns match, or on every dense layer, and freezes all "
          "else but "
          "`modules_to_save`. Returns the paths of the adapted layers.")
      .def(
          "lora_layers", [](Module& model) { return pathsOf(loraLayers(model)); }, "model"_a,
          "The paths of the adapted layers.")
      .def("merge_lora", mergeLora, "model"_a, ReleaseGil(),
           "Adds each adapter to its weight, so that it costs nothing.")
      .def("unmerge_lora", unmergeLora, "model"_a, ReleaseGil(), "Undoes `merge_lora`.")
      .def("remove_lora", removeLora, "model"_a, ReleaseGil(),
           "Forgets the adapters. What was merged stays in the weights.")
      .def(
          "save_adapter",
          [](Module& model, const Path& folder, const OptionalText& base, const OptionalText& task) {
            saveAdapter(model, folder, {base.value_or(""), task.value_or("")});
          },
          "model"_a, "folder"_a, py::kw_only(), "base_model"_a = py::none(), "task_type"_a = py::none(),
          ReleaseGil(), "Writes the adapters, and whatever else is trainable, in PEFT's format.")
      .def(
          "load_adapter", [](Module& model, const Path& folder) { loadAdapter(model, folder); }, "model"_a,
          "folder"_a, ReleaseGil(), "Puts an adapter in PEFT's format on the model, ready to train on.")
      .def(
          "narrow_weights",
          [](Module& model, const std::string& format, std::optional<int64_t> groupSize,
             const Patterns& targets, const Patterns& exclude) {
            return narrowWeights(model,
                                 {weightFormatNamed(format), groupSize, listOf(targets), listOf(exclude)});
          },
          "model"_a, "format"_a = "int8", py::kw_only(), "group_size"_a = py::none(),
          "targets"_a = py::none(), "exclude"_a = py::none(), ReleaseGil(),
          "Freezes dense layers and embedding tables as 'bfloat16', 'float16', 'int8' or 'int4', and returns "
          "how many.")
      .def("widen_weights", widenWeights, "model"_a, ReleaseGil(),
           "Makes every narrow weight a frozen float32 parameter again.");
}

}  // namespace lz::python
