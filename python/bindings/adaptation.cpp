// Choosing parameters by name, splitting a model and replacing its head.
#include "lazulite/adapt.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

using Loaded = std::shared_ptr<PipelineModule>;

void bindNames(py::module_& top) {
  top.def(
      "parameter_names",
      [](const Module& module) {
        std::map<std::string, std::vector<std::string>> all;
        for (ParameterNames& each : parameterNames(module)) all[each.path] = std::move(each.names);
        return all;
      },
      "module"_a,
      "For each parameter, every name by which a pattern finds it, those of its nodes among them.");
  top.def(
      "find_parameters",
      [](const Module& module, const std::string& pattern) {
        std::vector<std::pair<std::string, VARP>> found;
        for (auto& [path, value] : findParameters(module, pattern)) found.emplace_back(path, value);
        return found;
      },
      "module"_a, "pattern"_a,
      "Those of `named_parameters` that a shell pattern matches by any of their names.");
}

void bindSplitting(py::module_& top) {
  top.def(
      "split_at",
      [](const PipelineModule& model, const std::vector<std::string>& tensors) {
        const auto [trunk, rest] = splitAt(model, tensors);
        return std::pair(trunk, rest);
      },
      "model"_a, "tensors"_a,
      "The trunk up to the named tensors, and the rest, which takes the trunk's outputs.");
  top.def(
      "split_frozen",
      [](const PipelineModule& model) {
        const auto [trunk, rest] = splitFrozen(model);
        return std::pair(trunk ? std::optional(trunk) : std::nullopt, rest);
      },
      "model"_a,
      "The frozen trunk, or None if there is none, and the rest, which takes the trunk's outputs.");
}

void bindHeads(py::module_& top) {
  py::class_<Head>(top, "Head", "A model's last linear layer or convolution, from `find_head`.")
      .def_readonly("features", &Head::features, "The tensor that it reads.")
      .def_readonly("parameters", &Head::parameters, "The names of its weight and of any bias.")
      .def_readonly("in_features", &Head::featureCount, "How many features it reads.")
      .def_readonly("num_classes", &Head::classCount, "How many scores it gives.");
  top.def("find_head", findHead, "model"_a, "The layer from which the model's first output comes.");
  top.def("replace_head", py::overload_cast<const PipelineModule&, int64_t>(replaceHead), "model"_a,
          "num_classes"_a, "The model with a fresh head that gives scores. Its other parameters are shared.");
  top.def(
      "replace_head",
      [](const PipelineModule& model, const ModulePtr& head, const std::optional<std::string>& features)
          -> Loaded { return replaceHead(model, features.value_or(""), head); },
      "model"_a, "head"_a, "features"_a = py::none(),
      "The model up to the tensor `features`, by default the old head's input, followed by the module "
      "`head`.");
}

}  // namespace

void bindAdaptation(Package& package) {
  bindNames(package.top);
  bindSplitting(package.top);
  bindHeads(package.top);
  py::reinterpret_borrow<py::class_<PipelineModule, Module, Loaded>>(package.nn.attr("PipelineModule"))
      .def("set_metadata", &PipelineModule::setMetadata, "key"_a, "value"_a,
           "Adds text that is saved with the model.");
}

}  // namespace lz::python
