// Draws a graph in Graphviz's DOT language.
#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "express/graph/slot.hpp"
#include "lazulite/inspect.hpp"

namespace lz {
namespace {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    if (c == '&') {
      result += "&amp;";
    } else {
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result;
}

std::string_view titleOf(const Node& node) {
  if (node.role != Role::Slot) return infoOf(node.op).name;
  constexpr std::array<std::string_view, 4> kKinds = {"input", "constant", "parameter", "buffer"};
  return kKinds[static_cast<size_t>(node.slot->kind)];
}

}  // namespace

std::string toDot(const VARPS& outputs) {
  for (const VARP& output : outputs) nodeOf(output);
  const Lock lock(LockRank::Graph);
  std::string text = "digraph lazulite {\n  node [shape=box, fontname=Helvetica];\n";
  for (const NodePtr& node : Walk().collect(outputs, [](const Node&, int) { return true; })) {
    if (node->op == Op::Version) continue;
    text += message("  n", node->position, " [label=\"", titleOf(*node));
    for (int i = 0; i < node->outputCount; ++i) {
      const Output& output = node->output(i);
      text += message("\\n", escaped(output.name), output.name.empty() ? "" : ": ", output.type);
    }
    text += node->inputs.empty() ? "\", style=rounded];\n" : "\"];\n";
    for (const Edge& edge : node->inputs) {
      const NodePtr* slot = slotUnder(*edge.node);
      text += message("  n", (slot != nullptr ? *slot : edge.node)->position, " -> n", node->position, ";\n");
    }
  }
  return text + "}\n";
}

}  // namespace lz
