// The distillation loss, as a composition of ops.
#include "lazulite/distillation.hpp"

#include <cmath>

#include "core/message.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {

VARP distillationLoss(const VARP& studentLogits, const VARP& teacherLogits, const VARP& labels,
                      const DistillationOptions& options) {
  const auto [temperature, teacherWeight, axis, ignoreIndex] = options;
  if (!(temperature > 0 && std::isfinite(temperature)))
    fail("distillationLoss: the temperature must be above 0, not ", temperature);
  if (!(teacherWeight >= 0 && teacherWeight <= 1))
    fail("distillationLoss: the teacher's weight must be from 0 to 1, not ", teacherWeight);
  if (studentLogits.type().shape != teacherLogits.type().shape) {
    fail<ShapeError>("distillationLoss: the student's logits have shape ", studentLogits.type().shape,
                     " but the teacher's have ", teacherLogits.type().shape);
  }
  const VARP student = logSoftmax(studentLogits / temperature, axis);
  const VARP teacher = logSoftmax(stopGradient(teacherLogits) / temperature, axis);
  const VARP probabilities = exp(teacher);
  // A class that the teacher rules out has a logarithm of minus infinity, and adds nothing.
  const VARP divergences =
      sum(where(equal(probabilities, 0), 0, probabilities * (teacher - student)), {axis}) *
      (temperature * temperature);
  if (!labels) return mean(divergences);

  if (!isInteger(labels.dtype()) || labels.type().shape != divergences.type().shape) {
    fail<ShapeError>("distillationLoss: the labels are ", labels.type(), " but must be integers of shape ",
                     divergences.type().shape);
  }
  const VARP counts = notEqual(labels, ignoreIndex);
  const VARP soft = sum(where(counts, divergences, 0)) / sum(cast(counts, divergences.dtype()));
  const VARP rows = flatten(unsqueeze(moveAxis(studentLogits, axis, -1), {0}), 0, -2);
  const VARP hard = crossEntropy(rows, reshape(labels, {-1}), {.ignoreIndex = ignoreIndex});
  return soft * teacherWeight + hard * (1 - teacherWeight);
}

VARP distillationLoss(Module& student, Module& teacher, const VARPS& inputs, const VARP& labels,
                      const DistillationOptions& options) {
  teacher.setIsTraining(false);
  VARP scores;
  {
    const NoGrad noGrad;
    scores = teacher.forward(inputs).at(0);
    // A formula must go on following its inputs.
    if (scores.kind() != Kind::Formula) scores = constant(scores.read());
  }
  return distillationLoss(student.forward(inputs).at(0), scores, labels, options);
}

}  // namespace lz
