// From a model to a whole ONNX document: the opset, the interface, and a name for every tensor.
#include "formats/onnx/writer/onnx_writer.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/message.hpp"
#include "express/files/model_format.hpp"
#include "formats/onnx/writer/graph_builder.hpp"

namespace lz::onnx_writer {
namespace {

/// Has layer norm and the bitwise ops, and runs in ONNX Runtime from 1.14 on.
constexpr int kUsualOpset = 18;
/// Protobuf's limit is 2 GiB, some of which the nodes need.
constexpr size_t kMaxTensorBytes = 2'000'000'000;

/// Keeps the nodes that the outputs need, and marks their inputs in `needed`.
// NOLINTNEXTLINE(misc-no-recursion): as deep as control flow nests
void removeUnused(Graph& graph, std::vector<bool>& needed) {
  for (const Port& output : graph.outputs) needed[output.wire.id] = true;
  const auto isNeeded = [&](Wire wire) { return needed[wire.id]; };
  std::vector<GraphNode> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), isNeeded)) continue;
    for (const Wire input : node->inputs) {
      if (input) needed[input.id] = true;
    }
    for (const Setting& setting : node->settings) {
      if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&setting.value))
        removeUnused(**body, needed);
    }
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(graph.initializers, [&](const Initializer& each) { return !isNeeded(each.wire); });
}

std::string roleOf(const VARP& slot) {
  if (slot.kind() != Kind::Parameter) return "buffer";
  return slot.requiresGrad() ? "parameter" : "frozen parameter";
}

class DocumentBuilder {
 public:
  DocumentBuilder(const Model& model, int opset)
      : model_(model),
        builder_(opset),
        document_{.name = model.name, .opset = opset, .metadata = model.metadata} {
    const Program& program = model.eval.program;
    Values operands;
    for (size_t i = 0; i < model.inputNames.size(); ++i) {
      const Carried& input =
          operands.emplace_back(Known{program.typeOf(program.inputs[i])}, builder_.newWire());
      name(input.wire, model.inputNames[i]);
      builder_.graph().inputs.push_back(portOf(input, model.inputNames[i]));
    }
    for (const int position : model.eval.slots) {
      const VARP& slot = model.slots[position].value;
      const Wire wire = operands.emplace_back(Known{slot.type()}, builder_.newWire()).wire;
      builder_.graph().initializers.push_back({wire, slot.read(), roleOf(slot)});
    }
    const int firstComputed = static_cast<int>(operands.size());
    const Values outputs = builder_.convert(program, operands);
    for (size_t i = 0; i < outputs.size(); ++i) addOutput(outputs[i], model.outputNames[i], firstComputed);
  }

  int opsetNeeded() const { return builder_.opsetNeeded(); }

  Document finish() && {
    std::string refused;
    for (const std::string& op : builder_.refused()) refused += message(refused.empty() ? "" : ", ", op);
    if (!refused.empty())
      fail("ONNX cannot express ", refused, ". Save as .lz, or cut the model before that");

    Graph& graph = document_.graph = std::move(builder_.graph());
    std::map<int, std::string> userNames;
    for (size_t i = 0; i < graph.initializers.size(); ++i) {
      const ModelSlot& slot = model_.slots[model_.eval.slots[i]];
      name(graph.initializers[i].wire, slot.name);
      if (!slot.nodeNames.empty()) userNames[graph.initializers[i].wire.id] = slot.nodeNames[0];
    }
    const std::vector<std::string>& valueNames = builder_.valueNames();
    std::vector<bool> needed(valueNames.size());
    removeUnused(graph, needed);
    for (int id = 0; id < std::ssize(valueNames); ++id) {
      if (needed[id] && !valueNames[id].empty()) name({id}, valueNames[id]);
    }
    for (int id = 0; id < std::ssize(valueNames); ++id) name({id}, message("_", id));
    nameNodes(std::move(userNames));
    return std::move(document_);
  }

 private:
  std::string& nameOf(Wire wire) {
    document_.wireNames.resize(builder_.valueNames().size());
    return document_.wireNames[wire.id];
  }

  /// The first name that a wire gets stays.
  void name(Wire wire, const std::string& wanted) {
    std::string& given = nameOf(wire);
    if (given.empty()) given = claimName(wanted, taken_);
  }

  /// Patterns may find a loaded model's weight by the node that uses it, so that node keeps its name.
  void nameNodes(std::map<int, std::string> userNames) {
    for (GraphNode& node : document_.graph.nodes) {
      for (const Wire input : node.inputs) {
        const auto found = userNames.find(input.id);
        if (found == userNames.end() || !node.name.empty()) continue;
        if (node.type == "Transpose") {
          userNames[node.outputs[0].id] = found->second;
        } else if (taken_.insert(found->second).second) {
          node.name = found->second;
        }
      }
    }
  }

  void addOutput(Carried output, const std::string& wanted, int firstComputed) {
    if (nameOf(output.wire) != wanted) {
      if (taken_.contains(wanted)) {
        fail("ONNX cannot have an input and an output that are both named \"", wanted,
             "\"; give output names");
      }
      if (output.wire.id < firstComputed || !nameOf(output.wire).empty()) {
        output.wire = builder_.add("Identity", {output.wire});
      }
      name(output.wire, wanted);
    }
    builder_.graph().outputs.push_back(portOf(output, wanted));
  }

  /// Equal names would promise equal sizes, so a free dimension gets its own unless the model named it.
  Port portOf(const Carried& value, const std::string& tensor) {
    const std::string key = "lazulite.axes." + tensor;
    const auto stored = model_.metadata.find(key);
    std::string_view list = stored == model_.metadata.end() ? std::string_view() : stored->second;
    if (std::count(list.begin(), list.end(), ',') + 1 != value.type.rank()) list = {};
    Port port{value.wire, value.type};
    for (int axis = 0; axis < value.type.rank(); ++axis) {
      const std::string_view given = list.substr(0, list.find(','));
      port.axisNames.push_back(given.empty() ? message(tensor, "_", axis) : std::string(given));
      list.remove_prefix(std::min(list.size(), given.size() + 1));
    }
    document_.metadata.erase(key);
    return port;
  }

  const Model& model_;
  GraphBuilder builder_;
  Document document_;
  std::unordered_set<std::string> taken_;
};

Document documentOf(const Model& model) {
  DocumentBuilder usual(model, kUsualOpset);
  if (usual.opsetNeeded() == kUsualOpset) return std::move(usual).finish();
  return DocumentBuilder(model, usual.opsetNeeded()).finish();
}

}  // namespace
}  // namespace lz::onnx_writer

namespace lz {

void writeOnnx(Module& module, const SaveOptions& options, const std::filesystem::path& path) {
  using namespace onnx_writer;
  writeDocument(documentOf(modelToSave(module, options)), path,
                std::min(options.maxFileBytes.value_or(kMaxTensorBytes), kMaxTensorBytes));
}

}  // namespace lz
