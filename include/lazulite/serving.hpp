// Answering from a model on many threads, with the least work for each call, also while it is trained.
#pragma once

#include <mutex>

#include "lazulite/buffers.hpp"
#include "lazulite/module.hpp"

namespace lz {

class RepeatedCall;

/// Holds the latest snapshot of a model. Any thread may call any member.
class ServedModel {
 public:
  /// A frozen clone in eval mode, which nothing changes for as long as a reader keeps it.
  struct Snapshot {
    ModulePtr model;
    /// 1 for the first, and 1 more for each `publish`.
    int64_t version = 0;
  };

  explicit ServedModel(const Module& model) { publish(model); }

  /// Swaps in a snapshot of `model` as it is now, and returns its version. Call it between training steps.
  /// No weight is copied until training next changes it, so frozen ones are never held twice.
  int64_t publish(const Module& model);
  Snapshot snapshot() const;
  /// The latest snapshot's outputs.
  std::vector<Tensor> run(const VARPS& inputs) const;
  /// The same from and into the caller's memory. If it throws, the outputs may be partly written.
  void run(const std::vector<InputBuffer>& inputs, const std::vector<OutputBuffer>& outputs) const;

 private:
  std::shared_ptr<const RepeatedCall> latestCall() const;

  mutable std::mutex mutex_;
  Snapshot latest_;
  std::shared_ptr<const RepeatedCall> call_;
};

}  // namespace lz
