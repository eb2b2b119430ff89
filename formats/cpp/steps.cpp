#include "formats/cpp/steps.hpp"

#include <algorithm>

#include "core/moves.hpp"

namespace lz::cpp {
namespace {

using LowerFunction = void (*)(Lowering&);

/// A step checks its loss before it writes anything.
void lowerPause(Lowering& lowering) {
  lowering.step.isPause = true;
  lowering.step.statements.push_back("if (!std::isfinite(*" + lowering.input(0) +
                                     ")) return Status::LossNotFinite;");
}

// clang-format off
LowerFunction loweringOf(Op op) {
  switch (op) {
    case Op::Pause: return lowerPause;
    case Op::Fused: return lowerFused;
    case Op::MatMul: return lowerMatMul;
    case Op::Conv: case Op::ConvInputGradient: return lowerConvolution;
    case Op::ConvWeightGradient: return lowerWeightGradient;
    case Op::MaxPool: case Op::MaxPoolGradient: case Op::AveragePool: case Op::AveragePoolGradient: return lowerPool;
    case Op::Resize: case Op::ResizeGradient: return lowerResize;
    case Op::CheckIndex: case Op::Take: case Op::TakeGradient: case Op::Put: return lowerRowLookup;
    case Op::Gather: case Op::Scatter: return lowerElementLookup;
    case Op::ArgMax: case Op::Cumulative: return lowerLines;
    case Op::RandomUniform: return lowerUniform;
    default: return std::ranges::count(opsThatMove(), op) > 0 && op != Op::BitCast ? lowerMoves : nullptr;
  }
}
// clang-format on

void lowerInstruction(Lowering& lowering) {
  const LowerFunction lower = loweringOf(lowering.op);
  const auto isEmpty = [](const Type& type) { return type.count() == 0; };
  if (lower != lowerMoves && std::ranges::any_of(lowering.inputs, isEmpty))
    lowering.refuse("of an empty tensor");
  if (lower == nullptr) lowering.refuse("");
  for (const Types* types : {&lowering.inputs, &lowering.outputs}) {
    for (const Type& type : *types) {
      if (elementTypeOf(type.dtype).empty()) throw NoKernel{message("any op on ", type.dtype)};
    }
  }
  lower(lowering);
}

}  // namespace

std::string Declarations::constant(const std::string& type, const std::string& initializer) {
  const auto [entry, isNew] = names_.try_emplace(type + initializer);
  if (isNew) {
    const bool isArray = type.ends_with("[]");
    const std::string element = type.substr(0, type.size() - (isArray ? 2 : 0));
    entry->second = message("k", element.substr(element.find_last_of(':') + 1), names_.size());
    text_ +=
        message("constexpr ", element, " ", entry->second, isArray ? "[]" : "", " = ", initializer, ";\n");
  }
  return entry->second;
}

Lowering::Lowering(Program& program, const Instruction& instruction, const std::vector<int>& uses,
                   Declarations& declarations)
    : op(instruction.op),
      attributes(instruction.attributes),
      declarations(declarations),
      step{instruction.inputs, {}, {}},
      program_(program) {
  for (const ValueId id : instruction.inputs) inputs.push_back(program.typeOf(id));
  for (const ValueId id : instruction.outputs) {
    // Only these two can leave an output out.
    const bool isOptional = op == Op::Split || (op == Op::MaxPool && !outputs.empty());
    outputs.push_back(program.typeOf(id));
    step.outputs.push_back(isOptional && uses[id] == 0 ? kNoValue : id);
  }
}

void Lowering::requireFloat32() const {
  if (inputs[0].dtype != DType::Float32) refuse(message("on ", inputs[0].dtype));
}

void Lowering::refuse(std::string_view circumstance) const {
  throw NoKernel{message(infoOf(op).name, circumstance.empty() ? "" : message(" (", circumstance, ")"))};
}

void Lowering::call(const std::string& file, const std::string& function, const Texts& arguments) {
  declarations.kernels.insert(file);
  step.statements.push_back(message(function, "(", joined(arguments), ");"));
}

void Lowering::callChecked(const std::string& file, const std::string& function, const Texts& arguments) {
  declarations.kernels.insert(file);
  step.statements.push_back(
      message("if (!", function, "(", joined(arguments), ")) return Status::IndexOutOfRange;"));
}

bool hasPortableKernel(Op op) { return loweringOf(op) != nullptr; }

std::vector<Step> stepsOf(Program& program, Declarations& declarations, Obstacles& obstacles) {
  const std::vector<int> uses = useCountsOf(program);
  std::vector<Step> steps;
  for (const Instruction& instruction : program.instructions) {
    if (instruction.op == Op::Reshape) continue;
    Lowering lowering(program, instruction, uses, declarations);
    const bool isEmpty =
        std::ranges::all_of(lowering.outputs, [](const Type& type) { return type.count() == 0; });
    try {
      if (!isEmpty || instruction.op == Op::Pause) lowerInstruction(lowering);
    } catch (const NoKernel& missing) {
      obstacles.insert(missing.what);
    }
    steps.push_back(std::move(lowering.step));
  }
  return steps;
}

}  // namespace lz::cpp
