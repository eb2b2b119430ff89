// Finding and replacing a model's last layer.
#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>

#include "core/message.hpp"
#include "core/passes/passes.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/import/stored_tensors.hpp"
#include "express/import/symbolic_sizes.hpp"
#include "express/model.hpp"
#include "lazulite/adapt.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/random.hpp"

namespace lz {
namespace {

/// One of the head's parameters.
struct HeadParameter {
  /// Its position among the inputs of the program.
  size_t input = 0;
  /// The instruction and operand that read it.
  int reader = 0;
  size_t operand = 0;
  /// Which of its axes counts the classes.
  int classAxis = 0;
};

/// The head in one graph. Instructions are given by position.
class HeadFinder {
 public:
  explicit HeadFinder(const ModelGraph& graph)
      : graph_(graph),
        producers_(producersOf(graph.program)),
        fromData_(valuesFromData(graph.program, graph.inputCount())) {
    if (graph.program.outputs.empty()) fail("the model has no output, and so no head");
    for (ValueId id = graph.program.outputs[0]; id != kNoValue;) id = stepBack(id);
  }

  /// The weight, then any bias.
  std::vector<HeadParameter> parameters;
  /// What follows the layer, and what shapes its bias.
  std::vector<int> tail;
  ValueId features = kNoValue;
  int64_t featureCount = 0;
  int64_t classCount = 0;
  bool isConvolution = false;

 private:
  /// The operand to follow, or `kNoValue` at the layer.
  ValueId stepBack(ValueId id) {
    const int at = producers_[id];
    if (at < 0) refuse("an input");
    const Instruction& step = graph_.program.instructions[at];
    const auto isData = [&](ValueId operand) { return fromData_[operand]; };
    const auto end = step.inputs.end() - step.attributes.operandCount();
    if (std::count_if(step.inputs.begin(), end, isData) != 1) refuse(infoOf(step.op).name);
    const auto data =
        static_cast<size_t>(std::find_if(step.inputs.begin(), end, isData) - step.inputs.begin());
    if ((step.op == Op::MatMul || step.op == Op::Conv) && data == 0) {
      readLayer(at);
      return kNoValue;
    }
    if (step.op == Op::Add && parameters.empty()) {
      const std::optional<HeadParameter> bias = parameterUnder(at, 1 - data, 0);
      if (!bias) refuse("a sum with something else than a bias");
      parameters.push_back(*bias);
    } else if (!keepsClassesApart(step, data)) {
      refuse(infoOf(step.op).name);
    }
    tail.push_back(at);
    return step.inputs[data];
  }

  bool keepsClassesApart(const Instruction& step, size_t data) const {
    using enum Op;
    constexpr std::array kOps = {Softmax, LogSoftmax,  Sigmoid, Cast,   Clamp, Dropout, Transpose, Mean,
                                 Max,     AveragePool, MaxPool, Resize, Take,  Index,   Slice};
    if (step.op == Multiply || step.op == Divide) {
      const Tensor& factor = graph_.program.values[step.inputs[1 - data]].constant;
      return factor && factor.count() == 1;
    }
    return data == 0 && (infoOf(step.op).opClass == OpClass::View || std::ranges::count(kOps, step.op) > 0);
  }

  void readLayer(int at) {
    const Instruction& layer = graph_.program.instructions[at];
    const Shape& shape = graph_.program.typeOf(layer.inputs[1]).shape;
    isConvolution = layer.op == Op::Conv;
    const int classAxis = isConvolution || layer.attributes.flag("transpose_b") ? 0 : 1;
    const bool isDense = isConvolution ? layer.attributes.integer("groups") == 1 : shape.size() == 2;
    const std::optional<HeadParameter> weight = isDense ? parameterUnder(at, 1, classAxis) : std::nullopt;
    if (!weight || shapeOf(*weight).size() != shape.size())
      refuse("a layer whose weight is not a plain parameter");
    features = layer.inputs[0];
    classCount = shape[classAxis];
    featureCount = shape[1 - classAxis];
    for (HeadParameter& bias : parameters) {
      const Shape& own = shapeOf(bias);
      if (own.empty() || elementCount(own) != classCount) refuse("a bias that is not one for each class");
      bias.classAxis = static_cast<int>(std::ranges::max_element(own) - own.begin());
    }
    parameters.insert(parameters.begin(), *weight);
  }

