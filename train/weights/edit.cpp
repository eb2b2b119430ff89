#include "train/weights/edit.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/node.hpp"
#include "lazulite/grad.hpp"

namespace lz {

UsedWeight weightUsedBy(const VARP& result) {
  const Expr node = result.expr();
  const Op op = node.node()->op;
  const Attributes& attributes = node.attributes();
  const bool isTable = op == Op::Take && attributes.integer("axis") == 0;
  const bool isConvolution = op == Op::Conv;
  const bool isProduct = op == Op::MatMul && !attributes.flag("transpose_a");
  if (!isTable && !isConvolution && !isProduct) return {};

  VARP weight = node.input(isTable ? 0 : 1);
  if (!isConvolution && weight.rank() != 2) return {};
  bool byOutput = attributes.flag("transpose_b");
  for (; weight.node()->op == Op::Cast || (isProduct && weight.node()->op == Op::Transpose);
       weight = weight.expr().input(0)) {
    byOutput ^= weight.node()->op == Op::Transpose && weight.expr().attributes().ints("order") != Ints{0, 1};
  }
  const bool isNarrow = weight.node()->op == Op::UnpackWeight;
  const VARP stored = isNarrow ? weight.expr().input(0) : weight;
  if (stored.kind() != (isNarrow ? Kind::Buffer : Kind::Parameter)) return {};
  using enum WeightUse;
  return {stored,
          isTable         ? Table
          : isConvolution ? (attributes.integer("groups") == 1 ? Convolution : GroupedConvolution)
          : byOutput      ? Dense
                          : DenseByInput,
          declaredType(weight).shape, node.input(isTable ? 1 : 0)};
}

ModuleEdit::ModuleEdit(Module& owner)
    : owner_(owner),
      graph_(dynamic_cast<PipelineModule*>(&owner)),
      model_(graph_ ? graph_->model() : Model()),
      slots_(model_.slots) {}

void ModuleEdit::add(const std::string& name, const VARP& variable, bool persistent) {
  if (graph_) {
    slots_.push_back({.name = name, .value = variable.setName(name), .persistent = persistent});
  } else if (owner_.findVariable(name)) {
    owner_.setParameter(name, variable);
  } else if (variable.kind() == Kind::Parameter) {
    std::ignore = owner_.addParameter(name, variable);
  } else {
    std::ignore = owner_.addBuffer(name, variable, persistent);
  }
}

void ModuleEdit::remove(const std::string& name) {
  if (graph_) {
    std::erase_if(slots_, [&](const ModelSlot& slot) { return slot.name == name; });
  } else if (name == "weight") {
    owner_.setParameter(name, {});  // the layer's member goes on following the name
  } else {
    owner_.unregister(name);
  }
}

void ModuleEdit::addBeside(const std::string& like, std::string_view oldSuffix, std::string_view suffix,
                           const VARP& variable) {
  const auto renamed = [&](std::string_view name) {
    if (name.ends_with(oldSuffix)) name.remove_suffix(oldSuffix.size());
    return message(name, suffix);
  };
  if (!graph_) return add(renamed(like), variable);
  const auto place = std::ranges::find(slots_, like, &ModelSlot::name);
  ModelSlot slot = *place;
  slot.name = renamed(like);
  slot.value = variable.setName(slot.name);
  for (std::string& alias : slot.aliases) alias = renamed(alias);
  slots_.insert(place, std::move(slot));
}

void ModuleEdit::substitute(const VARP& variable, std::function<VARP()> expression) {
  substitutes_[variable.node().get()] = std::move(expression);
}

Recording rebuiltGraph(const Model& model, const ModelGraph& graph, const Substitutes& substitutes,
                       const GraphStep& step) {
  const RecordingScope recording;
  const GradMode gradMode(true);
  const Program& program = graph.program;
  VARPS values(program.values.size());
  for (size_t id = 0; id < values.size(); ++id) {
    if (const Value& value = program.values[id]; value.constant)
      values[id] = literal(value.constant).setName(value.name);
  }
  VARPS operands = symbolicOperands(model, graph);
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto substitute = substitutes.find(operands[i].node().get());
    values[program.inputs[i]] = substitute == substitutes.end() ? operands[i] : substitute->second();
  }
  const auto valuesOf = [&](const ValueIds& ids) {
    VARPS found;
    for (const ValueId id : ids) found.push_back(values[id]);
    return found;
  };
  for (const Instruction& instruction : program.instructions) {
    const PrecisionScope precision(instruction.precision);
    VARPS results = step(instruction, valuesOf(instruction.inputs));
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      if (results[i].kind() == Kind::Formula && !program.values[id].name.empty())
        results[i].setName(program.values[id].name);
      values[id] = results[i];
    }
  }
  operands.resize(graph.inputCount());
  return record(operands, valuesOf(program.outputs));
}

Recording ModuleEdit::rebuilt(const ModelGraph& graph, bool training, const GraphRule& rule) const {
  return rebuiltGraph(model_, graph, substitutes_,
                      [&](const Instruction& instruction, const VARPS& operands) {
                        VARPS results = applyAll(instruction.op, operands, instruction.attributes);
                        if (rule) results[0] = rule(results[0], training);
                        return results;
                      });
}

void ModuleEdit::commit(const GraphRule& rule) {
  if (!graph_) return;
  Model next = model_;
  next.slots = slots_;
  next.eval = bindToSlots(rebuilt(model_.eval, false, rule), next);
  if (model_.training) next.training = bindToSlots(rebuilt(*model_.training, true, rule), next);
  graph_->setModel(std::move(next));
}

void ModuleEdit::inspect(const std::function<void(const VARP&)>& visit) const {
  const GraphRule rule = [&](const VARP& result, bool) {
    visit(result);
    return result;
  };
  rebuilt(model_.eval, false, rule);
  if (model_.training) rebuilt(*model_.training, true, rule);
}

void editOwners(const WeightSites& sites,
                const std::function<GraphRule(ModuleEdit&, const WeightSites&)>& change) {
  for (auto first = sites.begin(); first != sites.end();) {
    const auto end =
        std::find_if(first, sites.end(), [&](const WeightSite& site) { return site.owner != first->owner; });
    ModuleEdit edit(*first->owner);
    edit.commit(change(edit, {first, end}));
    first = end;
  }
}

}  // namespace lz
