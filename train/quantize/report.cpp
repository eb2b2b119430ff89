// What quantising gained and what it cost.
#include <algorithm>
#include <cmath>

#include "core/message.hpp"
#include "express/model.hpp"
#include "lazulite/analysis.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/quantize.hpp"

namespace lz {
namespace {

/// A model as a graph in eval mode, which leaves the model's own mode alone.
struct Contender {
  Contender(Module& module, const VARPS& example) {
    Model model = modelOf(module, dynamic_cast<PipelineModule*>(&module) ? VARPS() : example);
    for (const ModelSlot& slot : model.slots) bytes += static_cast<int64_t>(slot.value.type().bytes());
    for (const Value& value : model.eval.program.values)
      bytes += value.constant ? static_cast<int64_t>(value.constant.bytes()) : 0;
    graph = moduleLike(module, std::move(model));
    graph->setIsTraining(false);
  }

  double medianSeconds(const VARPS& batch, double seconds) const {
    NamedVariables inputs;
    for (const VARP& x : batch) inputs.push_back({graph->inputNames()[inputs.size()], x});
    return timeModel(*graph, inputs, {.runs = 3, .seconds = seconds}).median;
  }

  std::shared_ptr<PipelineModule> graph;
  int64_t bytes = 0;
};

QuantizationReport reportOn(const Contender& original, const Contender& quantized,
                            const SampleBatches& samples) {
  const NoGrad noGrad;
  QuantizationReport report{.originalBytes = original.bytes, .quantizedBytes = quantized.bytes};
  double squaredErrors = 0;
  double squares = 0;
  double agreeing = 0;
  double rows = 0;
  for (const VARPS& batch : samples) {
    const VARPS expected = original.graph->forward(batch);
    const VARPS found = quantized.graph->forward(batch);
    if (found.size() != expected.size())
      fail("the models have ", expected.size(), " and ", found.size(), " outputs");
    read(expected);
    read(found);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!isFloating(expected[i].dtype())) continue;
      if (found[i].shape() != expected[i].shape())
        fail<ShapeError>("output ", i, " has the shapes ", expected[i].shape(), " and ", found[i].shape());
      if (expected[i].count() == 0) continue;
      const VARP exact = cast(expected[i], DType::Float64);
      // Equal infinities, such as masked scores, are no error.
      const VARP error = where(equal(found[i], exact), 0, abs(found[i] - exact));
      const auto largest = amax(error).item<double>();
      if (std::isnan(largest) || largest > report.largestError) report.largestError = largest;
      squaredErrors += sum(square(error)).item<double>();
      squares += sum(square(where(isInf(exact), 0, exact))).item<double>();
      if (i > 0 || exact.rank() < 2 || exact.size(-1) < 2) continue;
      const VARP same = equal(argmax(expected[i], -1), argmax(found[i], -1));
      agreeing += sum(same).item<double>();
      rows += static_cast<double>(same.count());
    }
  }
  report.relativeError = squaredErrors == 0 ? 0 : std::sqrt(squaredErrors / squares);
  if (rows > 0) report.agreement = agreeing / rows;
  return report;
}

}  // namespace

QuantizationReport compareQuantized(Module& original, Module& quantized, const SampleBatches& samples,
                                    double seconds) {
  try {
    if (samples.empty()) fail("it needs at least one sample batch");
    const Contender before(original, samples[0]);
    const Contender after(quantized, samples[0]);
    QuantizationReport report = reportOn(before, after, samples);
    report.originalSeconds = before.medianSeconds(samples[0], seconds);
    report.quantizedSeconds = after.medianSeconds(samples[0], seconds);
    return report;
  } catch (const Error&) {
    rethrowWithContext("compareQuantized: ");
  }
}

}  // namespace lz
