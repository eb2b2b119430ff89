// What the front end for TorchScript calls, and `load`'s way into it.
#include "torch.hpp"

#include "lazulite/pipeline_module.hpp"
#include "lazulite/torch_graph.hpp"

namespace lz::python {
namespace {

using TorchNames = std::vector<std::string>;
/// Its names, its contents, its kind or "", and whether it is trainable.
using GivenWeight = std::tuple<TorchNames, Tensor, std::string, bool>;
using GivenInput = std::tuple<std::string, Ints, DType>;

std::shared_ptr<PipelineModule> fromTorchGraph(const std::string& graph,
                                               const std::vector<GivenWeight>& weights,
                                               const std::vector<GivenInput>& inputs, const TorchNames& from,
                                               const TorchNames& to) {
  const std::map<std::string, std::optional<Kind>> kinds = {{"parameter", Kind::Parameter},
                                                            {"buffer", Kind::Buffer},
                                                            {"constant", Kind::Constant},
                                                            {"", std::nullopt}};
  std::vector<TorchWeight> stored;
  for (const auto& [names, contents, kind, isTrainable] : weights)
    stored.push_back({names, contents, kinds.at(kind), isTrainable});
  std::vector<Named<Type>> declared;
  for (const auto& [name, shape, dtype] : inputs) declared.push_back({name, {dtype, shape}});
  return moduleFromTorchGraph(graph, std::move(stored), std::move(declared), {.inputs = from, .outputs = to});
}

}  // namespace

std::shared_ptr<PipelineModule> loadTorchScript(const py::object& source, const LoadOptions& options) {
  const py::object load = py::module_::import("lazulite.torchscript").attr("load");
  const py::object model = load(source, "inputs"_a = options.inputs, "outputs"_a = options.outputs);
  return std::static_pointer_cast<PipelineModule>(sharedModule(model));
}

void bindTorch(Package& package) {
  package.top.def("_from_torch_graph", fromTorchGraph, "graph"_a, "weights"_a, "input_types"_a, "inputs"_a,
                  "outputs"_a, ReleaseGil(), "Converts a graph of ATen calls.");
}

}  // namespace lz::python