  const Shape& shapeOf(const HeadParameter& parameter) const {
    return graph_.program.typeOf(graph_.program.inputs[parameter.input]).shape;
  }

  std::optional<HeadParameter> parameterUnder(int reader, size_t operand, int classAxis) {
    const Program& program = graph_.program;
    ValueId id = program.instructions[reader].inputs[operand];
    while (producers_[id] >= 0) {
      reader = producers_[id];
      operand = 0;
      const Instruction& step = program.instructions[reader];
      if (step.op == Op::Transpose) {
        const Ints& order = step.attributes.ints("order");
        if (classAxis >= std::ssize(order)) return {};
        classAxis = static_cast<int>(order[classAxis]);
      } else if (step.op != Op::Cast && infoOf(step.op).opClass != OpClass::View) {
        return {};
      }
      tail.push_back(reader);
      id = step.inputs[0];
    }
    const auto input = std::ranges::find(program.inputs, id);
    if (input == program.inputs.end()) return {};
    return HeadParameter{static_cast<size_t>(input - program.inputs.begin()), reader, operand, classAxis};
  }

  [[noreturn]] static void refuse(std::string_view source) {
    fail("the model has no head to replace: its first output comes from ", source,
         ", not from a linear layer or convolution. Name the tensor on which to put a new head");
  }

  const ModelGraph& graph_;
  std::vector<int> producers_;
  std::vector<bool> fromData_;
};

int slotOf(const ModelGraph& graph, const HeadParameter& parameter) {
  return graph.slots[parameter.input - graph.inputCount()];
}

/// Drawn as a new linear layer's are.
ModelSlot freshSlot(ModelSlot slot, int classAxis, int64_t classCount, int64_t fanIn) {
  const RecordingScope evaluating(false);
  Shape shape = slot.value.shape();
  shape[classAxis] = classCount;
  const double bound = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(fanIn, 1)));
  slot.value = parameter(randomUniform(shape, -bound, bound, slot.value.dtype()).read(), slot.name);
  slot.aliases.clear();
  return slot;
}

/// Lets what follows the head take another number of classes, and give scores rather than probabilities.
void fitTail(Program& program, const HeadFinder& head, int64_t classCount) {
  for (const int at : head.tail) {
    Instruction& step = program.instructions[at];
    // Behind a ReLU, as in SqueezeNet, a head that starts at 0 would get no gradient.
    const bool isRectifier =
        step.op == Op::Clamp && step.inputs.size() == 1 && step.attributes.real("low") == 0;
    if (step.op == Op::Softmax || step.op == Op::LogSoftmax || step.op == Op::Sigmoid || isRectifier) {
      step.op = Op::Unsqueeze;
      step.attributes = {{"axes", Ints{}}};
    }
    if (step.op != Op::Reshape || step.inputs.size() > 1) continue;
    Ints shape = step.attributes.ints("shape");
    Ints axes = allAxes(static_cast<int>(shape.size()));
    // The classes are a convolution's second axis and a product's last.
    if (!head.isConvolution) std::ranges::reverse(axes);
    if (head.isConvolution && !axes.empty()) std::ranges::rotate(axes, axes.begin() + 1);
    const auto axis =
        std::ranges::find_if(axes, [&](int64_t each) { return shape[each] == head.classCount; });
    if (axis != axes.end()) shape[*axis] = classCount;
    step.attributes = step.attributes.with({"shape", shape});
  }
}

Shape knownShapeOf(const Program& program, ValueId id) {
  SymbolicSizes sizes(program);
  for (const Instruction& instruction : program.instructions) sizes.add(instruction);
  return sizes.knownShapeOf(id);
}

/// Keeps the names of the model's slots apart, now that some may have come back.
void keepNamesApart(Model& model) {
  std::unordered_set<std::string> taken;
  for (ModelSlot& slot : model.slots) {
    const std::string name = claimName(slot.name, taken);
    if (name != slot.name) slot.value.setName(name);
    slot.name = name;
    std::erase_if(slot.aliases, [&](const std::string& alias) { return !taken.insert(alias).second; });
  }
}

