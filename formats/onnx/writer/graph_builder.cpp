// Walks a program, and hands each instruction to its converter.
#include "formats/onnx/writer/graph_builder.hpp"

#include <algorithm>
#include <deque>
#include <utility>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/op_rules.hpp"
#include "express/recording.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::onnx_writer {
namespace {

constexpr size_t kLargestSharedConstant = 256;
/// Enough for a scale for each channel.
constexpr size_t kLargestFoldedView = 64 << 10;

const Converter* converterOf(Op op) {
  static const std::map<Op, Converter> kTable = [] {
    std::map<Op, Converter> table;
    for (const auto family : {elementwiseConverters, arrayConverters, layerConverters, poolConverters,
                              resamplingConverters, attentionConverters, recurrentConverters, lossConverters,
                              controlFlowConverters, quantizedConverters}) {
      for (const Converter& row : family()) table.emplace(row.op, row);
    }
    return table;
  }();
  const auto found = kTable.find(op);
  return found == kTable.end() ? nullptr : &found->second;
}

DType dtypeToRunIn(DType dtype, Dtypes taken) {
  if (taken == Dtypes::All) return dtype;
  if (isFloating(dtype)) return dtype == DType::BFloat16 ? DType::Float32 : dtype;
  if (dtype == DType::UInt64 && taken == Dtypes::Ordered) return dtype;
  return byteSize(dtype) == 8 || dtype == DType::UInt32 ? DType::Int64 : DType::Int32;
}

std::vector<Known> resultsOf(const Step& step) {
  const std::vector<Known> inputs(step.operands.begin(),
                                  step.operands.begin() + static_cast<ptrdiff_t>(step.inputCount()));
  return knownResults(step.op, step.attributes, inputs);
}

/// An op without a converter is written as its decomposition, which sees fixed shapes.
Wires convertWithoutRow(const Step& step) {
  if (rulesOf(step.op).decompose == nullptr || infoOf(step.op).opClass == OpClass::Staged ||
      isRandom(step.op, step.attributes)) {
    return step.refuse();
  }
  const auto isFree = [](const Carried& operand) { return !isFixed(operand.type.shape); };
  const auto isOpen = [](const Attribute& attribute) { return hasUnknown(attribute.value); };
  const bool needsSizes = infoOf(step.op).opClass != OpClass::Elementwise;
  if ((needsSizes && std::any_of(step.operands.begin(), step.operands.end(), isFree)) ||
      std::any_of(step.attributes.all().begin(), step.attributes.all().end(), isOpen)) {
    return step.refuse("with free dimensions");
  }
  return step.decompose();
}

Wires convertStep(const Step& step) {
  const Converter* converter = converterOf(step.op);
  if (converter == nullptr) return convertWithoutRow(step);
  if (converter->dtypes == Dtypes::All) return converter->convert(step);
  const size_t first = step.op == Op::Where ? 1 : 0;
  const DType narrow = step.type(first).dtype;
  const DType wide = dtypeToRunIn(narrow, converter->dtypes);
  if (wide == narrow) return converter->convert(step);

  Step widened = step;
  for (size_t i = first; i < step.inputCount(); ++i) {
    if (step.type(i).dtype != narrow) continue;
    widened.operands[i] = {{{wide, step.type(i).shape}}, step.builder.cast(step.input(i), narrow, wide)};
    widened.feeders[i] = nullptr;
  }
  widened.results.clear();
  for (const Known& result : resultsOf(widened)) widened.results.push_back(result.type);
  Wires wires = converter->convert(widened);
  for (size_t i = 0; i < wires.size(); ++i) {
    if (wires[i]) wires[i] = step.builder.cast(wires[i], widened.results[i].dtype, step.results[i].dtype);
  }
  return wires;
}

/// Sizes that are known, and small constants that are only rearranged, are written as constants: runtimes and
/// shape inference want them so. Empty for any other result.
Tensor constantResultOf(const Step& step, const Known& result) {
  const Type& type = result.type;
  if (result.isComplete()) return Tensor::from(result.elements.value_or(Ints()), type.shape).to(type.dtype);
  const bool isView = infoOf(step.op).opClass == OpClass::View;
  const bool keepsOrder = isView || (step.op == Op::Concat && type.rank() == 1);
  if (!keepsOrder || !isFixed(type.shape) ||
      type.bytes() > (isView ? kLargestFoldedView : kLargestSharedConstant))
    return {};
  Tensor joined(type);
  auto* next = static_cast<std::byte*>(joined.mutableData());
  for (size_t i = 0; i < step.inputCount(); ++i) {
    const Tensor& part = step.operands[i].contents;
    if (!part) return {};
    next = std::copy_n(static_cast<const std::byte*>(part.data()), part.bytes(), next);
  }
  return joined;
}

Tensor tensorOf(const AttributeValue& numbers) {
  if (const auto* list = std::get_if<Ints>(&numbers)) return Tensor::from(*list, {std::ssize(*list)});
  if (const auto* real = std::get_if<double>(&numbers)) return Tensor::scalar(*real, DType::Float64);
  return Tensor::scalar(std::get<int64_t>(numbers), DType::Int64);
}

Wires wiresOf(const Values& values) {
  Wires wires;
  for (const Carried& value : values) wires.push_back(value.wire);
  return wires;
}

}  // namespace

