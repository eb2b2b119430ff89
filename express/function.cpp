#include "express/function.hpp"

#include <algorithm>

#include "core/fork_safe_mutex.hpp"
#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "express/graph/replay.hpp"
#include "express/graph/values.hpp"

namespace lz {
namespace {

/// Follows which values of a program come from the inputs' contents rather than from their shapes alone.
class DataFlow {
 public:
  /// Whether expanding the program needs the inputs' contents, or must happen anew for each call.
  bool needsData = false;

  // NOLINTBEGIN(misc-no-recursion): as deep as control flow nests
  void follow(const Program& program, const std::vector<bool>& inputs, bool nested) {
    std::vector<bool> fromData(program.values.size());
    for (size_t i = 0; i < std::min(inputs.size(), program.inputs.size()); ++i)
      fromData[program.inputs[i]] = inputs[i];
    for (const Instruction& instruction : program.instructions) {
      std::vector<bool> operands;
      for (const ValueId id : instruction.inputs) operands.push_back(fromData[id]);
      const bool random = isRandom(instruction.op, instruction.attributes);
      const bool any = random || std::count(operands.begin(), operands.end(), true) > 0;
      const auto sizeOperands =
          std::min<ptrdiff_t>(instruction.attributes.operandCount(), std::ssize(operands));
      needsData |= std::count(operands.end() - sizeOperands, operands.end(), true) > 0;
      needsData |= nested && (random || !effectsOf(instruction.op, instruction.attributes).empty());
      if (infoOf(instruction.op).opClass == OpClass::Staged) followStaged(instruction, operands, any);
      for (const ValueId id : instruction.outputs) fromData[id] = any && instruction.op != Op::ShapeOf;
    }
  }

 private:
  void followStaged(const Instruction& instruction, const std::vector<bool>& operands, bool any) {
    if (instruction.op == Op::If && !operands.empty() && !operands[0]) {
      for (const char* branch : {"then", "else"}) {
        follow(*instruction.attributes.program(branch), {operands.begin() + 1, operands.end()}, true);
      }
    } else if (instruction.op == Op::Scan) {
      follow(*instruction.attributes.program("body"), std::vector<bool>(operands.size(), true), true);
    } else if (instruction.op != Op::ShapeOf && instruction.op != Op::Grad) {
      needsData |= any || instruction.op == Op::While || instruction.op == Op::If;
    }
  }
  // NOLINTEND(misc-no-recursion)
};

}  // namespace

Function::Function(Program program) : program_(std::move(program)) {
  DataFlow flow;
  flow.follow(program_, std::vector<bool>(program_.inputs.size(), true), false);
  dependsOnData_ = flow.needsData;

  std::vector<bool> written(program_.values.size());
  for (const Instruction& instruction : program_.instructions) {
    randomOps_ += isRandom(instruction.op, instruction.attributes) ? 1 : 0;
    for (const Effect& effect : effectsOf(instruction.op, instruction.attributes)) {
      written[instruction.inputs.at(effect.input)] = true;
    }
  }
  for (size_t i = 0; i < program_.inputs.size(); ++i) {
    if (written[program_.inputs[i]]) writtenInputs_.push_back(static_cast<int64_t>(i));
  }
}

VARPS Function::call(const VARPS& inputs) const {
  if (dependsOnData_ || program_.outputs.empty() || context().recording ||
      std::any_of(inputs.begin(), inputs.end(), isSymbolic)) {
    return replay(program_, inputs);
  }
  const Attributes attributes = {{"function", ExtensionPtr(shared_from_this())},
                                 {"results", program_.outputs.size()},
                                 {"written", writtenInputs_}};
  Types types = resultTypes(inputs);
  VARPS outputs = outputsOf(makeValue(Op::Call, inputs, attributes, std::move(types),
                                      randomOps_ > 0 ? drawKeys(randomOps_) : VARP()));
  outputs.resize(program_.outputs.size());
  return outputs;
}

VARPS Function::expand(const VARPS& operands) const {
  const VARPS inputs(operands.begin(), operands.end() - (randomOps_ > 0 ? 1 : 0));
  const VARPS variables = replayValues(program_, inputs, randomOps_ > 0 ? operands.back() : VARP(), false);
  VARPS outputs;
  for (const ValueId id : program_.outputs) outputs.push_back(variables[id]);
  for (const int64_t input : writtenInputs_) outputs.push_back(variables[program_.inputs[input]]);
  return outputs;
}

Types Function::resultTypes(const VARPS& operands) const {
  constexpr size_t kMostRememberedShapes = 1024;
  Hasher hasher;
  for (const VARP& operand : operands) hasher.addType(declaredType(operand));
  const Digest key = hasher.digest();
  Lock lock(LockRank::Plans);
  if (const auto known = resultTypes_.find(key); known != resultTypes_.end()) return known->second;
  lock.unlock();

  const BuildAs scope(Precision::Float32, context().executor);
  VARPS placeholders;
  for (const VARP& operand : operands) {
    placeholders.push_back(placeholder(declaredType(operand), true));
    // A shape error names the weight that does not fit.
    if (operand.kind() == Kind::Parameter) placeholders.back().setName(operand.name());
  }
  if (randomOps_ > 0) placeholders.push_back(placeholder({DType::Int64, {}}, false));
  Types types;
  for (const VARP& output : expand(placeholders)) types.push_back(declaredType(output));

  lock.lock();
  if (resultTypes_.size() == kMostRememberedShapes) resultTypes_.clear();
  resultTypes_.emplace(key, types);
  return types;
}

const Function& functionOf(const Attributes& attributes) {
  return dynamic_cast<const Function&>(*attributes.extension("function"));
}

}  // namespace lz
