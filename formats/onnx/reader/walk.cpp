// Builds the formulas of an ONNX graph, and makes them a model.
#include "formats/onnx/reader/walk.hpp"

#include <unordered_set>
#include <utility>

#include "express/graph/context.hpp"
#include "express/import/model_import.hpp"
#include "formats/import/user_converters.hpp"
#include "formats/onnx/reader/converter_table.hpp"
#include "formats/onnx/reader/converters/sequences.hpp"
#include "formats/onnx/reader/survey.hpp"

namespace lz::onnx_reader {

struct Reading {
  const StoredModel& model;
  UserConverters userConverters;
  /// A loop's body is converted again while its state changes shape, which multiplies as loops nest.
  int64_t conversionsLeft = 0;
  ModelImport import = {};
  /// By initializer or Constant node, so that a body which is converted again keeps its weights.
  std::unordered_map<const void*, VARP> tensors = {};
};

namespace {

constexpr int64_t kConversionsPerNode = 64;
constexpr int64_t kSpareConversions = 4096;

BoundAttributes attributesOf(const Node& node) {
  BoundAttributes attributes;
  for (const auto& entry : node.stored().attributes) {
    if (const StoredAttribute* found = node.find(entry.first)) attributes[entry.first] = found;
  }
  return attributes;
}

VARPS tensorsOf(const Values& values) {
  VARPS tensors;
  for (const Value& value : values) tensors.push_back(value.tensor);
  return tensors;
}

ForeignNode foreignNodeOf(const Node& node) {
  ForeignNode foreign{.name = node.name(),
                      .op = node.stored().qualifiedOp(),
                      .version = node.opset(),
                      .outputCount = static_cast<int>(node.outputCount())};
  for (size_t i = 0; i < node.inputCount(); ++i) {
    foreign.inputs.push_back(node.optional(i));
    foreign.constants.push_back(node.has(i) ? knownContents(node.input(i)) : Tensor());
  }
  for (const auto& [name, attribute] : attributesOf(node)) {
    if (!attribute->value)
      fail<TypeError>("a registered converter cannot be given the attribute \"", name, "\"");
    foreign.attributes[name] = *attribute->value;
  }
  return foreign;
}

VARP inputFor(const Declaration& declared) {
  try {
    if (declared.category.empty()) fail<FileError>("it has no type");
    if (declared.category != "tensor")
      fail<TypeError>("only tensors are supported, not ", declared.category, "s");
    const ElementType element = elementType(declared.elementCode);
    if (element.bits > 0) fail<TypeError>("integers of ", element.bits, " bits are not supported here");
    if (!declared.shape)
      fail<FileError>("it has no shape; its sizes may be free, but its rank must be declared");
    return input(*declared.shape, element.dtype, declared.name);
  } catch (const Error&) {
    rethrowWithContext(message("the input \"", declared.name, "\": "));
  }
}

VARP outputFor(const Declaration& declared, const Value& value) {
  if (!value.tensor || value.bits > 0) {
    fail<TypeError>("the output \"", declared.name, "\": only tensors of 8 bits or more are supported, not ",
                    value.sequence ? "sequences"
                    : value        ? "narrower ones"
                                   : "empty optionals");
  }
  return value.tensor;
}

/// Kept with the model, so that a writer can name the free axes again.
void noteAxisNames(const Declaration& declared, Model& model) {
  std::string list;
  for (const std::string& name : declared.axisNames) list += name + ",";
  if (list.size() == declared.axisNames.size()) return;
  list.pop_back();
  model.metadata["lazulite.axes." + declared.name] = list;
}

}  // namespace

Scope::Scope(Reading& reading, const Frame& frame, const Graph& graph, const Scope* outer, int depth)
    : reading_(reading), frame_(frame), graph_(graph), outer_(outer), depth_(depth) {
  for (const StoredTensor& tensor : graph.initializers) {
    if (!initializers_.emplace(tensor.name, &tensor).second) {
      fail<FileError>("two initializers are named \"", tensor.name, "\"");
    }
  }
}

int64_t Scope::versionOf(const std::string& domain) const {
  return versionIn(frame_.opsets, reading_.model, domain);
}

const std::string& Scope::producer() const { return reading_.model.producer; }

std::optional<int> Scope::declaredRank(const std::string& name) const {
  const auto found = graph_.declaredRanks.find(name);
  return found == graph_.declaredRanks.end() ? std::nullopt : std::optional(found->second);
}

const StoredAttribute* Scope::bound(const StoredAttribute& attribute) const {
  if (attribute.reference.empty()) return &attribute;
  const auto found = frame_.attributes.find(attribute.reference);
  if (found == frame_.attributes.end()) return nullptr;
  if (found->second->graph) fail<FileError>("passing a graph to a function is not supported");
  return found->second;
}

void Scope::keepFixed(const VARP& setting) const { reading_.import.keepFixed(setting); }

VARP Scope::inlined(const StoredNode& node, Tensor contents) const {
  if (frame_.isFunction) return literal(std::move(contents));
  VARP& variable = reading_.tensors[&node];
  if (!variable) variable = reading_.import.inlined(node.outputs[0], std::move(contents));
  return variable;
}

VARP Scope::aliased(const StoredNode& node, const VARP& source) const {
  return depth_ == 0 ? reading_.import.alias(node.outputs[0], source) : source;
}

Value Scope::valueOf(const StoredTensor& tensor) const {
  if (!tensor.contents) fail<TypeError>("the tensor \"", tensor.name, "\": ", tensor.refusal);
  if (frame_.isFunction) return {literal(tensor.contents), tensor.bits};
  VARP& variable = reading_.tensors[&tensor];
  if (!variable) variable = reading_.import.stored(tensor.name, tensor.contents, tensor.kind);
  if (tensor.isFrozen && variable.kind() == Kind::Parameter) variable.setRequiresGrad(false);
  return {variable, tensor.bits};
}

Value Scope::find(const std::string& name) const {
  if (name.empty()) return {};
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->values_.find(name); found != scope->values_.end()) return found->second;
    if (const auto found = scope->initializers_.find(name); found != scope->initializers_.end()) {
      return valueOf(*found->second);
    }
  }
  fail<FileError>("nothing defines the tensor \"", name, "\"");
}

