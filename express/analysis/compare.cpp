// Pairs the tensors of two models, and finds the first pair that differs.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/message.hpp"
#include "express/analysis/unrolled_call.hpp"
#include "lazulite/analysis.hpp"

namespace lz {
namespace {

using Names = std::vector<std::string>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Difference differenceOf(std::string name, const Tensor& first, const Tensor& second, double tolerance) {
  Difference result{.name = std::move(name), .first = first.type(), .second = second.type()};
  double magnitude = 0;
  if (first.shape() == second.shape()) {
    const Tensor wideFirst = first.to(DType::Float64);
    const Tensor wideSecond = second.to(DType::Float64);
    const std::span<const double> a = wideFirst.values<double>();
    const std::span<const double> b = wideSecond.values<double>();
    for (size_t i = 0; i < a.size(); ++i) {
      if (std::isfinite(a[i])) magnitude = std::max(magnitude, std::abs(a[i]));
      if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
      result.absolute =
          std::max(result.absolute, std::isfinite(a[i] - b[i]) ? std::abs(a[i] - b[i]) : kInfinity);
    }
  } else {
    result.absolute = kInfinity;
  }
  result.relative = result.absolute == 0 ? 0 : result.absolute / magnitude;
  result.isWithinTolerance = result.relative <= (isFloating(first.dtype()) ? tolerance : 0);
  return result;
}

/// For each of `first`, its position in `second`: by name if they all are there.
std::vector<size_t> pairUp(const Names& first, const Names& second, std::string_view role) {
  std::vector<size_t> positions;
  for (const std::string& name : first)
    positions.push_back(std::find(second.begin(), second.end(), name) - second.begin());
  if (std::count(positions.begin(), positions.end(), second.size()) == 0) return positions;
  if (first.size() != second.size()) {
    fail("the models have ", first.size(), " and ", second.size(), " ", role,
         ", which their names do not pair up");
  }
  for (size_t i = 0; i < positions.size(); ++i) positions[i] = i;
  return positions;
}

/// An inner tensor, and the keys by which its counterpart is found.
struct Inner {
  ValueId id;
  std::string name;
  std::string op;
  Names weights;
  Names keys;
};

/// The ONNX writer numbers the tensors that have no name.
bool isMeaningful(const std::string& name) {
  return name.find_first_not_of("_0123456789") != std::string::npos;
}

std::vector<Inner> innerTensorsOf(const UnrolledCall& call, bool byPosition) {
  const Program& program = call.program();
  std::map<ValueId, std::string> weightNames;
  for (size_t i = 0; i < call.model.eval.slots.size(); ++i) {
    weightNames[program.inputs[call.model.eval.inputCount() + i]] =
        call.model.slots[call.model.eval.slots[i]].name;
  }
  std::vector<Inner> tensors;
  std::map<std::string, int> earlierUses;
  for (const Instruction& instruction : program.instructions) {
    Names weights;
    for (const ValueId id : instruction.inputs) {
      if (const auto found = weightNames.find(id); found != weightNames.end())
        weights.push_back(found->second);
    }
    // What is computed from one weight alone, such as its transpose, stands for that weight.
    if (weights.size() == 1 && instruction.inputs.size() == 1) {
      weightNames[instruction.outputs[0]] = weights[0];
      continue;
    }
    for (const ValueId id : instruction.outputs) {
      const std::string& name = program.values[id].name;
      Inner tensor{id, name.empty() ? message("#", tensors.size()) : name, labelOf(instruction), weights, {}};
      if (byPosition) tensor.keys.push_back(message("position ", tensors.size()));
      if (isMeaningful(name)) tensor.keys.push_back("name " + name);
      if (!weights.empty()) {
        const std::string use = message(tensor.op, " ", call.values[id].type(), " ", weights[0]);
        tensor.keys.push_back(message("use ", earlierUses[use]++, " ", use));
      }
      tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

void compareNodes(const UnrolledCall& a, const UnrolledCall& b, double tolerance, Comparison& comparison) {
  const std::vector<Instruction>& own = a.program().instructions;
  const std::vector<Instruction>& other = b.program().instructions;
  const auto isSameStep = [](const Instruction& x, const Instruction& y) {
    return x.op == y.op && x.inputs == y.inputs;
  };
  const bool byPosition = std::equal(own.begin(), own.end(), other.begin(), other.end(), isSameStep);
  std::map<std::string, ValueId> counterparts;
  for (const Inner& tensor : innerTensorsOf(b, byPosition)) {
    for (const std::string& key : tensor.keys) counterparts.emplace(key, tensor.id);
  }
  std::vector<Inner> paired;
  VARPS firsts;
  VARPS seconds;
  for (const Inner& tensor : innerTensorsOf(a, byPosition)) {
    const auto key = std::find_if(tensor.keys.begin(), tensor.keys.end(),
                                  [&](const auto& each) { return counterparts.contains(each); });
    if (key == tensor.keys.end()) continue;
    paired.push_back(tensor);
    firsts.push_back(a.values[tensor.id]);
    seconds.push_back(b.values[counterparts[*key]]);
  }
  comparison.nodesCompared = std::ssize(paired);
  const std::vector<Tensor> first = read(firsts);
  const std::vector<Tensor> second = read(seconds);
  for (size_t i = 0; i < paired.size() && !comparison.firstNode; ++i) {
    Difference difference = differenceOf(paired[i].name, first[i], second[i], tolerance);
    difference.op = paired[i].op;
    difference.weights = paired[i].weights;
    if (!difference.isWithinTolerance) comparison.firstNode = std::move(difference);
  }
}

std::vector<Tensor> outputsOf(const UnrolledCall& call) {
  VARPS outputs;
  for (const ValueId id : call.program().outputs) outputs.push_back(call.values[id]);
  return read(outputs);
}

}  // namespace

bool Comparison::outputsAgree() const {
  return std::all_of(outputs.begin(), outputs.end(),
                     [](const Difference& each) { return each.isWithinTolerance; });
}

Comparison compareModels(const PipelineModule& first, const PipelineModule& second,
                         const NamedVariables& inputs, double tolerance) {
  const UnrolledCall a(first, inputs);
  const Names secondInputs = second.inputNames();
  const std::vector<size_t> inputPlaces = pairUp(a.model.inputNames, secondInputs, "inputs");
  NamedVariables same;
  for (size_t i = 0; i < inputPlaces.size(); ++i)
    same.push_back({secondInputs[inputPlaces[i]], a.values[a.program().inputs[i]]});
  const UnrolledCall b(second, same);

  Comparison comparison;
  const std::vector<size_t> outputPlaces = pairUp(a.model.outputNames, b.model.outputNames, "outputs");
  compareNodes(a, b, tolerance, comparison);
  const std::vector<Tensor> own = outputsOf(a);
  const std::vector<Tensor> other = outputsOf(b);
  for (size_t i = 0; i < own.size(); ++i) {
    comparison.outputs.push_back(
        differenceOf(a.model.outputNames[i], own[i], other[outputPlaces[i]], tolerance));
  }
  const TensorMap otherWeights = second.stateDict();
  for (const ModelSlot& slot : a.model.slots) {
    const auto found = otherWeights.find(slot.name);
    if (found == otherWeights.end()) continue;
    Difference difference = differenceOf(slot.name, slot.value.read(), found->second, tolerance);
    if (!difference.isWithinTolerance) comparison.weights.push_back(std::move(difference));
  }
  return comparison;
}

}  // namespace lz