Wire GraphBuilder::newWire() {
  valueNames_.emplace_back();
  return {static_cast<int>(valueNames_.size()) - 1};
}

Wires GraphBuilder::addWithOutputs(std::string_view type, Wires inputs, size_t outputs, Settings settings) {
  Wires wires(outputs);
  for (Wire& wire : wires) wire = newWire();
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  scope_.graph.nodes.push_back({std::string(type), std::move(inputs), wires, std::move(settings)});
  return wires;
}

Wire GraphBuilder::add(std::string_view type, Wires inputs, Settings settings) {
  return addWithOutputs(type, std::move(inputs), 1, std::move(settings))[0];
}

Carried GraphBuilder::constant(const Tensor& contents) {
  Wire unshared;
  Wire& wire =
      contents.bytes() > kLargestSharedConstant
          ? unshared
          : scope_.constants[toString(contents.type())
                                 .append(static_cast<const char*>(contents.data()), contents.bytes())];
  if (!wire) wire = add("Constant", {}, {{"value", contents}});
  return {knownOf(contents), wire, contents};
}

Wire GraphBuilder::scalar(Scalar value, DType dtype) { return constant(Tensor::scalar(value, dtype)).wire; }

Wire GraphBuilder::integers(const Ints& values) { return constant(tensorOf(values)).wire; }

Wire GraphBuilder::cast(Wire wire, DType from, DType to) {
  return from == to ? wire : add("Cast", {wire}, {{"to", to}});
}

Wire GraphBuilder::castToFloat(const Carried& integers, DType to) {
  const Wire wire = cast(integers.wire, integers.type.dtype, to);
  castIntegers_[wire.id] = integers;
  return wire;
}

Carried GraphBuilder::beforeCast(const Carried& value) const {
  const auto found = castIntegers_.find(value.wire.id);
  return found == castIntegers_.end() ? value : found->second;
}

Values GraphBuilder::convert(const Program& program, const Values& inputs) {
  Values values(program.values.size());
  for (size_t id = 0; id < values.size(); ++id) {
    if (program.values[id].constant) values[id] = constant(program.values[id].constant);
  }
  for (size_t i = 0; i < inputs.size(); ++i) values[program.inputs[i]] = inputs[i];

  const std::vector<int> uses = useCountsOf(program);
  std::deque<Step> steps;
  std::vector<const Step*> feeders(values.size());
  for (const Instruction& instruction : program.instructions) {
    Step& step =
        steps.emplace_back(Step{.builder = *this, .op = instruction.op, .recorded = instruction.attributes});
    for (const ValueId id : instruction.inputs) {
      step.operands.push_back(values[id]);
      step.feeders.push_back(feeders[id]);
    }
    step.attributes =
        withKnownOperands(step.recorded, std::vector<Known>(step.operands.begin(), step.operands.end()));
    const std::vector<Known> results = resultsOf(step);
    for (size_t i = 0; i < results.size(); ++i) {
      step.results.push_back(results[i].type);
      step.uses.push_back(uses[instruction.outputs[i]]);
    }

    const Tensor fixed = results.size() == 1 ? constantResultOf(step, results[0]) : Tensor();
    const Wires wires = fixed ? Wires{constant(fixed).wire} : convertStep(step);
    for (size_t i = 0; i < wires.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      values[id] = {results[i], wires[i], fixed};
      if (i == 0 && uses[id] == 1) feeders[id] = &step;
      if (wires[i] && valueNames_[wires[i].id].empty()) valueNames_[wires[i].id] = program.values[id].name;
    }
  }
  Values outputs;
  for (const ValueId id : program.outputs) outputs.push_back(values[id]);
  return outputs;
}

