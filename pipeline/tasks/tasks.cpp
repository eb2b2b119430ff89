#include "pipeline/tasks/tasks.hpp"

#include "pipeline/registry.hpp"

namespace lz::pipelines {
namespace {

using TaskBuilder = std::function<BuiltTask(const TaskSetup&)>;

// Never destroyed: a factory may belong to an interpreter that has ended by then.
Registry<TaskBuilder>& taskRegistry() {
  // mmdeploy's converter names a classifier's post-processing after the model's head.
  static auto* const registry =
      new Registry<TaskBuilder>("task", {{"ClsHead", topClassesTask},
                                         {"ConformerHead", topClassesTask},
                                         {"CropBox", cropBoxTask},
                                         {"LinearClsHead", topClassesTask},
                                         {"MultiLabelLinearClsHead", allClassesTask},
                                         {"Net", netTask},
                                         {"ResizeBBox", boxesTask},
                                         {"ResizeInstanceMask", instanceMasksTask},
                                         {"ResizeMask", segmentationTask},
                                         {"Transform", transformTask},
                                         {"VisionTransformerClsHead", topClassesTask}});
  return *registry;
}

List rowOf(const Columns& columns, size_t sample) {
  List row;
  for (const List& column : columns) row.push_back(column.at(sample));
  return row;
}

}  // namespace

void TaskSetup::requireInputs(size_t least, size_t most) const {
  if (inputs < least || inputs > most)
    fail("it takes ", least, least == most ? "" : message(" or ", most), most == 1 ? " input" : " inputs",
         ", not ", inputs);
  if (outputs != 1) fail("it has 1 output, not ", outputs);
}

void registerTask(const std::string& name, TaskFactory factory) {
  if (!factory) return taskRegistry().set(name, {});
  taskRegistry().set(name, [factory = std::move(factory)](const TaskSetup& setup) {
    Task task = factory(setup.config, setup.package);
    if (!task) fail("its factory gave no task");
    return BuiltTask{std::move(task)};
  });
}

std::vector<std::string> taskNames() { return taskRegistry().names(); }

std::string taskNameOf(const Value& config) {
  const Settings node(config);
  return node.text(node.has("component") ? "component" : "module");
}

BuiltTask buildTask(const TaskSetup& setup) {
  const std::string name = taskNameOf(setup.config);
  const TaskBuilder build = taskRegistry().named(name);
  return withContext([&] { return build(setup); }, name, ": ");
}

Task perSample(std::function<List(const List& inputs)> each) {
  return [each = std::move(each)](const Columns& inputs) {
    Columns outputs;
    for (size_t sample = 0; sample < inputs.at(0).size(); ++sample) {
      const List row = each(rowOf(inputs, sample));
      outputs.resize(std::max(outputs.size(), row.size()));
      for (size_t i = 0; i < row.size(); ++i) outputs[i].push_back(row[i]);
    }
    return outputs;
  };
}

Task mapSamples(const TaskSetup& setup, std::function<Value(const List& inputs)> each) {
  return [name = taskNameOf(setup.config), each = std::move(each)](const Columns& inputs) {
    Columns outputs(1);
    for (size_t sample = 0; sample < inputs[0].size(); ++sample) {
      outputs[0].push_back(
          withContext([&] { return each(rowOf(inputs, sample)); }, name, ": sample ", sample, ": "));
    }
    return outputs;
  };
}

}  // namespace lz::pipelines
