// The built-in tasks, and making a task by its name.
#pragma once

#include <atomic>

#include "lazulite/pipeline.hpp"
#include "pipeline/settings.hpp"

namespace lz::pipelines {

struct RunCounts {
  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> samples = 0;
};

struct TaskSetup {
  const Value& config;
  const Package& package;
  const PipelineOptions& options;
  std::shared_ptr<RunCounts> counts;
  size_t inputs = 0;
  size_t outputs = 0;

  Settings params() const { return Settings(config).within("params"); }
  /// Throws unless the node has one output, and `least` to `most` inputs.
  void requireInputs(size_t least, size_t most) const;
};

struct BuiltTask {
  Task run;
  /// Whether its first input is an image, which the pipeline then decodes if it is given as a file.
  bool takesImage = false;
};

/// The "component" of a Task node, or else its "module".
std::string taskNameOf(const Value& config);
BuiltTask buildTask(const TaskSetup& setup);

/// A task with one output, whose errors name it and the sample.
Task mapSamples(const TaskSetup& setup, std::function<Value(const List& inputs)> each);

BuiltTask netTask(const TaskSetup& setup);
BuiltTask transformTask(const TaskSetup& setup);
BuiltTask cropBoxTask(const TaskSetup& setup);
BuiltTask topClassesTask(const TaskSetup& setup);
BuiltTask allClassesTask(const TaskSetup& setup);
BuiltTask boxesTask(const TaskSetup& setup);
BuiltTask instanceMasksTask(const TaskSetup& setup);
BuiltTask segmentationTask(const TaskSetup& setup);

}  // namespace lz::pipelines
