#include "express/graph/context.hpp"

#include <utility>

namespace lz {

Context& context() {
  thread_local Context current;
  return current;
}

BuildAs::BuildAs(Precision precision, std::shared_ptr<Executor> executor)
    : previous_(std::exchange(context(), {.precision = precision, .executor = std::move(executor)})) {}
BuildAs::~BuildAs() { context() = std::move(previous_); }

NestedRecording::NestedRecording() : previous_(std::exchange(context().nested, true)) {}
NestedRecording::~NestedRecording() { context().nested = previous_; }

bool isGradEnabled() { return context().gradEnabled; }

GradMode::GradMode(bool enabled) : previous_(std::exchange(context().gradEnabled, enabled)) {}
GradMode::~GradMode() { context().gradEnabled = previous_; }

RecordingScope::RecordingScope(bool recording) : previous_(std::exchange(context().recording, recording)) {}
RecordingScope::~RecordingScope() { context().recording = previous_; }

ExecutorScope::ExecutorScope(std::shared_ptr<Executor> executor)
    : previous_(std::exchange(context().executor, std::move(executor))) {}
ExecutorScope::~ExecutorScope() { context().executor = std::move(previous_); }

PrecisionScope::PrecisionScope(Precision precision)
    : previous_(std::exchange(context().precision, precision)) {}
PrecisionScope::~PrecisionScope() { context().precision = previous_; }

}  // namespace lz
