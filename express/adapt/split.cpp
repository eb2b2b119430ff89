// Splitting a model into a trunk and the rest.
#include <algorithm>
#include <functional>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/import/stored_tensors.hpp"
#include "express/model.hpp"
#include "lazulite/adapt.hpp"
#include "lazulite/grad.hpp"

namespace lz {
namespace {

/// Marks every value that is computed from a marked one, unless only from its shape.
std::vector<bool> downstreamOf(const Program& program, std::vector<bool> marked) {
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op == Op::ShapeOf) continue;
    const bool any = std::ranges::any_of(instruction.inputs, [&](ValueId id) { return marked[id]; });
    for (const ValueId id : instruction.outputs) marked[id] = marked[id] || any;
  }
  return marked;
}

/// The values that depend on a parameter, or only on one that is trained.
std::vector<bool> fromParameters(const Model& model, const ModelGraph& graph, bool onlyTrainable) {
  std::vector<bool> marked(graph.program.values.size());
  for (size_t i = 0; i < graph.slots.size(); ++i) {
    const VARP& slot = model.slots[graph.slots[i]].value;
    marked[graph.program.inputs[graph.inputCount() + i]] =
        slot.kind() == Kind::Parameter && (!onlyTrainable || slot.requiresGrad());
  }
  return downstreamOf(graph.program, std::move(marked));
}

struct Cut {
  /// The trunk's first outputs.
  ValueIds chosen;
  /// The values that the rest must compute itself.
  std::vector<bool> late;
};

/// What the rest takes from the trunk. It repeats what needs no parameter, such as a mask from its input.
ValueIds crossingValues(const Model& model, const ModelGraph& graph, const Cut& cut) {
  const Program& program = graph.program;
  const std::vector<bool> fromData = valuesFromData(program, graph.inputCount());
  const std::vector<bool> learned = fromParameters(model, graph, false);
  const std::vector<int> producers = producersOf(program);
  const auto isChosen = [&](ValueId id) { return std::ranges::count(cut.chosen, id) > 0; };
  const auto crosses = [&](ValueId id) {
    return isChosen(id) || (fromData[id] && !cut.late[id] && (learned[id] || producers[id] < 0));
  };

  std::vector<bool> needed(program.values.size());
  for (const ValueId id : program.outputs) needed[id] = true;
  std::vector<const Instruction*> shapes;
  for (auto step = program.instructions.rbegin(); step != program.instructions.rend(); ++step) {
    if (std::ranges::none_of(step->outputs, [&](ValueId id) { return needed[id] && !crosses(id); })) continue;
    if (step->op == Op::ShapeOf && fromData[step->inputs[0]] && !cut.late[step->inputs[0]]) {
      shapes.push_back(&*step);
      continue;
    }
    for (const ValueId id : step->inputs) needed[id] = true;
  }

  ValueIds crossing = cut.chosen;
  for (ValueId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id] && crosses(id) && !isChosen(id)) crossing.push_back(id);
  }
  // Of a tensor that it has no other use for, the rest gets only the shape.
  for (const Instruction* shape : shapes) {
    if (!needed[shape->inputs[0]] && !isChosen(shape->inputs[0])) crossing.push_back(shape->outputs[0]);
  }
  return crossing;
}

/// Null parts if the model's two graphs cannot be cut alike.
ModelParts split(const PipelineModule& module,
                 const std::function<Cut(const Model&, const ModelGraph&)>& cutOf) {
  const Model model = module.model();
  const RecordingScope recordingScope;
  const GradMode gradMode(true);
  std::vector<Recording> trunks;
  std::vector<Recording> rests;
  std::vector<std::string> names;
  Types types;
  for (const ModelGraph* graph : graphsOf(model)) {
    VARPS inputs = symbolicOperands(model, *graph);
    const VARPS values = replayAll(graph->program, inputs);
    inputs.resize(graph->inputCount());
    const auto variables = [&](const ValueIds& ids) {
      VARPS found;
      for (const ValueId id : ids) found.push_back(values[id]);
      return found;
    };
    const VARPS crossing = variables(crossingValues(model, *graph, cutOf(model, *graph)));
    Types crossingTypes;
    for (const VARP& value : crossing) crossingTypes.push_back(declaredType(value));
    if (trunks.empty()) {
      names = distinctNames(crossing, "features");
      types = crossingTypes;
    }
    if (crossingTypes != types) return {};
    trunks.push_back(record(inputs, crossing));
    rests.push_back(record(crossing, variables(graph->program.outputs)));
  }
  ModelParts parts = {moduleLike(module, partOf(model, model.inputNames, names, std::move(trunks))),
                      moduleLike(module, partOf(model, names, model.outputNames, std::move(rests)))};
  return parts;
}

}  // namespace

ModelParts splitAt(const PipelineModule& model, const std::vector<std::string>& tensors) {
  if (tensors.empty()) fail("splitAt: name at least one tensor");
  ModelParts parts = split(model, [&](const Model& whole, const ModelGraph& graph) {
    Cut cut{.chosen = valuesNamed(whole, graph, tensors),
            .late = std::vector<bool>(graph.program.values.size())};
    for (const ValueId id : cut.chosen) cut.late[id] = true;
    cut.late = downstreamOf(graph.program, std::move(cut.late));
    return cut;
  });
  if (!parts.trunk) fail("splitAt: other tensors would cross the cut in training than in eval mode");
  return parts;
}

ModelParts splitFrozen(const PipelineModule& model) {
  ModelParts parts = split(model, [](const Model& whole, const ModelGraph& graph) {
    const Program& program = graph.program;
    Cut cut{.late = fromParameters(whole, graph, true)};
    std::vector<bool> isDropped(program.values.size());
    for (const Instruction& step : program.instructions) {
      const bool isView = infoOf(step.op).opClass == OpClass::View;
      if (step.op != Op::Dropout && !(isView && isDropped[step.inputs[0]])) continue;
      isDropped[step.outputs[0]] = cut.late[step.outputs[0]] = true;
    }
    return cut;
  });
  if (parts.trunk && !parts.trunk->parameters().empty()) return parts;
  return {nullptr, moduleLike(model, model.model())};
}

}  // namespace lz
