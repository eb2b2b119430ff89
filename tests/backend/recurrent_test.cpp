// The ways in which threads share a recurrent layer: by sequences, or by hidden units in lockstep.
#include "tests/backend/plan_comparison.hpp"

namespace lz {
namespace {

// Float64 is unrolled into other ops.
TEST(RecurrentKernels, AgreeWithTheUnrolledStepsHoweverThreadsShareThem) {
  struct Layer {
    RecurrentCell cell;
    int64_t gates, size, batch, steps;
    int threads;
  };
  using enum RecurrentCell;
  for (const Layer& layer : std::vector<Layer>{{Lstm, 4, 128, 1, 6, 2},
                                               {Lstm, 4, 192, 3, 5, 5},
                                               {Gru, 3, 192, 6, 4, 3},
                                               {Tanh, 1, 256, 2, 3, 2},
                                               {Lstm, 4, 64, 13, 5, 3},
                                               {Gru, 3, 200, 2, 3, 2}}) {
    for (const bool trains : {false, true}) {
      SCOPED_TRACE(testing::Message() << layer.size << " units, batch " << layer.batch << ", " << trains);
      const auto graphIn = [&](DType dtype) {
        return [&, dtype] {
          VARPS weights;
          const auto next = [&](const Shape& shape) {
            return cast(weights.emplace_back(parameter(randomNormal(shape, 0, 0.1).read())), dtype);
          };
          const int64_t gates = layer.gates * layer.size;
          RecurrentResult result{next({layer.batch, layer.steps, 10}) * 10, {}, {}};
          for (const bool reverse : {false, true}) {
            const RecurrentWeights own{next({gates, result.output.size(2)}), next({gates, layer.size}),
                                       next({gates}), next({gates})};
            const VARP first = next({layer.batch, layer.size});
            const VARP lengths = layer.steps - remainder(arange(layer.batch), 3);
            result = recurrent(layer.cell, result.output, own, {first, {}, lengths, reverse, true});
          }
          VARPS results = trains ? grad(sum(sin(result.output)), weights) : VARPS();
          results.insert(results.end(), {result.output, result.hidden});
          if (result.cell) results.push_back(result.cell);
          return results;
        };
      };
      expectClose(resultsOn({.threads = layer.threads}, graphIn(DType::Float32)),
                  resultsOn({.threads = 1, .optimize = false}, graphIn(DType::Float64)));
    }
  }
}

}  // namespace
}  // namespace lz
