// Activations and losses.
#include "lazulite/distillation.hpp"
#include "lazulite/next_token_loss.hpp"
#include "lazulite/ops/activation.hpp"
#include "lazulite/ops/losses.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

void bindActivations(py::module_& functional) {
  const std::tuple<const char*, VARP (*)(const VARP&), const char*> plain[] = {
      {"selu", selu, "The self-normalising multiple of `elu`."},
      {"silu", silu, "input * sigmoid(input)."},
      {"mish", mish, "input * tanh(softplus(input))."},
      {"softsign", softsign, "input / (1 + |input|)."},
      {"logsigmoid", logSigmoid, "log(sigmoid(input)), without overflow."},
      {"hardsigmoid", [](Variable x) { return hardSigmoid(x); }, "input / 6 + 0.5, clipped to [0, 1]."},
      {"hardswish", hardSwish, "input * hardsigmoid(input)."},
      {"tanhshrink", tanhShrink, "input - tanh(input)."},
  };
  for (const auto& [name, function, doc] : plain) functional.def(name, function, "input"_a, doc);
  const std::tuple<const char*, VARP (*)(const VARP&, double), const char*, double, const char*> tunable[] = {
      {"leaky_relu", leakyRelu, "negative_slope", 0.01, "Scales the negative elements."},
      {"elu", elu, "alpha", 1, "alpha * expm1(input) for the negative elements."},
      {"celu", celu, "alpha", 1, "alpha * expm1(input / alpha) for the negative elements."},
      {"hardshrink", hardShrink, "lambd", 0.5, "Zeroes the elements within `lambd` of 0."},
      {"softshrink", softShrink, "lambd", 0.5, "Moves each element up to `lambd` toward 0."},
  };
  for (const auto& [name, function, parameter, usual, doc] : tunable) {
    functional.def(name, function, "input"_a, py::arg(parameter) = usual, doc);
  }
  functional.def(
      "gelu",
      [](Variable x, Text approximate) {
        if (approximate != "none" && approximate != "tanh")
          throw Error("gelu: approximate must be 'none' or 'tanh'");
        return approximate == "none" ? gelu(x) : geluTanh(x);
      },
      "input"_a, "approximate"_a = "none", "`input` times the normal distribution's share below it.");
  functional.def("prelu", prelu, "input"_a, "weight"_a,
                 "Scales the negative elements by one weight, or one for each channel.");
  functional.def("softplus", softplus, "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0,
                 "log(1 + exp(beta * input)) / beta.");
  functional.def("threshold", threshold, "input"_a, "threshold"_a, "value"_a,
                 "`input` where it is above `threshold`, else `value`.");
  functional.def("glu", glu, "input"_a, "dim"_a = -1,
                 "The first half of an axis times the sigmoid of the second.");
}

Reduction reductionCalled(Text name) {
  using enum Reduction;
  return choose<Reduction>("the reduction", name, {{"mean", Mean}, {"sum", Sum}, {"none", None}});
}

