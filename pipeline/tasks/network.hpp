// Runs a model on samples, joining those of one shape into a batch.
#pragma once

#include "pipeline/tasks/tasks.hpp"

namespace lz::pipelines {

/// A tensor for each input of a model, or for each output. The first axis of each is the batch's.
using Sample = std::vector<Tensor>;

/// Threads may share one.
class Network {
 public:
  /// No batch has more than `maxBatch` samples.
  Network(ModulePtr model, int64_t maxBatch, std::shared_ptr<Executor> executor,
          std::shared_ptr<RunCounts> counts);

  /// Empty if the model does not declare them.
  const std::vector<Named<Type>>& inputs() const { return inputs_; }
  const std::vector<Named<Type>>& outputs() const { return outputs_; }
  std::vector<Sample> run(const std::vector<Sample>& samples) const;

 private:
  /// How many samples like this one go into a run.
  int64_t capacityFor(const Sample& sample) const;
  Sample runModel(const Sample& batch, size_t samples) const;
  /// Empty if the outputs turn out to have no batch axis.
  std::vector<Sample> runJoined(const std::vector<const Sample*>& batch) const;

  ModulePtr model_;
  std::vector<Named<Type>> inputs_;
  std::vector<Named<Type>> outputs_;
  /// The size that all inputs and outputs declare for their first axis, which may be `kFree`, or else 1.
  int64_t declaredBatch_;
  int64_t maxBatch_;
  std::shared_ptr<Executor> executor_;
  std::shared_ptr<RunCounts> counts_;
  mutable std::atomic<bool> splits_ = true;
};

}  // namespace lz::pipelines
