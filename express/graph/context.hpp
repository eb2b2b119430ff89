// The settings under which this thread builds expressions.
#pragma once

#include <memory>
#include <optional>

#include "express/recording.hpp"
#include "lazulite/executor.hpp"
#include "lazulite/grad.hpp"

namespace lz {

struct Context {
  bool gradEnabled = true;
  bool recording = false;
  /// Recording the body of a branch or a loop, which captures values as they are.
  bool nested = false;
  std::optional<Precision> precision;
  std::shared_ptr<Executor> executor;
};

Context& context();

/// For its lifetime, builds differentiable values with the given precision, and on the given executor or
/// else on that of their operands: as a rule or a recipe needs, whatever the caller had set.
class BuildAs {
 public:
  BuildAs(Precision precision, std::shared_ptr<Executor> executor);
  ~BuildAs();
  BuildAs(const BuildAs&) = delete;
  BuildAs& operator=(const BuildAs&) = delete;

 private:
  Context previous_;
};

/// For its lifetime, records the body of a branch or a loop.
class NestedRecording {
 public:
  NestedRecording();
  ~NestedRecording();
  NestedRecording(const NestedRecording&) = delete;
  NestedRecording& operator=(const NestedRecording&) = delete;

 private:
  RecordingScope recording_;
  bool previous_;
};

}  // namespace lz
