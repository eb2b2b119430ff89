// The nodes of a pipeline. Each wire between them carries a list with a value for each sample.
#pragma once

#include "pipeline/tasks/tasks.hpp"

namespace lz::pipelines {

/// One entry of a node's "input" or "output": "name", or "left=right" with the source on the right, which
/// may follow a `*` or a `+`.
struct Wire {
  enum class Mark : uint8_t { None, Flatten, Broadcast };

  /// Its name among the node's neighbours, and within the node.
  std::string outer;
  std::string inner;
  Mark mark = Mark::None;
};

struct GraphNode {
  std::vector<Wire> inputs;
  std::vector<Wire> outputs;
  /// For each input, whether an image is read from it.
  std::vector<bool> takesImage;
  /// It gets at least one sample.
  Task task;

  /// `task`, unless there are no samples.
  Columns run(const Columns& given) const { return given[0].empty() ? Columns(outputs.size()) : task(given); }
};

/// Each takes a node that has its wires, and gives it its task.
void makeSequence(GraphNode& node, std::vector<GraphNode> steps);
/// The first input says for which samples `body` runs on the others. The rest get null.
void makeConditional(GraphNode& node, GraphNode body);
/// Has the node's task run on the items of its `*` inputs, if it has any.
void flattenMarkedWires(GraphNode& node);

/// `config` is a node, or holds one under "pipeline".
GraphNode buildGraph(const Value& config, const Package& package, const PipelineOptions& options,
                     const std::shared_ptr<RunCounts>& counts);

}  // namespace lz::pipelines
