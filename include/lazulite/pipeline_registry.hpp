// Teaching pipelines further tasks and backends.
#pragma once

#include <functional>

#include "lazulite/module.hpp"
#include "lazulite/pipeline_package.hpp"

namespace lz::pipelines {

/// A list for each input or output of a task, with a value for each sample.
using Columns = std::vector<List>;
/// It gets at least one sample, and may be called by several threads at once.
using Task = std::function<Columns(const Columns& inputs)>;
/// `config` is the task's node in "pipeline.json".
using TaskFactory = std::function<Task(const Value& config, const Package& package)>;

/// The task that calls `each` with one sample's inputs, for that sample's outputs.
Task perSample(std::function<List(const List& inputs)> each);

/// `entry` is the model's in "deploy.json", with its "net" and "weights". A module that declares no inputs
/// takes "input", and gives "output", "output_1" and so on.
using BackendReader = std::function<ModulePtr(const Value& entry, const Package& package)>;

// Each holds for pipelines made from now on, in place of any built-in one. An empty function undoes it.
void registerTask(const std::string& name, TaskFactory factory);
void registerBackend(const std::string& name, BackendReader reader);

std::vector<std::string> taskNames();
std::vector<std::string> backendNames();

}  // namespace lz::pipelines
