// Builds the formulas of an .mnn file's graphs op by op, and makes them a model.
#include "formats/mnn/mnn_format.hpp"

#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "formats/mnn/node.hpp"
#include "formats/mnn/survey.hpp"

namespace lz {
namespace mnn_reader {
namespace {

const ConversionTable<Node>& builtInOps() {
  static const ConversionTable<Node> table = {arithmeticOps(), layerOps(),    windowOps(),
                                              shapeOps(),      indexingOps(), controlFlowOps()};
  return table;
}

/// An attribute of an untranslated op does not say which of its fields it uses.
ForeignAttribute attributeOf(const Table& attribute, WeightFile& external) {
  enum : uint8_t { Text = 0, Integer = 1, Real = 5, Blob = 6, List = 7 };
  const Table list = attribute.table(List);
  if (attribute.has(Blob)) return blobContents(attribute.table(Blob), external);
  if (list.has(0)) return list.texts(0);
  if (list.has(2)) return list.array(2, DType::Float32).toVector<double>();
  if (list.has(1)) return list.ints(1);
  if (!attribute.text(Text).empty()) return attribute.text(Text);
  if (attribute.real(Real) != 0) return attribute.real(Real);
  return attribute.integer(Integer);
}

ForeignNode foreignNodeOf(const Node& node) {
  const StoredOp& op = node.stored();
  ForeignNode foreign{.name = op.name,
                      .op = op.type,
                      .inputs = node.inputs(),
                      .outputCount = static_cast<int>(op.outputs.size())};
  for (const VARP& input : foreign.inputs) foreign.constants.push_back(knownContents(input));
  if (!op.isUntranslated) return foreign;
  for (const Table& attribute : op.settings.tables(3))
    foreign.attributes[attribute.text(3)] = attributeOf(attribute, node.reading().external);
  return foreign;
}

/// MNN wraps matrix products in reshapes that undo each other.
VARP withoutDetour(const VARP& x) {
  const Shape& shape = declaredType(x).shape;
  VARP earliest = x;
  if (std::ranges::count(shape, kFree) > 1) return x;
  for (const VARP& view : viewsOf(x)) {
    if (declaredType(view).shape == shape) earliest = view;
  }
  return earliest;
}

const Value& valueAt(const ValuesById& values, int64_t id) {
  const auto found = values.find(id);
  if (found == values.end()) fail<FileError>("no earlier op gives tensor ", id);
  return found->second;
}

void addOp(Reading& reading, const Graph& graph, const StoredOp& op, ValuesById& values) {
  if (--reading.conversionsLeft < 0) fail<FileError>("its loops change the sizes of their states too often");
  reading.file.spend(op.inputs.size() + op.outputs.size());
  const bool isMain = &graph == &reading.main;
  Values inputs;
  for (const int64_t id : op.inputs) inputs.push_back(valueAt(values, id));
  Node node(op, std::move(inputs), reading);
  const auto custom = reading.custom.find(op.type);
  VARPS results = custom != reading.custom.end() ? custom->second(foreignNodeOf(node))
                                                 : (*builtInOps().find(op.type))(node);
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    if (i >= results.size() || !results[i]) fail<FileError>("it does not give output ", i);
    VARP& result = results[i];
    result = folded(withoutDetour(asComputed(result)));
    const std::string& name = graph.nameOf(op.outputs[i]);
    if (isMain && result.kind() == Kind::Formula && result.name().empty()) result.setName(name);
    values[op.outputs[i]] = {result, node.layouts[std::min(i, node.layouts.size() - 1)]};
  }
  if (isMain) reading.import.addNode(op.name, results);
}

VARP inputSlotOf(const StoredOp& op, const std::string& name) {
  Shape shape = op.settings.ints(0);
  for (int64_t& size : shape) size = size < 1 ? kFree : size;
  return input(shape, dtypeOfCode(op.settings.integer(1, 1)), name);
}

Model readNet(const FileContents& file) {
  const BuildAs settings(Precision::Float32, nullptr);
  const RecordingScope recording;
  Reading reading(file);
  survey(reading, [&](const StoredOp& op) {
    return reading.custom.contains(op.type) || (!op.isUntranslated && builtInOps().find(op.type) != nullptr);
  });
  NamedVariables inputs;
  Bindings bindings;
  for (const StoredOp& op : reading.main.ops) {
    if (!op.isInput() || op.outputs.empty()) continue;
    const std::string& name = reading.main.nameOf(op.outputs[0]);
    inputs.push_back({name, inputSlotOf(op, name)});
    bindings[op.outputs[0]] = {asComputed(inputs.back().value), layoutOfCode(op.settings.code(2, 2))};
  }
  const ValuesById values = reading.run(reading.main, bindings);
  NamedVariables outputs;
  for (const int64_t id : reading.main.outputs) {
    const VARP& result = valueAt(values, id).tensor;
    outputs.push_back(
        {reading.main.nameOf(id), isFloating(result.dtype()) ? result : cast(result, DType::Int32)});
  }
  if (outputs.empty()) fail<FileError>("its graph has no outputs");
  return reading.import.finish(inputs, outputs);
}

/// There is no magic number, but the root table comes first, with fields for the ops and the tensors' names.
bool isNet(std::span<const std::byte> bytes) {
  constexpr size_t kMostHeadBytes = 256;
  Source head({bytes.first(std::min(bytes.size(), kMostHeadBytes))});
  try {
    const Table net = Table::rootOf(head);
    return net.has(3) && net.has(7);
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace

ValuesById Reading::run(const Graph& graph, const Bindings& inputs) {
  file.spend(graph.inputs.size() + graph.outputs.size());
  ValuesById values(inputs.begin(), inputs.end());
  for (const StoredOp& op : graph.ops) {
    try {
      if (!op.isInput()) addOp(*this, graph, op, values);
    } catch (const Error&) {
      rethrowWithContext(message("op \"", op.name, "\" (", op.type, "): "));
    }
  }
  for (const int64_t id : graph.outputs) valueAt(values, id);
  return values;
}

}  // namespace mnn_reader

ModelFormat mnnFormat() {
  return {.extension = ".mnn", .recognizes = mnn_reader::isNet, .read = mnn_reader::readNet};
}

std::map<std::string, std::string> builtInMnnOps() {
  std::map<std::string, std::string> ops = mnn_reader::builtInOps().notes();
  ops["Input"];
  return ops;
}

}  // namespace lz
