// Finds a model's unsupported ops, and its size and depth with its functions expanded.
#include "formats/onnx/reader/survey.hpp"

#include <algorithm>

#include "formats/import/unsupported_ops.hpp"
#include "formats/onnx/reader/converter_table.hpp"

namespace lz::onnx_reader {
namespace {

struct Extent {
  int64_t nodes = 0;
  int depth = 0;
};

// NOLINTBEGIN(misc-no-recursion): at most kMostNesting deep
class Survey {
 public:
  Survey(const StoredModel& model, const UserConverters& userConverters)
      : model_(model), userConverters_(userConverters) {}

  Extent visit(const Graph& graph, const Opsets& opsets, int depth) {
    requireDepth(depth);
    Extent total;
    const auto include = [&](Extent inner) {
      total = {total.nodes + inner.nodes, std::max(total.depth, inner.depth + 1)};
      requireDepth(depth + total.depth);
    };
    for (const StoredNode& node : graph.nodes) {
      ++total.nodes;
      if (const StoredFunction* function = functionFor(node, opsets)) {
        if (!functions_.contains(function)) {
          const Extent extent = visit(function->body, function->opsets, depth + 1);
          functions_[function] = extent;
        }
        include(functions_[function]);
      }
      for (const auto& entry : node.attributes) {
        if (entry.second.graph) include(visit(*entry.second.graph, opsets, depth + 1));
      }
      if (total.nodes > kMostNodes) {
        fail<FileError>("with its functions expanded, it has more nodes than the limit of ", kMostNodes);
      }
    }
    return total;
  }

  void requireConverters() const { unsupported_.requireNone(); }

 private:
  static void requireDepth(int depth) {
    if (depth <= kMostNesting) return;
    fail<FileError>("subgraphs and functions nest deeper than the limit of ", kMostNesting,
                    ", or a function calls itself");
  }

  /// The model's own function that the node calls, if any. Notes an op that nothing can convert.
  const StoredFunction* functionFor(const StoredNode& node, const Opsets& opsets) {
    const std::string op = node.qualifiedOp();
    const int64_t version = versionIn(opsets, model_, node.domain);
    const bool isTooOld =
        node.domain.empty() && version < kOldestOpset && !isUnchangedUntilOldestOpset(node, version);
    if (isTooOld || (node.domain.empty() && version > kNewestOpset)) {
      if (version == 0) fail<FileError>("it names no opset, so it is truncated or damaged");
      fail<FileError>("it uses opset ", version, ", but those from ", kOldestOpset, " to ", kNewestOpset,
                      " are supported; the onnx package's version converter can change that");
    }
    if (userConverters_.contains(op) || builtInConverter(op) != nullptr) return nullptr;
    const auto function = model_.functions.find(node.functionKey());
    if (function != model_.functions.end()) return &function->second;
    if (!hasStandardBody(node, version)) unsupported_.note(op, node.name);
    return nullptr;
  }

  const StoredModel& model_;
  const UserConverters& userConverters_;
  std::map<const StoredFunction*, Extent> functions_;
  UnsupportedOps unsupported_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

int64_t versionIn(const Opsets& opsets, const StoredModel& model, const std::string& domain) {
  for (const Opsets* list : {&opsets, &model.opsets}) {
    if (const auto found = list->find(domain); found != list->end()) return found->second;
  }
  return 0;
}

int64_t survey(const StoredModel& model, const UserConverters& userConverters) {
  if (model.graph.outputs.empty()) fail<FileError>("its graph has no outputs");
  Survey survey(model, userConverters);
  const int64_t nodes = survey.visit(model.graph, model.opsets, 0).nodes;
  survey.requireConverters();
  return nodes;
}

}  // namespace lz::onnx_reader