Values GraphBuilder::lower(const Values& inputs, const std::function<VARPS(const VARPS&)>& build) {
  const RecordingScope recordingScope;
  VARPS standIns;
  for (const Carried& value : inputs) standIns.push_back(input(value.type.shape, value.type.dtype));
  return convert(record(standIns, build(standIns)).program, inputs);
}

std::shared_ptr<Graph> GraphBuilder::nested(const Types& inputs,
                                            const std::function<Values(const Values&)>& build) {
  Scope outer = std::exchange(scope_, {});
  Values arguments;
  for (const Type& type : inputs) {
    arguments.push_back({{type}, newWire()});
    scope_.graph.inputs.push_back({arguments.back().wire, type});
  }
  try {
    // An output must be made inside, and be no other output.
    for (const Carried& result : build(arguments)) {
      const Wire wire = add("Identity", {result.wire});
      scope_.graph.outputs.push_back({wire, result.type});
    }
  } catch (...) {
    scope_ = std::move(outer);
    throw;
  }
  return std::make_shared<Graph>(std::exchange(scope_, std::move(outer)).graph);
}

const Step* Step::feeder(size_t index, Op maker) const {
  const Step* step = index < feeders.size() ? feeders[index] : nullptr;
  return step != nullptr && step->op == maker ? step : nullptr;
}

int Step::axis() const { return normalizeAxis(attributes.integer("axis"), type(0).rank()); }

Wire Step::wireOf(std::string_view name) const {
  if (isKnown(name)) return builder.constant(tensorOf(*attributes.find(name))).wire;
  const int index = std::get<FromOperand>(*recorded.find(name)).index;
  return builder.cast(input(index), type(index).dtype, DType::Int64);
}

VARP Step::variableOf(std::string_view name, const VARPS& standIns) const {
  if (isKnown(name)) return literal(tensorOf(*attributes.find(name)));
  const VARP& supplied = standIns[std::get<FromOperand>(*recorded.find(name)).index];
  return isFloating(supplied.dtype()) ? supplied : lz::cast(supplied, DType::Int64);
}

Wire Step::add(std::string_view type, Wires inputs, Settings settings) const {
  return builder.add(type, std::move(inputs), std::move(settings));
}

Wires Step::lower(const std::function<VARPS(const VARPS&)>& build) const {
  return wiresOf(builder.lower(operands, build));
}

Wire Step::compute(const std::function<VARP(const VARPS&)>& build) const {
  return lower([&](const VARPS& in) { return VARPS{build(in)}; })[0];
}

Wires Step::decompose() const {
  return lower([&](VARPS in) {
    in.resize(inputCount());
    return rulesOf(op).decompose(in, attributes);
  });
}

Wires Step::refuse(std::string_view detail) const {
  builder.refuse(message(infoOf(op).name, detail.empty() ? "" : " ", detail));
  return builder.addWithOutputs("Refused", {}, results.size());
}

VARP sizeOf(const VARP& x, int64_t axis) {
  const int at = normalizeAxis(axis, x.rank());
  const int64_t size = declaredType(x).shape[at];
  return size == kFree ? slice(shapeOf(x), 0, at, at + 1) : literal(tensorOf(Ints{size}));
}

VARP countTo(const VARP& count) { return apply(Op::Iota, {reshape(count, {})}, {{"count", FromOperand{0}}}); }

Ints axesFrom(int64_t first, int rank) {
  Ints axes = allAxes(rank);
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

}  // namespace lz::onnx_writer
