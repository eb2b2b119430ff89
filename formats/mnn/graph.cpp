// Lists the ops and tensors of a file's main graph and sub-graphs.
#include "formats/mnn/graph.hpp"

#include <unordered_set>

#include "core/message.hpp"
#include "formats/mnn/op_names.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz::mnn_reader {
namespace {

Graph graphOf(const Table& table, int namesField, int opsField) {
  Graph graph{table.texts(namesField)};
  for (int64_t id = 0; id < std::ssize(graph.tensorNames); ++id) graph.idsByName[graph.nameOf(id)] = id;
  for (const Table& entry : table.tables(opsField)) graph.ops.emplace_back(entry);
  return graph;
}

/// The tensors that no op reads.
Ints unreadTensors(const Graph& graph) {
  std::unordered_set<int64_t> consumed;
  for (const StoredOp& op : graph.ops) consumed.insert(op.inputs.begin(), op.inputs.end());
  Ints unread;
  for (const StoredOp& op : graph.ops) {
    for (const int64_t id : op.outputs) {
      if (!op.inputs.empty() && !consumed.contains(id)) unread.push_back(id);
    }
  }
  return unread;
}

}  // namespace

Layout layoutOfCode(int64_t code) {
  return code == 1 ? Layout::ChannelsLast : code == 2 ? Layout::Packed : Layout::ChannelsFirst;
}

VARP asComputed(const VARP& x) { return cast(x, isFloating(x.dtype()) ? DType::Float32 : DType::Int64); }

StoredOp::StoredOp(const Table& op)
    : type(nameOfOpType(op.integer(5))),
      name(op.text(3)),
      inputs(op.ints(0)),
      outputs(op.ints(4)),
      settings(op.table(2)),
      settingsKind(static_cast<SettingsKind>(op.code(1))),
      sourceLayout(layoutOfCode(op.code(6, 1))),
      isUntranslated(type == "Extra") {
  if (isUntranslated) type = settings.text(0);
  if (type == "While" && settingsAre(SettingsKind::RegionLoop)) type = "While over memory regions";
}

int64_t Graph::tensorNamed(const std::string& name) const {
  const auto found = idsByName.find(name);
  if (found == idsByName.end()) fail<FileError>("it has no tensor named \"", name, "\"");
  return found->second;
}

const std::string& Graph::nameOf(int64_t id) const {
  if (id < 0 || id >= std::ssize(tensorNames)) fail<FileError>("the graph has no tensor ", id);
  return tensorNames[id];
}

Reading::Reading(const FileContents& contents) : file(contents), external(contents.path) {
  enum : uint8_t { Ops = 3, OutputNames = 4, Origin = 6, TensorNames = 7, Subgraphs = 10 };
  enum : uint8_t { OwnName, OwnInputs, OwnOutputs, OwnTensorNames, OwnOps };
  enum : uint8_t { TensorFlow = 1, TensorFlowLite = 2 };
  const Table net = Table::rootOf(file);
  const std::vector<Table> nested = net.tables(Subgraphs);
  int64_t ops = net.count(Ops);
  int64_t tensors = net.count(TensorNames);
  for (const Table& table : nested) {
    ops += table.count(OwnOps);
    tensors += table.count(OwnTensorNames);
  }
  if (std::max(ops, tensors) > kMostOps)
    fail<FileError>("it passes the limit of ", kMostOps, " ops or tensors");
  main = graphOf(net, TensorNames, Ops);
  for (const std::string& name : net.texts(OutputNames)) main.outputs.push_back(main.tensorNamed(name));
  if (main.outputs.empty()) main.outputs = unreadTensors(main);
  for (const Table& table : nested) {
    Graph& graph = subgraphs[table.text(OwnName)] = graphOf(table, OwnTensorNames, OwnOps);
    graph.inputs = table.ints(OwnInputs);
    graph.outputs = table.ints(OwnOutputs);
    for (const int64_t id : graph.outputs) graph.idsByName[graph.nameOf(id)] = id;
  }
  if (net.code(Origin) == TensorFlow || net.code(Origin) == TensorFlowLite)
    nativeLayout = Layout::ChannelsLast;
}

const Graph& Reading::subgraph(const std::string& name) const {
  const auto found = subgraphs.find(name);
  if (found == subgraphs.end()) fail<FileError>("the file has no sub-graph named \"", name, "\"");
  return found->second;
}

}  // namespace lz::mnn_reader
