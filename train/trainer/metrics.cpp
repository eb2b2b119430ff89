// The metrics that come with the Trainer.
#include "core/message.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "lazulite/trainer.hpp"

namespace lz::metrics {
namespace {

void requireTarget(std::string_view metric, const VARPS& outputs, const VARPS& targets) {
  if (outputs.empty() || targets.empty()) fail(metric, ": it needs an output and a target");
}

}  // namespace

Metric accuracy(int64_t top) {
  if (top < 1) fail("accuracy: the number of classes that count must be at least 1, not ", top);
  return {top == 1 ? "accuracy" : message("top", top, "_accuracy"),
          [top](const VARPS& outputs, const VARPS& targets) {
            requireTarget("accuracy", outputs, targets);
            const VARP& scores = outputs[0];
            if (scores.rank() < 2 || scores.size(1) < 2) {
              fail<ShapeError>("accuracy: the output ", scores.shape(),
                               " needs a score for each class along axis 1");
            }
            const VARP labels = targets[0].shape() == scores.shape() ? argmax(targets[0], 1, true)
                                                                     : unsqueeze(targets[0], {1});
            const VARP guesses = top == 1 ? argmax(scores, 1, true) : topk(scores, top, 1).indices;
            return sum(equal(guesses, labels)) / maximum(sum(labels >= 0), 1);
          }};
}

Metric meanAbsoluteError() {
  return {"mae",
          [](const VARPS& outputs, const VARPS& targets) {
            requireTarget("mae", outputs, targets);
            return l1Loss(outputs[0], targets[0]);
          },
          false};
}

}  // namespace lz::metrics
