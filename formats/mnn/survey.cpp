// Lists the unknown ops, and measures what the sub-graphs come to where they are called.
#include "formats/mnn/survey.hpp"

#include <algorithm>

#include "formats/import/unsupported_ops.hpp"

namespace lz::mnn_reader {
namespace {

constexpr int kMostGraphDepth = 32;
/// Enough for every op to lie in a loop that is unrolled.
constexpr int64_t kMostCopiesOfOp = 256;

// NOLINTNEXTLINE(misc-no-recursion): at most kMostGraphDepth deep
void measure(Graph& graph, Reading& reading, int depth, int64_t mostOps) {
  if (depth + graph.height > kMostGraphDepth)
    fail<FileError>("sub-graphs nest deeper than the limit of ", kMostGraphDepth, ", or one calls itself");
  if (graph.expandedOps > 0) return;
  int64_t count = std::ssize(graph.ops);
  int height = 0;
  for (const StoredOp& op : graph.ops) {
    if (op.isUntranslated || (op.type != "If" && op.type != "While")) continue;
    // The two branches, or the condition and the body.
    for (const int field : {0, 1}) {
      const auto called = reading.subgraphs.find(op.settings.text(field));
      if (!op.settings.has(field) || called == reading.subgraphs.end()) continue;
      measure(called->second, reading, depth + 1, mostOps);
      count += (op.type == "While" ? 2 : 1) * called->second.expandedOps;
      height = std::max(height, called->second.height + 1);
    }
  }
  if (count > mostOps) {
    fail<FileError>(
        "with its sub-graphs written out wherever they are called, it passes the limit of ",
        mostOps == kMostOps ? message(kMostOps, " ops") : message(kMostCopiesOfOp, " times its ops"));
  }
  graph.expandedOps = count;
  graph.height = height;
}

}  // namespace

void survey(Reading& reading, const std::function<bool(const StoredOp&)>& hasConverter) {
  UnsupportedOps unsupported;
  int64_t count = 0;
  const auto visit = [&](const Graph& graph) {
    for (const StoredOp& op : graph.ops) {
      if (!op.isInput() && !hasConverter(op)) unsupported.note(op.type, op.name);
    }
    count += std::ssize(graph.ops);
  };
  visit(reading.main);
  for (const auto& [name, graph] : reading.subgraphs) visit(graph);
  unsupported.requireNone();

  const int64_t mostOps = std::min(kMostCopiesOfOp * count, kMostOps);
  measure(reading.main, reading, 0, mostOps);
  reading.unrollingLeft = mostOps;
  reading.conversionsLeft = 2 * mostOps;
}

}  // namespace lz::mnn_reader
