// Runs one graph under two executors, and compares the results.
#pragma once

#include <gtest/gtest.h>
#include <cmath>

#include "lazulite/lazulite.hpp"

namespace lz {

using Graph = std::function<VARPS()>;

inline std::vector<Tensor> resultsOn(const ExecutorOptions& options, const Graph& graph) {
  const ExecutorScope scope(std::make_shared<Executor>(options));
  manualSeed(1);
  VARPS results = graph();
  for (VARP& result : results) result = cast(result, DType::Float32);
  return read(results);
}

inline void expectClose(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(actual[i].shape(), expected[i].shape());
    const std::span<const float> want = expected[i].values<float>();
    const std::span<const float> got = actual[i].values<float>();
    float largest = 1;
    float error = 0;
    for (size_t k = 0; k < want.size(); ++k) {
      largest = std::max(largest, std::abs(want[k]));
      error = std::isfinite(got[k]) ? std::max(error, std::abs(got[k] - want[k])) : INFINITY;
    }
    EXPECT_LE(error, 5e-5 * largest) << "result " << i;
  }
}

}  // namespace lz