// NOLINTBEGIN(misc-no-recursion): at most kMostNesting deep, with the standard's bodies on top
Values Scope::run(const Values& arguments) {
  size_t next = 0;
  for (const Declaration& declared : graph_.inputs) {
    if (initializers_.contains(declared.name) && arguments.size() < graph_.inputs.size()) continue;
    if (next == arguments.size())
      fail<FileError>("nothing is given for its body's input \"", declared.name, "\"");
    if (!values_.emplace(declared.name, arguments[next++]).second && !declared.name.empty()) {
      fail<FileError>("two inputs are named \"", declared.name, "\"");
    }
  }
  if (next < arguments.size()) fail<FileError>("its body takes ", next, " inputs, not ", arguments.size());
  for (const StoredNode& node : graph_.nodes) {
    const auto context = [&] { return message("node \"", node.name, "\" (", node.qualifiedOp(), "): "); };
    try {
      add(node);
    } catch (const Error&) {
      rethrowWithContext(context());
    } catch (const std::logic_error& error) {
      fail<FileError>(context(), "it is damaged (", error.what(), ")");
    }
  }
  Values results;
  for (const Declaration& declared : graph_.outputs) results.push_back(find(declared.name));
  return results;
}

void Scope::add(const StoredNode& stored) {
  if (--reading_.conversionsLeft < 0) {
    fail<FileError>("control flow nests so deeply that it passes the limit of ", kConversionsPerNode,
                    " conversions for each node");
  }
  Values inputs;
  for (const std::string& name : stored.inputs) inputs.push_back(find(name));
  Values results = convert(Node(stored, std::move(inputs), *this));
  for (size_t i = 0; i < stored.outputs.size(); ++i) {
    const std::string& name = stored.outputs[i];
    if (name.empty()) continue;
    if (i >= results.size()) fail<FileError>("output ", i, " (\"", name, "\") is not supported");
    if (VARP& tensor = results[i].tensor; tensor && tensor.kind() == Kind::Formula) {
      tensor = folded(tensor);
      if (depth_ == 0 && tensor.name().empty()) tensor.setName(name);
    }
    values_[name] = results[i];
  }
  reading_.import.addNode(frame_.path + stored.name, tensorsOf(results), stored.layer);
}

