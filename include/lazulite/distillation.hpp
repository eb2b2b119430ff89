// Knowledge distillation: a student learns from a teacher's softened scores.
#pragma once

#include "lazulite/module.hpp"

namespace lz {

struct DistillationOptions {
  /// Both sets of logits are divided by it.
  double temperature = 2;
  /// With labels, the teacher's share of the loss. The rest is the cross-entropy with the labels.
  double teacherWeight = 0.5;
  /// The axis of the classes.
  int64_t axis = -1;
  /// A position with this label counts in neither part.
  int64_t ignoreIndex = -100;
};

/// The mean Kullback-Leibler divergence of the student from the teacher, times the square of the temperature.
/// `labels` are integers that lack the class axis, or empty. No gradient reaches the teacher.
VARP distillationLoss(const VARP& studentLogits, const VARP& teacherLogits, const VARP& labels = {},
                      const DistillationOptions& options = {});

/// The same for the first outputs of two models on `inputs`. It puts the teacher in eval mode, and runs it at
/// once and in a plan of its own, so that it keeps no activation.
VARP distillationLoss(Module& student, Module& teacher, const VARPS& inputs, const VARP& labels = {},
                      const DistillationOptions& options = {});

}  // namespace lz
