// Turns a module defined in code into a model. User code reads sizes as plain integers, so the module is run
// over unwritten inputs of several fixed sizes, and the recordings are compared.
#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/model.hpp"
#include "express/tracing/generalize.hpp"
#include "express/tracing/trace_at_sizes.hpp"
#include "express/tracing/trace_sizes.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/pipeline_module.hpp"
#include "lazulite/random_state.hpp"

namespace lz {
namespace {

/// Puts back what running a module could change: its modes, its slots and the random state.
class ModuleSnapshot {
 public:
  ModuleSnapshot(Module& module, std::vector<ModelSlot> slots)
      : module_(module), wasTraining_(module.getIsTraining()), slots_(std::move(slots)) {
    for (const auto& below : module.namedModules())
      modes_.emplace_back(below.value, below.value->getIsTraining());
    for (const ModelSlot& slot : slots_) contents_.push_back(slot.value.read());
  }
  ModuleSnapshot(const ModuleSnapshot&) = delete;
  ModuleSnapshot& operator=(const ModuleSnapshot&) = delete;
  ~ModuleSnapshot() {
    module_.setIsTraining(wasTraining_, /*recurse=*/false);
    for (const auto& [below, wasTraining] : modes_) below->setIsTraining(wasTraining, /*recurse=*/false);
    setRandomState(random_);
  }

  /// Returns the name of a slot that had been written, if there is one.
  std::string restoreSlots() const {
    std::string written;
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i].value.read().storage() == contents_[i].storage()) continue;
      slots_[i].value.write(contents_[i]);
      written = slots_[i].name;
    }
    return written;
  }

 private:
  Module& module_;
  bool wasTraining_;
  std::vector<ModelSlot> slots_;
  std::vector<std::pair<ModulePtr, bool>> modes_;
  std::vector<Tensor> contents_;
  RandomState random_ = randomState();
};

