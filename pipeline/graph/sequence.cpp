// A Pipeline node: its steps run in order, and read what is named before them.
#include "pipeline/graph/node.hpp"

namespace lz::pipelines {
namespace {

/// Every input and every step's output has a slot, numbered in that order.
class Sequence {
 public:
  Sequence(GraphNode& node, std::vector<GraphNode> steps) : steps_(std::move(steps)) {
    for (const Wire& input : node.inputs) define(input.inner);
    for (const GraphNode& step : steps_) {
      std::vector<size_t>& sources = sources_.emplace_back();
      for (size_t i = 0; i < step.inputs.size(); ++i) {
        const size_t slot = sources.emplace_back(use(step.inputs[i].outer));
        if (slot < node.inputs.size() && step.takesImage[i]) node.takesImage[slot] = true;
      }
      for (const Wire& output : step.outputs) define(output.outer);
    }
    std::vector<size_t>& results = sources_.emplace_back();
    for (const Wire& output : node.outputs) results.push_back(use(output.inner));
  }

  Columns operator()(Columns slots) const {
    for (size_t step = 0;; ++step) {
      Columns given;
      for (const size_t slot : sources_[step]) given.push_back(slots[slot]);
      if (step == steps_.size()) return given;
      for (const size_t slot : sources_[step]) {
        if (lastReaders_[slot] == step) slots[slot].clear();
      }
      for (List& output : steps_[step].run(given)) slots.push_back(std::move(output));
    }
  }

 private:
  void define(const std::string& name) {
    slotsByName_[name] = lastReaders_.size();
    lastReaders_.push_back(0);
  }

  size_t use(const std::string& name) {
    const auto found = slotsByName_.find(name);
    if (found == slotsByName_.end())
      fail("nothing before its use is named \"", name, "\"; there are ", quotedList(keysOf(slotsByName_)));
    lastReaders_[found->second] = sources_.size() - 1;
    return found->second;
  }

  std::vector<GraphNode> steps_;
  /// The slots that each step reads, and then those of the outputs.
  std::vector<std::vector<size_t>> sources_;
  std::vector<size_t> lastReaders_;
  std::map<std::string, size_t> slotsByName_;
};

}  // namespace

void makeSequence(GraphNode& node, std::vector<GraphNode> steps) {
  node.task = Sequence(node, std::move(steps));
}

}  // namespace lz::pipelines
