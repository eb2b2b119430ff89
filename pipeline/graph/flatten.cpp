// The `*` and `+` wires: a node runs once on the items of all samples' lists, and its results are regrouped.
#include "pipeline/graph/node.hpp"

namespace lz::pipelines {
namespace {

constexpr size_t kMostItems = size_t{1} << 20;

bool flattens(const Wire& wire) { return wire.mark == Wire::Mark::Flatten; }

/// What a Cond passed over has no items.
std::span<const Value> itemsOf(const Value& value, const Wire& wire, size_t sample) {
  if (value.isNull()) return {};
  return withContext([&] { return std::span(value.list()); }, "\"*", wire.outer, "\": sample ", sample, ": ");
}

Columns runOnItems(const GraphNode& node, const Columns& inputs) {
  const size_t leading = std::ranges::find_if(node.inputs, flattens) - node.inputs.begin();
  Ints counts;
  Columns flat(inputs.size());
  for (size_t sample = 0; sample < inputs[0].size(); ++sample) {
    const size_t count = itemsOf(inputs[leading][sample], node.inputs[leading], sample).size();
    if (flat[0].size() + count > kMostItems)
      fail("\"*", node.inputs[leading].outer, "\" has more than ", kMostItems, " items");
    counts.push_back(static_cast<int64_t>(count));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!flattens(node.inputs[i])) {
        flat[i].insert(flat[i].end(), count, inputs[i][sample]);
        continue;
      }
      const std::span<const Value> items = itemsOf(inputs[i][sample], node.inputs[i], sample);
      if (items.size() != count) {
        fail<ShapeError>("sample ", sample, " has ", count, " items in \"", node.inputs[leading].outer,
                         "\" but ", items.size(), " in \"", node.inputs[i].outer, "\"");
      }
      flat[i].insert(flat[i].end(), items.begin(), items.end());
    }
  }
  Columns outputs;
  for (const List& results : node.run(flat)) {
    List& grouped = outputs.emplace_back();
    auto next = results.begin();
    for (const int64_t count : counts) {
      grouped.emplace_back(List(next, next + count));
      next += count;
    }
  }
  return outputs;
}

}  // namespace

void flattenMarkedWires(GraphNode& node) {
  const bool isFlattened = std::ranges::any_of(node.inputs, flattens);
  for (const Wire& input : node.inputs) {
    if (!isFlattened && input.mark != Wire::Mark::None)
      fail("\"+", input.outer, "\" needs an input with a * beside it");
    if (isFlattened && input.mark == Wire::Mark::None)
      fail("beside an input with a *, \"", input.outer, "\" needs a * or a +");
  }
  for (const Wire& output : node.outputs) {
    if (output.mark != (isFlattened ? Wire::Mark::Flatten : Wire::Mark::None))
      fail("the output \"", output.inner,
           isFlattened ? "\" needs a *, since an input has one"
                       : "\" can have no mark, since no input has a *");
  }
  if (!isFlattened) return;
  node.task = [inner = node](const Columns& inputs) { return runOnItems(inner, inputs); };
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (flattens(node.inputs[i])) node.takesImage[i] = false;
  }
}

}  // namespace lz::pipelines
