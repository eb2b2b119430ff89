// Turns the tagged unions of a stored graph into arguments and nodes.
#include "formats/torch/json_graph.hpp"

#include <nlohmann/json.hpp>

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz::torch_reader {
namespace {

using nlohmann::json;

/// The archive numbers dtypes in an order of its own.
int64_t dtypeCodeFrom(const json& stored) {
  const auto code = integerFrom(stored);
  const std::map<int64_t, DType> others = {
      {13, DType::BFloat16}, {28, DType::UInt16}, {34, DType::UInt32}, {35, DType::UInt64}};
  if (others.contains(code)) return codeOfDType(others.at(code));
  return code > 0 && code < 13 ? code - 1 : -1;
}

/// "torch.ops.aten.add.Tensor" gives "aten::add", and so does Python's own "_operator.add".
std::string opNamed(const std::string& target) {
  constexpr std::string_view kOps = "torch.ops.";
  if (target.find("::") != std::string::npos) return target;
  if (!target.starts_with(kOps)) return "aten::" + target.substr(target.rfind('.') + 1);
  const size_t dot = std::min(target.find('.', kOps.size()), target.size() - 1);
  return message(target.substr(kOps.size(), dot - kOps.size()),
                 "::", target.substr(dot + 1, target.find('.', dot + 1) - dot - 1));
}

/// JSON has no infinity and no NaN, so they are stored as text.
double realFrom(const json& stored) {
  return stored.is_string() ? std::stod(stored.get<std::string>()) : stored.get<double>();
}

int64_t sizeFrom(const json& stored) {
  return stored.contains("as_int") ? integerFrom(stored["as_int"]) : kFree;
}

void requireNodeCount(int64_t count) {
  if (count > kMostNodes) fail<FileError>("it has more nodes than the limit of ", kMostNodes);
}

// NOLINTBEGIN(misc-no-recursion): at most kMostNesting deep
class GraphParser {
 public:
  Graph graphOf(const json& stored, int depth) {
    Graph graph;
    for (const json& input : stored.at("inputs")) graph.inputs.push_back(argumentOf(input, depth));
    for (const json& node : stored.at("nodes")) {
      graph.nodes.push_back(nodeOf(node, depth));
      noteShape(graph.nodes.back(), stored);
    }
    for (const json& output : stored.at("outputs")) graph.outputs.push_back(argumentOf(output, depth));
    return graph;
  }

 private:
  static void noteShape(GraphNode& node, const json& graph) {
    const auto types = graph.find("tensor_values");
    if (types == graph.end() || node.outputs.empty() || !types->contains(node.outputs[0].reference)) return;
    Shape shape;
    for (const json& size : types->at(node.outputs[0].reference).at("sizes")) shape.push_back(sizeFrom(size));
    node.outputShape = shape;
  }

  GraphNode nodeOf(const json& stored, int depth) {
    requireNodeCount(++nodes_);
    GraphNode node{.name = {}, .op = opNamed(stored.at("target").get<std::string>())};
    for (const json& input : stored.at("inputs")) {
      node.argumentNames.push_back(input.at("name").get<std::string>());
      node.arguments.push_back(argumentOf(input.at("arg"), depth));
    }
    for (const json& output : stored.at("outputs")) node.outputs.push_back(argumentOf(output, depth));
    const auto name = stored.find("name");
    node.name = name != stored.end() && name->is_string() ? name->get<std::string>()
                : node.outputs.empty()                    ? node.op
                                                          : node.outputs[0].reference;
    return node;
  }

  Argument argumentOf(const json& stored, int depth) {
    if (!stored.is_object() || stored.size() != 1) fail<FileError>("an argument must have exactly one kind");
    return argumentOf(stored.begin().key(), stored.front(), depth + 1);
  }

  Argument argumentOf(const std::string& kind, const json& stored, int depth) {
    if (depth > kMostNesting) fail<FileError>("its graphs nest deeper than the limit of ", kMostNesting);
    if (stored.is_array()) {
      // The kind of a list is the plural of that of its items.
      const std::string each = kind == "as_nested_tensors" ? "as_tensor"
                               : kind.ends_with("_lists")  ? kind.substr(0, kind.rfind('_'))
                               : kind.ends_with('s')       ? kind.substr(0, kind.size() - 1)
                                                           : kind;
      Argument list{.isList = true};
      for (const json& item : stored) list.items.push_back(argumentOf(each, item, depth + 1));
      return list;
    }
    if (kind == "as_tensor") return {.reference = stored.at("name").get<std::string>()};
    if (kind == "as_name") return {.reference = stored.get<std::string>()};
    if (kind == "as_graph") return {.graph = std::make_shared<Graph>(graphOf(stored.at("graph"), depth))};
    if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") return argumentOf(stored, depth);
    return {.constant = constantOf(kind, stored)};
  }

  static Value constantOf(const std::string& kind, const json& stored) {
    if (kind == "as_int") return Value::ofNumber(integerFrom(stored));
    if (kind == "as_float") return Value::ofNumber(realFrom(stored));
    if (kind == "as_bool") return Value::ofNumber(stored.get<bool>());
    if (kind == "as_scalar_type") return Value::ofNumber(dtypeCodeFrom(stored));
    if (kind == "as_string" || kind == "as_operator") return Value::ofText(stored.get<std::string>());
    // Where a tensor lies, and in which order, does not change its elements.
    if (kind == "as_none" || kind == "as_device" || kind == "as_layout" || kind == "as_memory_format")
      return {};
    return Value::ofText(message("(an argument of the unsupported kind ", kind, ")"));
  }

  int64_t nodes_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

json parseGraphJson(std::string_view text) {
  constexpr std::string_view kInEachNode = R"("target":)";
  int64_t nodes = 0;
  for (size_t at = text.find(kInEachNode); at != std::string_view::npos; at = text.find(kInEachNode, at + 1))
    requireNodeCount(++nodes);
  return parseJson(text, kGraphJsonLimits);
}

int64_t integerFrom(const json& stored) {
  if (stored.is_number_float()) fail<FileError>("it has ", stored.get<double>(), " in place of an integer");
  return stored.get<int64_t>();
}

Graph graphFrom(const json& stored) { return GraphParser().graphOf(stored, 0); }

Type tensorTypeFrom(const json& description) {
  Type type{dtypeOfCode(dtypeCodeFrom(description.at("dtype"))), {}};
  for (const json& size : description.at("sizes")) type.shape.push_back(sizeFrom(size));
  validateShape(type.shape, /*allowFree=*/true);
  return type;
}

Graph parseGraph(std::string_view text) {
  try {
    return graphFrom(parseGraphJson(text));
  } catch (const json::exception& error) {
    fail<FileError>("its graph is damaged (", error.what(), ")");
  } catch (const std::logic_error& error) {
    fail<FileError>("its graph is damaged (", error.what(), ")");
  }
}

}  // namespace lz::torch_reader