/// Settings are keywords, since PyTorch has two deprecated arguments before them.
void bindLosses(py::module_& functional) {
  const py::arg_v reduction = "reduction"_a = "mean";
  const py::arg_v weight = "weight"_a = py::none();
  functional.def(
      "cross_entropy",
      [](Variable x, Variable target, Optional weights, int64_t ignored, Text how, double smoothing) {
        return crossEntropy(x, target, {weights, ignored, reductionCalled(how), smoothing});
      },
      "input"_a, "target"_a, weight, py::kw_only(), "ignore_index"_a = -100, reduction,
      "label_smoothing"_a = 0.0,
      "Between logits [N, C, ...] and either labels [N, ...] or probabilities [N, C, ...].");
  functional.def(
      "nll_loss",
      [](Variable x, Variable target, Optional weights, int64_t ignored, Text how) {
        return nllLoss(x, target, {weights, ignored, reductionCalled(how)});
      },
      "input"_a, "target"_a, weight, py::kw_only(), "ignore_index"_a = -100, reduction,
      "`cross_entropy` for logarithms of probabilities.");
  functional.def(
      "binary_cross_entropy",
      [](Variable x, Variable target, Optional weights, Text how) {
        return binaryCrossEntropy(x, target, weights, reductionCalled(how));
      },
      "input"_a, "target"_a, weight, py::kw_only(), reduction, "Between probabilities, element by element.");
  functional.def(
      "binary_cross_entropy_with_logits",
      [](Variable x, Variable target, Optional weights, Text how, Optional positive) {
        return binaryCrossEntropyWithLogits(x, target, weights, reductionCalled(how), positive);
      },
      "input"_a, "target"_a, weight, py::kw_only(), reduction, "pos_weight"_a = py::none(),
      "`binary_cross_entropy` of sigmoid(input), without overflow.");
  for (const bool squares : {false, true}) {
    functional.def(
        squares ? "mse_loss" : "l1_loss",
        [squares](Variable x, Variable target, Text how) {
          return (squares ? mseLoss : l1Loss)(x, target, reductionCalled(how));
        },
        "input"_a, "target"_a, py::kw_only(), reduction,
        squares ? "The squared error." : "The absolute error.");
  }
  functional.def(
      "huber_loss",
      [](Variable x, Variable target, Text how, double delta) {
        return huberLoss(x, target, reductionCalled(how), delta);
      },
      "input"_a, "target"_a, reduction, "delta"_a = 1.0,
      "Quadratic in errors up to `delta`, and linear from there.");
  functional.def(
      "smooth_l1_loss",
      [](Variable x, Variable target, Text how, double beta) {
        return smoothL1Loss(x, target, reductionCalled(how), beta);
      },
      "input"_a, "target"_a, py::kw_only(), reduction, "beta"_a = 1.0, "`huber_loss` divided by `beta`.");
  functional.def(
      "kl_div",
      [](Variable x, Variable target, Text how, bool logTarget) {
        const bool perSample = how == "batchmean";
        return klDivergence(x, target,
                            {perSample ? Reduction::Mean : reductionCalled(how), perSample, logTarget});
      },
      "input"_a, "target"_a, py::kw_only(), reduction, "log_target"_a = false,
      "The divergence of `target` from the distribution whose logarithm is `input`. Also takes 'batchmean'.");
  functional.def("cosine_similarity", cosineSimilarity, "x1"_a, "x2"_a, "dim"_a = 1, "eps"_a = 1e-8,
                 "The cosine between vectors along an axis.");
  functional.def(
      "cosine_embedding_loss",
      [](Variable a, Variable b, Variable target, double margin, Text how) {
        return cosineEmbeddingLoss(a, b, target, margin, reductionCalled(how));
      },
      "input1"_a, "input2"_a, "target"_a, "margin"_a = 0.0, py::kw_only(), reduction,
      "Pulls rows together where `target` is 1, and apart where it is -1.");
  functional.def(
      "ctc_loss",
      [](Variable x, Variable targets, Variable inputLengths, Variable targetLengths, int64_t blank, Text how,
         bool zeroInfinity) {
        return ctcLoss(x, targets, inputLengths, targetLengths, {blank, reductionCalled(how), zeroInfinity});
      },
      "log_probs"_a, "targets"_a, "input_lengths"_a, "target_lengths"_a, "blank"_a = 0, reduction,
      "zero_infinity"_a = false,
      "Connectionist temporal classification of [T, N, C] logarithms of probabilities.");
}

void bindLossesOfLogits(py::module_& functional) {
  const DistillationOptions d;
  functional
      .def(
          "distillation_loss",
          [](const VARP& student, const VARP& teacher, const OptionalVariable& labels, double temperature,
             double weight, int64_t axis, int64_t ignored) {
            return distillationLoss(student, teacher, labels, {temperature, weight, axis, ignored});
          },
          "student_logits"_a, "teacher_logits"_a, "labels"_a = py::none(), py::kw_only(),
          "temperature"_a = d.temperature, "teacher_weight"_a = d.teacherWeight, "dim"_a = d.axis,
          "ignore_index"_a = d.ignoreIndex,
          "The divergence from the teacher's softened scores, mixed with the cross-entropy if there are "
          "labels.")
      .def(
          "next_token_loss",
          [](const VARP& logits, const VARP& ids, const OptionalVariable& mask) {
            return nextTokenLoss(logits, ids, mask);
          },
          "logits"_a, "input_ids"_a, "mask"_a = py::none(),
          "The mean cross-entropy of each position with the next token, where that token's mask is not 0.");
}

}  // namespace

void bindLossOps(Package& package) {
  bindActivations(package.functional);
  bindLosses(package.functional);
  bindLossesOfLogits(package.functional);
}

}  // namespace lz::python