Values Scope::convert(const Node& node) const {
  const std::string op = node.stored().qualifiedOp();
  if (const auto found = reading_.userConverters.find(op); found != reading_.userConverters.end()) {
    const VARPS outputs = found->second(foreignNodeOf(node));
    for (size_t i = 0; i < node.outputCount(); ++i) {
      if (node.wants(i) && (i >= outputs.size() || !outputs[i]))
        fail("its converter did not give output ", i);
    }
    return valuesOf(outputs);
  }
  if (const ConverterRow* row = builtInConverter(op)) return runConverter(*row, node);
  const auto& functions = reading_.model.functions;
  const auto function = functions.find(node.stored().functionKey());
  return function != functions.end() ? call(function->second, node, nullptr) : runStandardBody(node);
}

Values Scope::call(const StoredFunction& function, const Node& node, const Scope* outer) const {
  if (depth_ > 2 * kMostNesting) fail<FileError>("functions nest deeper than the limit of ", kMostNesting);
  Frame frame{function.opsets, attributesOf(node), frame_.path + node.name() + "/", true};
  for (const auto& [name, attribute] : function.defaults) frame.attributes.emplace(name, &attribute);
  Values arguments = node.values();
  arguments.resize(std::max(arguments.size(), function.body.inputs.size()));
  return Scope(reading_, frame, function.body, outer, depth_ + 1).run(arguments);
}

Values Scope::runGraph(const Graph& graph, const Values& arguments) const {
  return Scope(reading_, frame_, graph, this, depth_ + 1).run(arguments);
}

Values Scope::runStandardBody(const Node& node) const {
  std::vector<OperandType> operands;
  for (const Value& value : node.values()) {
    operands.push_back(value.sequence ? OperandType{Type{value.sequence->dtype}, true}
                       : value        ? OperandType{declaredType(value.tensor)}
                                      : OperandType{});
  }
  const StoredFunction function = standardBody(node.stored(), node.opset(), attributesOf(node), operands);
  // The survey counted one node, and the standard's bodies are finite.
  const int64_t left = std::exchange(reading_.conversionsLeft, reading_.conversionsLeft + kSpareConversions);
  // A body may hold the node's own subgraphs, which see the tensors around the node.
  Values results = call(function, node, this);
  reading_.conversionsLeft = std::min(left, reading_.conversionsLeft);
  return results;
}
// NOLINTEND(misc-no-recursion)

Model readModel(const FileContents& file) {
  const StoredModel stored = parseModel(file);
  const Graph& graph = stored.graph;
  const BuildAs settings(Precision::Float32, nullptr);
  const RecordingScope recording;
  Reading reading{stored, userConverters("onnx")};
  reading.conversionsLeft = kSpareConversions + kConversionsPerNode * survey(stored, reading.userConverters);

  std::unordered_set<std::string> initialized;
  for (const StoredTensor& tensor : graph.initializers) initialized.insert(tensor.name);
  NamedVariables inputs;
  Values arguments;
  for (const Declaration& declared : graph.inputs) {
    if (initialized.contains(declared.name)) continue;
    inputs.push_back({declared.name, inputFor(declared)});
    arguments.push_back({inputs.back().value});
  }
  const Scope::Frame frame{stored.opsets};
  const Values results = Scope(reading, frame, graph, nullptr, 0).run(arguments);
  NamedVariables outputs;
  for (const Declaration& declared : graph.outputs) {
    outputs.push_back({declared.name, outputFor(declared, results[outputs.size()])});
  }

  Model model = reading.import.finish(inputs, outputs);
  model.name = stored.name;
  model.metadata.insert(stored.metadata.begin(), stored.metadata.end());
  for (const Declaration& declared : graph.inputs) noteAxisNames(declared, model);
  for (const Declaration& declared : graph.outputs) noteAxisNames(declared, model);
  return model;
}

}  // namespace lz::onnx_reader
