#include "train/quantize/calibrate.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/message.hpp"
#include "express/ops/quantized.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {
namespace {

/// The parts of a range that `Calibration::LeastError` chooses from.
constexpr std::array kRangeShares = {1.0, 0.85, 0.72, 0.6, 0.5, 0.4, 0.3, 0.2};

/// For each batch, the numbers that `statistics` gives for each of the probe's outputs in turn.
std::vector<std::vector<double>> gatherStatistics(
    PipelineModule& probe, const SampleBatches& samples,
    const std::function<VARPS(size_t, const VARP&)>& statistics) {
  const NoGrad noGrad;
  std::vector<std::vector<double>> found;
  for (const VARPS& batch : samples) {
    try {
      VARPS numbers;
      size_t output = 0;
      for (const VARP& x : probe.forward(batch)) {
        for (const VARP& number : statistics(output++, x)) numbers.push_back(number);
      }
      found.push_back(stack(numbers).toVector<double>());
    } catch (const Error&) {
      rethrowWithContext(message("sample batch ", found.size(), ": "));
    }
  }
  return found;
}

}  // namespace

ByteGrid::ByteGrid(double low, double high) {
  // The inverse of a smaller step could overflow.
  constexpr double kLeastRange = 1e-20;
  low = std::min(low, 0.0);
  const double range = std::max(high, 0.0) - low;
  scale = static_cast<float>((range < kLeastRange ? 1 : range) / 255);
  zero = std::nearbyint(std::abs(low) / scale);
}

VARP ByteGrid::rounded(const VARP& x) const {
  return dequantizeCodes(quantizeToCodes(x, scale, zero, 0, 255), scale, zero);
}

std::map<RangeKey, ByteGrid> calibrate(const Model& model, const std::map<RangeKey, ValueId>& measured,
                                       const SampleBatches& samples, Calibration method) {
  Model inner = model;
  inner.training.reset();
  inner.outputNames.clear();
  inner.eval.program.outputs.clear();
  for (const auto& [key, id] : measured) {
    inner.outputNames.push_back(message("measured ", inner.outputNames.size()));
    inner.eval.program.outputs.push_back(id);
  }
  PipelineModule probe(std::move(inner));

  const auto extremes =
      gatherStatistics(probe, samples, [](size_t, const VARP& x) { return VARPS{amin(x), amax(x)}; });
  std::vector<std::vector<ByteGrid>> candidates;
  for (const auto& [key, id] : measured) {
    double low = 0;
    double high = 0;
    const size_t at = 2 * candidates.size();
    for (const std::vector<double>& batch : extremes) {
      if (!std::isfinite(batch[at]) || !std::isfinite(batch[at + 1]))
        fail("the samples give a NaN or an infinity at the layer of \"", key.weight, "\"");
      low = std::min(low, batch[at]);
      high = std::max(high, batch[at + 1]);
    }
    std::vector<ByteGrid>& own = candidates.emplace_back();
    for (const double share : kRangeShares) {
      // The shorter side is clipped only once the longer has come down to it.
      const double reach = share * std::max(-low, high);
      own.emplace_back(std::max(low, -reach), std::min(high, reach));
    }
  }

  std::vector<double> errors(candidates.size() * kRangeShares.size());
  const auto squaredErrors = [&](size_t output, const VARP& x) {
    VARPS sums;
    for (const ByteGrid& grid : candidates[output]) sums.push_back(sum(square(grid.rounded(x) - x)));
    return sums;
  };
  if (method == Calibration::LeastError) {
    for (const std::vector<double>& batch : gatherStatistics(probe, samples, squaredErrors))
      std::ranges::transform(errors, batch, errors.begin(), std::plus<>());
  }
  std::map<RangeKey, ByteGrid> grids;
  for (const auto& [key, id] : measured) {
    const auto own = std::span(errors).subspan(grids.size() * kRangeShares.size(), kRangeShares.size());
    grids.emplace(key, candidates[grids.size()][std::ranges::min_element(own) - own.begin()]);
  }
  return grids;
}

}  // namespace lz
