// A Cond node: its body runs on the samples whose condition holds.
#include "pipeline/graph/node.hpp"

namespace lz::pipelines {
namespace {

bool holds(const Value& condition) {
  switch (condition.kind()) {
    case Value::Kind::Null:
      return false;
    case Value::Kind::Integer:
    case Value::Kind::Real:
      return condition.real() != 0;
    case Value::Kind::Tensor:
      return condition.tensor().item<bool>();
    case Value::Kind::List:
      return !condition.list().empty();
    default:
      return condition.boolean();
  }
}

}  // namespace

void makeConditional(GraphNode& node, GraphNode body) {
  std::copy(body.takesImage.begin(), body.takesImage.end(), node.takesImage.begin() + 1);
  node.task = [body = std::move(body)](const Columns& inputs) {
    const List& conditions = inputs[0];
    std::vector<size_t> chosen;
    Columns given(inputs.size() - 1);
    for (size_t sample = 0; sample < conditions.size(); ++sample) {
      if (!withContext([&] { return holds(conditions[sample]); }, "Cond: sample ", sample, ": ")) continue;
      chosen.push_back(sample);
      for (size_t i = 0; i < given.size(); ++i) given[i].push_back(inputs[i + 1][sample]);
    }
    Columns outputs;
    for (const List& results : body.run(given)) {
      List& output = outputs.emplace_back(conditions.size());
      for (size_t i = 0; i < chosen.size(); ++i) output[chosen[i]] = results[i];
    }
    return outputs;
  };
}

}  // namespace lz::pipelines
