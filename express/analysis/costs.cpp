// Counts a model's ops and arithmetic, and times its calls.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "core/einsum.hpp"
#include "core/message.hpp"
#include "express/analysis/unrolled_call.hpp"
#include "lazulite/analysis.hpp"
#include "lazulite/grad.hpp"

namespace lz {
namespace {

Shape usualShape(const Type& type) {
  Shape shape = type.shape;
  const bool isImage = type.rank() == 4 && isFloating(type.dtype);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (shape[axis] != kFree) continue;
    shape[axis] = axis == 0 ? 1 : !isImage ? 32 : axis == 1 && shape[3] != 3 ? 3 : 224;
  }
  return shape;
}

Tensor madeUp(const std::string& name, const Type& type, std::mt19937& random) {
  Tensor contents(DType::Float32, type.shape);
  const bool isOnes = name.find("mask") != std::string::npos || (!isFloating(type.dtype) && type.rank() < 2);
  std::normal_distribution<float> normal;
  for (float& element : contents.mutableValues<float>()) {
    element = isOnes ? 1 : isFloating(type.dtype) ? normal(random) : static_cast<float>(random() % 2);
  }
  return contents.to(type.dtype);
}

int64_t multiplyAddsOf(const Instruction& instruction, const VARPS& values) {
  const auto in = [&](size_t index) { return values[instruction.inputs[index]]; };
  const auto perRow = [](const VARP& x) { return x.count() / std::max<int64_t>(x.size(0), 1); };
  const VARP& result = values[instruction.outputs[0]];
  switch (instruction.op) {
    case Op::MatMul:
      return result.count() * in(0).size(instruction.attributes.flag("transpose_a") ? -2 : -1);
    case Op::Conv:
      return result.count() * perRow(in(1));
    case Op::ConvInputGradient:
      return in(0).count() * perRow(in(1));
    case Op::Attention:
      return result.count() / std::max<int64_t>(result.size(-1), 1) * in(1).size(-2) *
             (in(0).size(-1) + in(2).size(-1));
    case Op::Recurrent:
      return in(0).count() * in(1).size(1);
    case Op::Einsum: {
      if (instruction.inputs.size() != 2) return 0;
      const EinsumEquation equation(instruction.attributes.text("equation"), {in(0).shape(), in(1).shape()});
      Ints indices = equation.operands[0];
      indices.insert(indices.end(), equation.operands[1].begin(), equation.operands[1].end());
      std::sort(indices.begin(), indices.end());
      indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
      return elementCount(equation.shapeOf(indices));
    }
    default:
      return 0;
  }
}

double secondsOfCall(PipelineModule& model, const NamedVariables& inputs) {
  const GradMode noGradients(false);
  const auto start = std::chrono::steady_clock::now();
  read(model.forwardByName(inputs));
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

int64_t latestArenaBytes(const PipelineModule& model) {
  return (model.executor() ? model.executor() : Executor::global())->statistics().arenaBytes;
}

}  // namespace

NamedVariables sampleInputs(const PipelineModule& model, NamedVariables given,
                            const std::map<std::string, Shape>& shapes) {
  const ModuleInfo info = model.info();
  for (const auto& [name, shape] : shapes) {
    // For the call to refuse, with the list of what it expects.
    const auto isIt = [&](const Named<Type>& each) { return each.name == name; };
    if (std::none_of(info.inputs.begin(), info.inputs.end(), isIt))
      given.push_back({name, constant(Tensor::scalar(0, DType::Float32))});
  }
  std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same numbers every time
  for (const Named<Type>& declared : info.inputs) {
    const std::string& name = declared.name;
    const auto asked = shapes.find(name);
    if (std::any_of(given.begin(), given.end(), [&](const Named<VARP>& each) { return each.name == name; })) {
      if (asked != shapes.end()) fail("the input \"", name, "\" is given both contents and a shape");
    } else if (asked != shapes.end() || !info.metadata.contains("lazulite.default." + name)) {
      const Type type{declared.value.dtype,
                      asked != shapes.end() ? asked->second : usualShape(declared.value)};
      given.push_back({name, constant(madeUp(name, type, random))});
    }
  }
  return given;
}

std::map<std::string, int64_t> countOps(const PipelineModule& model) {
  const Model graphs = model.model();
  std::map<std::string, int64_t> counts;
  std::vector<const Program*> programs = {&graphs.eval.program};
  while (!programs.empty()) {
    const Program& program = *programs.back();
    programs.pop_back();
    for (const Instruction& instruction : program.instructions) {
      ++counts[labelOf(instruction)];
      for (const Attribute& attribute : instruction.attributes.all()) {
        if (const auto* nested = std::get_if<ProgramPtr>(&attribute.value)) programs.push_back(nested->get());
      }
    }
  }
  return counts;
}

Costs costsOf(PipelineModule& model, const NamedVariables& inputs) {
  Costs costs;
  const UnrolledCall call(model, inputs);
  for (const Instruction& instruction : call.program().instructions)
    costs.flops += 2 * multiplyAddsOf(instruction, call.values);
  secondsOfCall(model, inputs);
  costs.arenaBytes = latestArenaBytes(model);
  return costs;
}

Timing timeModel(PipelineModule& model, const NamedVariables& inputs, const TimingOptions& options) {
  Timing timing{.firstCall = secondsOfCall(model, inputs)};
  std::vector<double> times;
  for (double total = 0; times.empty() || std::ssize(times) < options.runs || total < options.seconds;) {
    total += times.emplace_back(secondsOfCall(model, inputs));
  }
  std::sort(times.begin(), times.end());
  timing.runs = std::ssize(times);
  timing.fastest = times[0];
  timing.median = times[times.size() / 2];
  timing.percentile99 = times[times.size() * 99 / 100];
  timing.arenaBytes = latestArenaBytes(model);
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  timing.peakBytes = usage.ru_maxrss * 1024;
  if (!options.profile) return timing;

  Profiler profiler;
  for (int64_t run = 0; run < timing.runs; ++run) secondsOfCall(model, inputs);
  profiler.stop();
  timing.profile = profiler.rows();
  for (ProfileRow& row : timing.profile) {
    row.calls /= timing.runs;
    row.seconds /= static_cast<double>(timing.runs);
  }
  return timing;
}

}  // namespace lz