ValueId featuresOf(const Model& model, const ModelGraph& graph, const std::string& name) {
  return name.empty() ? HeadFinder(graph).features : valuesNamed(model, graph, {name})[0];
}

}  // namespace

Head findHead(const PipelineModule& model) {
  const Model whole = model.model();
  const HeadFinder found(whole.eval);
  Head head{.features = whole.eval.program.values[found.features].name,
            .featureCount = found.featureCount,
            .classCount = found.classCount};
  for (const HeadParameter& each : found.parameters)
    head.parameters.push_back(whole.slots[slotOf(whole.eval, each)].name);
  return head;
}

std::shared_ptr<PipelineModule> replaceHead(const PipelineModule& model, int64_t classCount) {
  if (classCount < 1) fail("replaceHead: there must be at least one class, not ", classCount);
  Model changed = model.model();
  const HeadFinder old(changed.eval);
  const int firstFresh = static_cast<int>(changed.slots.size());
  const int64_t fanIn = changed.slots[slotOf(changed.eval, old.parameters[0])].value.count() /
                        std::max<int64_t>(old.classCount, 1);
  for (const HeadParameter& each : old.parameters) {
    changed.slots.push_back(
        freshSlot(changed.slots[slotOf(changed.eval, each)], each.classAxis, classCount, fanIn));
  }

  const auto replaceIn = [&](ModelGraph& graph) {
    const HeadFinder head(graph);
    if (head.parameters.size() != old.parameters.size())
      fail("the model has another head in training than in eval mode");
    Program& program = graph.program;
    int slot = firstFresh;
    for (const HeadParameter& each : head.parameters) {
      program.instructions[each.reader].inputs[each.operand] =
          program.addInput(changed.slots[slot].value.type());
      graph.slots.push_back(slot++);
    }
    fitTail(program, head, classCount);
    program.outputs.resize(1);
    program = removeDeadCode(std::move(program));
  };
  replaceIn(changed.eval);
  if (changed.training) replaceIn(*changed.training);
  changed.outputNames.resize(1);
  changed = cutModel(changed, {}, {});
  keepNamesApart(changed);
  return moduleLike(model, std::move(changed));
}

std::shared_ptr<PipelineModule> replaceHead(const PipelineModule& model, const std::string& features,
                                            const ModulePtr& head) {
  if (!head) fail("replaceHead: the new head is null");
  Model whole = model.model();
  const ValueId id = featuresOf(whole, whole.eval, features);
  const Model top =
      modelOf(*head, {input(knownShapeOf(whole.eval.program, id), whole.eval.program.typeOf(id).dtype)});
  if (top.inputNames.size() != 1)
    fail("replaceHead: the new head must take one input, not ", top.inputNames.size());
  for (ModelSlot slot : top.slots) {
    const auto isSame = [&](const ModelSlot& own) { return own.value.isSame(slot.value); };
    if (std::ranges::any_of(whole.slots, isSame)) continue;
    slot.name.insert(0, "head.");
    for (std::string& alias : slot.aliases) alias.insert(0, "head.");
    slot.value.setName(slot.name);
    whole.slots.push_back(std::move(slot));
  }

  const RecordingScope recordingScope;
  const GradMode gradMode(true);
  const auto inMode = [](const Model& of, bool training) {
    if (training && of.training) return *of.training;
    return ModelGraph{training ? withMode(of.eval.program, true) : of.eval.program, of.eval.slots};
  };
  std::vector<Recording> recordings;
  for (const bool training : {false, true}) {
    if (training && !whole.training && !top.training) break;
    const ModelGraph trunk = inMode(whole, training);
    const ModelGraph last = inMode(top, training);
    VARPS inputs = symbolicOperands(whole, trunk);
    VARPS operands = symbolicOperands(top, last);
    operands[0] = replayAll(trunk.program, inputs)[featuresOf(whole, trunk, features)];
    inputs.resize(trunk.inputCount());
    recordings.push_back(record(inputs, replay(last.program, operands)));
  }
  Model joined = partOf(whole, whole.inputNames, top.outputNames, std::move(recordings));
  keepNamesApart(joined);
  return moduleLike(model, std::move(joined));
}

}  // namespace lz