class Tracer {
 public:
  /// Without `shapes`, it searches for sizes.
  Tracer(Module& module, const VARPS& inputs, std::vector<Shape> shapes = {})
      : module_(module), shapes_(std::move(shapes)) {
    for (const VARP& given : inputs) {
      if (!given) fail("one of the inputs to trace over is an empty variable");
    }
    model_ = {.name = module.name(),
              .inputNames = distinctNames(inputs, "input"),
              .slots = slotsOf(module),
              .metadata = module.info().metadata};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Type& example = types_.emplace_back(inputs[i].type());
      const bool isDeclaration = inputs[i].kind() == Kind::Input;
      for (int axis = 0; axis < example.rank(); ++axis) {
        if (declaredType(inputs[i]).shape[axis] != kFree && (isDeclaration || axis > 0)) continue;
        free_.push_back({i, axis, example.shape[axis],
                         message("axis ", axis, " of the input \"", model_.inputNames[i], "\"")});
      }
    }
  }

  Model run() {
    const ModuleSnapshot snapshot(module_, model_.slots);
    const auto finish = [&] {
      module_.clearCache();
      return snapshot.restoreSlots();
    };
    try {
      traceBothModes();
    } catch (...) {
      finish();
      throw;
    }
    if (const std::string written = finish(); !written.empty()) {
      fail("the module writes \"", written, "\" when it is called, which a graph cannot hold");
    }
    return std::move(model_);
  }

 private:
  void traceBothModes() {
    const std::vector<Recording> evaluations = recordMode(false);
    model_.eval = generalGraph(evaluations);
    if (!shapes_.empty() && onlySwitchesMode(evaluations[0])) return;
    ModelGraph training = generalGraph(recordMode(true));
    if (training.program.outputs.size() != model_.outputNames.size()) {
      fail("the module has ", model_.outputNames.size(), " outputs in eval mode but ",
           training.program.outputs.size(), " in training, and a model declares one list of outputs");
    }
    if (training.slots != model_.eval.slots ||
        hashOf(training.program) != hashOf(withMode(model_.eval.program, true))) {
      model_.training = std::move(training);
    }
  }

  /// Whether training at the first of `shapes_` does what `evaluation` did, but for its ops' modes.
  bool onlySwitchesMode(const Recording& evaluation) {
    module_.setIsTraining(true);
    const Recording training = recordAt(sizesIn(shapes_[0]));
    return haveSameSlots(training, evaluation) &&
           hashOf(training.program) == hashOf(withMode(evaluation.program, true));
  }

  static bool haveSameSlots(const Recording& one, const Recording& other) {
    return std::equal(one.slots.begin(), one.slots.end(), other.slots.begin(), other.slots.end(),
                      [](const VARP& a, const VARP& b) { return a.isSame(b); });
  }

  Ints sizesIn(const Shape& shape) const {
    Ints sizes;
    for (const FreeDimension& dimension : free_) sizes.push_back(shape.at(dimension.axis));
    return sizes;
  }

  std::vector<Recording> recordMode(bool training) {
    module_.setIsTraining(training);
    std::vector<Recording> recordings;
    const auto addRecording = [&](const Ints& sizes) { recordings.push_back(recordAt(sizes)); };
    if (shapes_.empty()) exploreSizes(free_, addRecording);
    for (const Shape& shape : shapes_) addRecording(sizesIn(shape));
    return recordings;
  }

  ModelGraph generalGraph(const std::vector<Recording>& recordings) {
    std::vector<const Program*> traces;
    for (const Recording& recording : recordings) traces.push_back(&recording.program);
    Recording general{generalize(traces), recordings.at(0).slots};
    for (const Recording& recording : recordings) {
      if (!haveSameSlots(general, recording)) {
        fail("the module uses other parameters from one call to the next; create them in its constructor");
      }
    }
    return bindToSlots(std::move(general), model_);
  }

  Recording recordAt(const Ints& sizes) {
    Types types = types_;
    for (size_t i = 0; i < free_.size(); ++i) types[free_[i].input].shape[free_[i].axis] = sizes[i];
    VARPS inputs;
    for (size_t i = 0; i < types.size(); ++i) {
      inputs.push_back(input(types[i].shape, types[i].dtype, model_.inputNames[i]));
    }
    // What the module cached at one size must not reach the trace at another.
    module_.clearCache();
    const RecordingScope recordingScope;
    const GradMode gradMode(true);
    const VARPS outputs = module_.forward(inputs);
    Recording recording = record(inputs, outputs);
    if (model_.outputNames.empty()) model_.outputNames = distinctNames(outputs, "output");
    return recording;
  }

  Module& module_;
  std::vector<Shape> shapes_;
  Model model_;
  Types types_;
  std::vector<FreeDimension> free_;
};

}  // namespace

Model modelOf(Module& module, const VARPS& inputs) {
  const auto* recorded = dynamic_cast<const PipelineModule*>(&module);
  if (inputs.empty()) {
    if (recorded) return recorded->model();
    fail(module.type(),
         " is defined in code, so its graph is found by tracing: pass `inputs`, as examples or ",
         "as declarations made with input(shape)");
  }
  Model model = Tracer(module, inputs).run();
  if (recorded) model.outputNames = recorded->outputNames();
  return model;
}

Model traceAtSizes(Module& module, const VARPS& inputs, const std::vector<Shape>& shapes) {
  return Tracer(module, inputs, shapes).run();
}

std::shared_ptr<PipelineModule> trace(Module& module, const VARPS& inputs,
                                      const std::vector<std::string>& outputNames) {
  Model model = modelOf(module, inputs);
  renameOutputs(model, outputNames);
  auto traced = std::make_shared<PipelineModule>(std::move(model));
  traced->setIsTraining(module.getIsTraining());
  traced->setExecutor(module.executor());
  return traced;
}

}  // namespace lz
