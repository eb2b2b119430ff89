// PyTorch's view of gradients: added up by `backward`, and read, set and clipped beside each parameter.
#include "lazulite/optim/backward.hpp"

#include "core/message.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "train/optim/kept_gradient.hpp"

namespace lz {
namespace {

/// The buffers that hold a gradient of one of `parameters`.
VARPS presentGradients(const VARPS& parameters) {
  VARPS sums;
  for (const VARP& parameter : parameters) {
    const auto kept = KeptGradient::of(parameter);
    kept->settle();
    if (kept->present) sums.push_back(kept->sum);
  }
  return sums;
}

/// Computes `values` in one plan and writes the first ones to `slots`. Returns the last.
Tensor writeAll(const VARPS& slots, const VARPS& values) {
  const std::vector<Tensor> contents = read(values);
  for (size_t i = 0; i < slots.size(); ++i) slots[i].write(contents[i]);
  return contents.back();
}

void addGradientsKeepingGraph(const VARP& loss, const VARPS& parameters) {
  VARPS totals = grad(loss, parameters);
  VARPS sums;
  std::vector<std::shared_ptr<KeptGradient>> gradients;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& kept = gradients.emplace_back(KeptGradient::of(parameters[i]));
    kept->settle();
    if (kept->present) totals[i] = totals[i] + kept->sum;
    sums.push_back(kept->sumFor(parameters[i]));
  }
  writeAll(sums, totals);
  for (const auto& kept : gradients) {
    kept->present = true;
    kept->used = false;
  }
}

}  // namespace

void backward(const VARP& loss, bool retainGraph) {
  if (loss.count() != 1)
    fail<ShapeError>("backward: the loss must have one element, not shape ", loss.shape());
  // A thread owes at most one loss, so that an abandoned one holds no model for long.
  thread_local std::weak_ptr<PendingLoss> latest;
  if (const auto owed = latest.lock()) owed->settle();

  const auto pending = std::make_shared<PendingLoss>(PendingLoss{loss, trainableParameters(loss)});
  if (pending->parameters.empty()) {
    fail("backward: the loss depends on no trainable parameter. Was it built with gradients off, ",
         "or has a step already used its graph?");
  }
  if (retainGraph) return addGradientsKeepingGraph(loss, pending->parameters);
  for (const VARP& parameter : pending->parameters) {
    const auto kept = KeptGradient::of(parameter);
    kept->settle();
    kept->pending = pending;
    pending->gradients.push_back(kept);
  }
  latest = pending;
  // A formula would follow its inputs to the next batch.
  if (loss.kind() == Kind::Formula) pending->settle();
}

VARP gradientOf(const VARP& parameter) {
  if (parameter.kind() != Kind::Parameter) return {};
  const auto kept = KeptGradient::of(parameter);
  kept->settle();
  if (!kept->present) return {};
  kept->seenByUser = true;
  return kept->sum;
}

void setGradient(const VARP& parameter, const VARP& gradient) {
  if (parameter.kind() != Kind::Parameter) fail("setGradient: only a parameter keeps a gradient");
  const auto kept = KeptGradient::of(parameter);
  if (!gradient) return kept->clear();
  if (gradient.shape() != parameter.shape()) {
    fail<ShapeError>("setGradient: the parameter \"", parameter.name(), "\" has shape ", parameter.shape(),
                     " but the gradient has ", gradient.shape());
  }
  Tensor contents = gradient.read().to(parameter.dtype());
  kept->clear();
  kept->sum = buffer(std::move(contents));
  kept->present = true;
}

VARP clipGradientNorm(const VARPS& parameters, double maxNorm, double p) {
  if (!(maxNorm >= 0)) fail("clipGradientNorm: the limit must be at least 0, not ", maxNorm);
  const VARPS sums = presentGradients(parameters);
  if (sums.empty()) return scalar(0.0);
  const auto [factor, norm] = clippingFactor(sums, scalar(maxNorm, DType::Float64), p);
  VARPS values;
  for (const VARP& sum : sums) values.push_back(cast(sum * factor, sum.dtype()));
  values.push_back(norm);
  return constant(writeAll(sums, values));
}

void clipGradientValue(const VARPS& parameters, double maxValue) {
  if (!(maxValue >= 0)) fail("clipGradientValue: the limit must be at least 0, not ", maxValue);
  const VARPS sums = presentGradients(parameters);
  VARPS values;
  for (const VARP& sum : sums) values.push_back(clip(sum, -maxValue, maxValue));
  if (!sums.empty()) writeAll(sums, values);
}

}  // namespace lz
