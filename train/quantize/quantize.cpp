// The steps from a model to its quantised copy.
#include "lazulite/quantize.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "train/quantize/rewrite.hpp"
#include "train/weights/narrowing.hpp"

namespace lz {
namespace {

/// Is in the metadata of a model whose weights are rounded for training.
constexpr const char* kAwareKey = "lazulite.quantization_aware";

/// A graph with variables of its own. Other modules are traced.
std::shared_ptr<PipelineModule> copyAsGraph(Module& model, const SampleBatches& samples) {
  const ModulePtr copy = model.clone();
  const bool isGraph = dynamic_cast<PipelineModule*>(&model) != nullptr;
  if (!isGraph && samples.empty())
    fail(model.type(), " is defined in code, so int8 activations need a sample batch to trace it with");
  return moduleLike(model, modelOf(*copy, isGraph ? VARPS() : samples[0]));
}

SlotNames chosenWeights(Module& graph, const NarrowOptions& options) {
  SlotNames names;
  for (const WeightSite& site : sitesToNarrow(graph, options)) names.insert(site.name);
  return names;
}

Model calibrated(const Model& model, const SlotNames& weights, const SampleBatches& samples,
                 Calibration method, bool roundsWeights) {
  if (samples.empty()) fail("static activations need at least one sample batch to calibrate on");
  const StaticRounding rounding = staticRoundingOf(model, model.eval, weights);
  if (rounding.measured.empty()) fail("the model has no float32 convolution or dense layer to calibrate");
  return withStaticRounding(model, weights, calibrate(model, rounding.measured, samples, method),
                            roundsWeights);
}

/// In eval mode, with `weights` as `options` wants them.
ModulePtr narrowed(const Module& original, const Model& model, const SlotNames& weights,
                   const NarrowOptions& options) {
  const auto graph = moduleLike(original, withFoldedBatchNorms(model, weights));
  graph->setIsTraining(false);
  WeightSites sites = weightSites(*graph, true);
  std::erase_if(sites,
                [&](const WeightSite& site) { return site.isNarrow() || !weights.contains(site.name); });
  narrowSites(sites, options);
  return graph;
}

ModulePtr quantizedCopy(Module& model, const QuantizeOptions& options, const SampleBatches& samples) {
  const bool inFloats = options.activations == Activations::Float32;
  if (!inFloats &&
      (options.weights.format != WeightFormat::Int8 || options.weights.groupSize.value_or(0) != 0))
    fail("int8 activations need int8 weights without groups");
  if (inFloats && samples.empty() && !dynamic_cast<PipelineModule*>(&model)) {
    ModulePtr copy = model.clone();
    narrowSites(sitesToNarrow(*copy, options.weights), options.weights);
    copy->setIsTraining(false);
    return copy;
  }
  const auto graph = copyAsGraph(model, samples);
  if (graph->metadata().contains(kAwareKey))
    fail("the model is prepared for training; finishQuantizationAware ends that");
  const SlotNames weights = chosenWeights(*graph, options.weights);
  Model rounded = graph->model();
  if (options.activations == Activations::Dynamic) rounded = withDynamicRounding(rounded, weights);
  if (options.activations == Activations::Static)
    rounded = calibrated(rounded, weights, samples, options.calibration, false);
  return narrowed(model, rounded, weights, options.weights);
}

}  // namespace

Activations activationsNamed(std::string_view name) {
  if (name == "float32") return Activations::Float32;
  if (name == "dynamic") return Activations::Dynamic;
  if (name == "static") return Activations::Static;
  fail("there are no \"", name, "\" activations; there are float32, dynamic and static");
}

Calibration calibrationNamed(std::string_view name) {
  if (name == "minmax") return Calibration::MinMax;
  if (name == "mse") return Calibration::LeastError;
  fail("there is no calibration \"", name, "\"; there are minmax and mse");
}

ModulePtr quantize(Module& model, const QuantizeOptions& options, const SampleBatches& samples) {
  try {
    return quantizedCopy(model, options, samples);
  } catch (const Error&) {
    rethrowWithContext("quantize: ");
  }
}

ModulePtr prepareQuantizationAware(Module& model, const SampleBatches& samples,
                                   const QuantizationAwareOptions& options) {
  try {
    const auto graph = copyAsGraph(model, samples);
    if (graph->metadata().contains(kAwareKey)) fail("the model is prepared already");
    const SlotNames weights = chosenWeights(*graph, {.targets = options.targets, .exclude = options.exclude});
    graph->setModel(calibrated(graph->model(), weights, samples, options.calibration, true));
    graph->setMetadata(kAwareKey, "int8");
    graph->setIsTraining(true);
    return graph;
  } catch (const Error&) {
    rethrowWithContext("prepareQuantizationAware: ");
  }
}

ModulePtr finishQuantizationAware(Module& prepared) {
  try {
    const auto* graph = dynamic_cast<const PipelineModule*>(&prepared);
    if (!graph || !graph->metadata().contains(kAwareKey))
      fail("the model did not come from prepareQuantizationAware");
    SlotNames weights;
    Model model = withoutWeightRounding(copyAsGraph(prepared, {})->model(), weights);
    model.metadata.erase(kAwareKey);
    return narrowed(prepared, model, weights, {});
  } catch (const Error&) {
    rethrowWithContext("finishQuantizationAware: ");
  }
}

}  // namespace lz
