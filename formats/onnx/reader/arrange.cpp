// Orders a graph's nodes by their dependencies, without those that no output needs.
#include <unordered_set>
#include <utility>

#include "core/message.hpp"
#include "formats/onnx/reader/graph.hpp"

namespace lz::onnx_reader {
namespace {

using Names = std::vector<std::string>;

class Arrangement {
 public:
  explicit Arrangement(Graph& graph) : graph_(graph), states_(graph.nodes.size()) {
    for (const Declaration& input : graph.inputs) producers_.emplace(input.name, kGiven);
    for (const StoredTensor& tensor : graph.initializers) producers_.emplace(tensor.name, kGiven);
    for (const StoredNode& node : graph.nodes) {
      for (const std::string& name : node.outputs) {
        if (name.empty() || producers_.emplace(name, std::ssize(needs_)).second) continue;
        fail<FileError>("the node \"", node.name, "\" defines \"", name, "\", which is already defined");
      }
      needs_.push_back(namesNeededBy(node));
    }
  }

  void apply() {
    markNeeded();
    for (int64_t node = 0; node < std::ssize(states_); ++node) place(node);
    std::vector<StoredNode> nodes;
    for (const int64_t node : order_) {
      for (std::string& name : nodes.emplace_back(std::move(graph_.nodes[node])).outputs) {
        if (!used_.contains(name)) name.clear();
      }
    }
    graph_.nodes = std::move(nodes);
  }

 private:
  enum class State : uint8_t { Unneeded, Needed, Waiting, Placed };
  static constexpr int64_t kGiven = -1;

  static Names namesNeededBy(const StoredNode& node) {
    Names names = node.inputs;
    std::erase(names, "");
    for (const auto& entry : node.attributes) {
      const std::shared_ptr<const Graph>& inner = entry.second.graph;
      if (inner) names.insert(names.end(), inner->captures.begin(), inner->captures.end());
    }
    return names;
  }

  int64_t producerOf(const std::string& name) const {
    const auto found = producers_.find(name);
    return found == producers_.end() ? kGiven : found->second;
  }

  void markNeeded() {
    Names pending;
    for (const Declaration& output : graph_.outputs) pending.push_back(output.name);
    while (!pending.empty()) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      if (!used_.insert(name).second) continue;
      if (!producers_.contains(name)) graph_.captures.push_back(name);
      const int64_t node = producerOf(name);
      if (node == kGiven || std::exchange(states_[node], State::Needed) == State::Needed) continue;
      pending.insert(pending.end(), needs_[node].begin(), needs_[node].end());
    }
  }

  /// After whatever it needs, so that a file in order stays in order.
  void place(int64_t root) {
    if (states_[root] != State::Needed) return;
    for (std::vector<int64_t> path{root}; !path.empty();) {
      const int64_t node = path.back();
      states_[node] = State::Waiting;
      if (needs_[node].empty()) {
        states_[node] = State::Placed;
        order_.push_back(node);
        path.pop_back();
        continue;
      }
      const int64_t next = producerOf(needs_[node].back());
      needs_[node].pop_back();
      if (next == kGiven || states_[next] == State::Placed) continue;
      if (states_[next] == State::Waiting) {
        fail<FileError>("the node \"", graph_.nodes[next].name, "\" depends on its own output");
      }
      path.push_back(next);
    }
  }

  Graph& graph_;
  std::vector<State> states_;
  std::vector<Names> needs_;
  std::unordered_map<std::string, int64_t> producers_;
  std::unordered_set<std::string> used_;
  std::vector<int64_t> order_;
};

}  // namespace

void arrange(Graph& graph) { Arrangement(graph).apply(); }

}  // namespace lz::onnx_reader
