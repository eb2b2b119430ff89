// Checkpointing: a backward pass computes values of the forward pass again, so that they need not be kept.
#pragma once

#include "core/program.hpp"

namespace lz {

/// For a step's program that has been through fusion.
class Checkpoints {
 public:
  struct Drop {
    ValueId value = kNoValue;
    /// Computed anew for each instruction that reads it, which lets it stay within a chunk.
    bool forEachUse = false;
  };

  explicit Checkpoints(const Program& program);

  /// The size of what could be dropped.
  size_t keptBytes() const { return keptBytes_; }
  /// What to drop, with the most bytes for the least work first. What is computed again together takes at
  /// most `segmentBytes`.
  std::vector<Drop> drops(size_t segmentBytes) const;
  Program without(std::span<const Drop> drops) const;

 private:
  /// A value that the backward pass reads, with the others from which it is computed.
  struct Candidate {
    ValueId value = kNoValue;
    ValueIds sources;
    double bytesPerCycle = 0;
  };

  void findSources(Candidate& candidate) const;

  const Program& program_;
  size_t pause_;
  std::vector<int> producers_;
  ValueIds memoryOf_;
  /// What is never computed again, and what the backward pass reads of the rest.
  std::vector<bool> isFixed_;
  std::vector<bool> isKept_;
  std::vector<Candidate> candidates_;
  size_t keptBytes_ = 0;
};

}  // namespace lz
