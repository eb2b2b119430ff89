// Training one model in several processes, each on its part of a batch.
#pragma once

#include <exception>

#include "lazulite/communicator.hpp"
#include "lazulite/optim/optimizer.hpp"

namespace lz {

struct DataParallelOptions {
  /// Gradients travel in messages of this size, so that small ones share a message.
  size_t bucketBytes = size_t{4} << 20;
};

/// Every process makes one for the same model and optimizer, which must outlive it, and makes the same calls.
/// Their parameters then stay equal, and are those that one process would get from the joined batches, but
/// for rounding and for layers such as batch norm that look across a batch.
class DataParallel {
 public:
  /// Gives every process the parameters and buffers of rank 0. Throws in all if their models differ.
  DataParallel(Communicator& world, Module& model, Optimizer& optimizer,
               const DataParallelOptions& options = {});

  /// This process's run of the leading axis of a batch that all of them have. It may be empty.
  VARP shard(const VARP& batch) const;

  /// Steps by the mean of the processes' gradients, and returns the mean of their losses. `weight` is what
  /// `loss` is a mean over, such as the number of samples here; at 0 the loss is not computed and may be
  /// empty. If one process fails, as on a loss that is not finite, all throw and none has changed a
  /// parameter.
  double step(const VARP& loss, double weight = 1);
  /// Keeps a part of a batch for the next step, without communicating. That step reports any failure.
  void accumulate(const VARP& loss, double weight = 1);

  /// Replaces floating-point buffers, such as running statistics, by their mean. Call it before evaluating.
  void averageBuffers();
  /// The sum of `value` over the processes, such as a count of right answers.
  double sum(double value) const;

 private:
  Communicator& world_;
  Module& model_;
  Optimizer& optimizer_;
  DataParallelOptions options_;
  /// Since the last step.
  double weight_ = 0;
  double weightedLoss_ = 0;
  std::exception_ptr failure_;
};

}  // namespace lz
