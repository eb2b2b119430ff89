// From a classifier's scores to a list of labels.
#include <cmath>
#include <numeric>

#include "pipeline/tasks/class_names.hpp"
#include "pipeline/tasks/tasks.hpp"

namespace lz::pipelines {
namespace {

std::vector<float> classScores(const Value& outputs) {
  const Tensor& output = outputs["output"].tensor();
  if (output.count() == 0 || output.shape().empty() || std::ranges::max(output.shape()) != output.count())
    fail<ShapeError>("\"output\" is ", output.type(), ", not one score for each class");
  std::vector<float> scores = output.toVector<float>();
  if (std::ranges::any_of(scores, [](float score) { return std::isnan(score); })) fail("a score is NaN");
  return scores;
}

}  // namespace

BuiltTask topClassesTask(const TaskSetup& setup) {
  setup.requireInputs(1, 2);
  const Settings params = setup.params();
  return {mapSamples(setup, [names = ClassNames(params), top = params.integer("topk", 1, 1),
                             takesSoftmax = params.flag("softmax", false)](const List& inputs) {
    const std::vector<float> scores = classScores(inputs.back());
    Ints order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    const int64_t count = std::min<int64_t>(top, std::ssize(order));
    std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int64_t a, int64_t b) {
      return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
    });
    const float best = scores[order[0]];
    float total = 0;
    for (size_t i = 0; takesSoftmax && i < scores.size(); ++i) total += std::exp(scores[i] - best);
    List labels;
    for (const int64_t label : std::span(order).first(count))
      labels.emplace_back(
          names.scored(label, takesSoftmax ? std::exp(scores[label] - best) / total : scores[label]));
    return labels;
  })};
}

BuiltTask allClassesTask(const TaskSetup& setup) {
  setup.requireInputs(1, 2);
  return {mapSamples(setup, [names = ClassNames(setup.params())](const List& inputs) {
    List labels;
    for (const float score : classScores(inputs.back()))
      labels.emplace_back(names.scored(std::ssize(labels), score));
    return labels;
  })};
}

}  // namespace lz::pipelines
