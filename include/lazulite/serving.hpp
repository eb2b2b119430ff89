// Answering from a model on some threads while another goes on training it.
#pragma once

#include <mutex>

#include "lazulite/module.hpp"

namespace lz {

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

 private:
  mutable std::mutex mutex_;
  Snapshot latest_;
};

}  // namespace lz
