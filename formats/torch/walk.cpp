// Keeps the names of nested graphs, calls the converters, and goes on past ops that have none.
#include "formats/torch/walk.hpp"

#include <algorithm>

#include "formats/torch/converter_table.hpp"
#include "formats/torch/foreign_node.hpp"
#include "lazulite/grad.hpp"

namespace lz::torch_reader {
namespace {

/// Loops are unrolled and branches converted twice, so this is above the limit of stored nodes.
constexpr int64_t kMostConversions = 2 * kMostNodes;
constexpr int64_t kConversionsWhileUnrolling = 50'000;

/// Lists may hold one list many times, so a few nodes could make one that no walk gets through.
constexpr int64_t kMostItemsOfNode = kMostNodes;

/// Whether any of `values` is or holds the result of an op without a converter. It counts down `itemsLeft`.
// NOLINTNEXTLINE(misc-no-recursion): as deep as containers nest
bool holdsOpaque(const Values& values, int64_t& itemsLeft, int depth) {
  if ((itemsLeft -= std::ssize(values)) < 0)
    fail<FileError>("its lists hold more items than the limit of ", kMostItemsOfNode);
  if (!values.empty()) requireContainerDepth(depth);
  bool holds = false;
  for (const Value& value : values)
    holds |= value.object ? holdsOpaque(value.object->items, itemsLeft, depth + 1) : value.tag == Tag::Opaque;
  return holds;
}

/// Throws past the limits of their items and their nesting.
bool checkForOpaque(const Values& values) {
  int64_t itemsLeft = kMostItemsOfNode;
  return holdsOpaque(values, itemsLeft, 0);
}

/// Whether the op's result lists its outputs, also if there is just one.
bool listsOutputs(const GraphNode& node) {
  const bool takesGraph =
      std::ranges::any_of(node.arguments, [](const Argument& each) { return !!each.graph; });
  if (node.outputs.size() != 1) return true;
  return !node.outputs[0].isList && (takesGraph || node.op.ends_with("Unpack"));
}

}  // namespace

Walk::Walk() : userConverters_(userConverters("torch")), unchecked_(scalar(true)), checks_(unchecked_) {}

bool Walk::isLong() const { return conversions_ > kConversionsWhileUnrolling; }

void Walk::require(const VARP& condition, const std::string& complaint) {
  changes.assign(checks_, required(checks_.variable(), condition, complaint));
}

VARP Walk::checked(const VARP& output) const {
  const VARP checks = checks_.variable();
  return checks.isSame(unchecked_) ? output : required(output, checks, "a check of the model failed");
}

bool Walk::canConvert(const GraphNode& node) const {
  return userConverters_.contains(node.op) || hasConverter(node.op);
}

Value Walk::convert(const Call& call) const {
  const auto found = userConverters_.find(call.node->op);
  return found == userConverters_.end() ? runConverter(call) : runUserConverter(found->second, call);
}

// NOLINTBEGIN(misc-no-recursion): at most kMostNesting deep
Value Walk::valueOf(const Argument& argument) const {
  if (argument.graph) {
    Value value(Tag::Graph);
    value.graph = argument.graph.get();
    return value;
  }
  if (argument.isList) {
    Values items;
    for (const Argument& item : argument.items) items.push_back(valueOf(item));
    return Value::ofItems(std::move(items));
  }
  if (argument.reference.empty()) return argument.constant;
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(argument.reference); found != scope->end()) return found->second;
  }
  fail<FileError>("nothing defines the value \"", argument.reference, "\"");
}

void Walk::bind(const Argument& name, const Value& value) {
  if (name.isList && value.tag != Tag::Opaque) {
    const Value list =
        value.isStack() ? Value(unbind(reshaped(value.variable(), {std::ssize(name.items),
                                                                   sizesOf(value.variable(), 1, kMaxRank)})))
                        : value;
    if (list.items().size() < name.items.size())
      fail<ShapeError>("it gives ", list.items().size(), " values, but ", name.items.size(), " are needed");
    for (size_t i = 0; i < name.items.size(); ++i) bind(name.items[i], list.items()[i]);
    return;
  }
  for (const Argument& item : name.items) bind(item, value);
  if (name.reference.empty()) return;
  if (value.tag == Tag::Tensor && scopes_.size() == 1) {
    const VARP tensor = value.variable();
    if (tensor.kind() == Kind::Formula && tensor.name().empty()) tensor.setName(name.reference);
  }
  scopes_.back()[name.reference] = value;
}

void Walk::skip(const GraphNode& node) {
  if (!canConvert(node)) unsupported.note(node.op, node.name);
  for (const Argument& argument : node.arguments) {
    if (!argument.graph) continue;
    for (const GraphNode& inner : argument.graph->nodes) skip(inner);
  }
}

void Walk::add(const GraphNode& node) {
  if (++conversions_ > kMostConversions)
    fail<FileError>("with its loops and branches, it passes the limit of ", kMostConversions, " nodes");
  Call call{&node, {}, this};
  for (const Argument& argument : node.arguments) call.arguments.push_back(valueOf(argument));
  const Argument outputs =
      listsOutputs(node) ? Argument{.isList = true, .items = node.outputs} : node.outputs[0];
  if (checkForOpaque(call.arguments) || !canConvert(node)) {
    skip(node);
    return bind(outputs, Value(Tag::Opaque));
  }
  Value result = convert(call);
  if (!isGradEnabled && result.tag == Tag::Tensor) result = stopGradient(result.variable());
  if (!node.outputs.empty()) bind(outputs, result);
}

Values Walk::run(const Graph& graph, const Values& arguments) {
  if (arguments.size() != graph.inputs.size())
    fail<FileError>("a graph takes ", graph.inputs.size(), " inputs, not ", arguments.size());
  scopes_.emplace_back();
  const std::unique_ptr<Walk, void (*)(Walk*)> leave(this, [](Walk* walk) { walk->scopes_.pop_back(); });
  for (size_t i = 0; i < arguments.size(); ++i) bind(graph.inputs[i], arguments[i]);
  for (const GraphNode& node : graph.nodes) {
    const auto context = [&] { return message("node \"", node.name, "\" (", node.op, "): "); };
    try {
      add(node);
    } catch (const Raised&) {
      throw;
    } catch (const Error&) {
      rethrowWithContext(context());
    } catch (const std::logic_error& error) {
      fail<FileError>(context(), "it is damaged (", error.what(), ")");
    }
  }
  Values results;
  for (const Argument& output : graph.outputs) results.push_back(valueOf(output));
  checkForOpaque(results);
  return results;
}

Values Walk::run(const Value& graph, const Values& arguments) {
  if (graph.tag != Tag::Graph) fail<FileError>("a graph is needed, not ", graph.description());
  return run(*graph.graph, arguments);
}
// NOLINTEND(misc-no-recursion)

}  // namespace lz::torch_reader
