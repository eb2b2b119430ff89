// Branches and loops. Their result types come from running the shape rules of their nested programs.
#include <algorithm>
#include <unordered_map>

#include "core/message.hpp"
#include "core/ops/families.hpp"
#include "core/program.hpp"
#include "core/shape_math.hpp"
#include "core/supplied_attributes.hpp"

namespace lz {
namespace {

Types typesFrom(const Signature& in, size_t first) {
  Types types;
  for (const Type* type : in.inputs.subspan(first)) types.push_back(*type);
  return types;
}

/// A loop passes over its body until the sizes of its state settle, so the innermost of many loops could get
/// exponentially many passes. The outermost of these on a thread counts them.
class PassCounter {
 public:
  PassCounter() {
    if (outermost() == nullptr) outermost() = this;
  }
  ~PassCounter() {
    if (outermost() == this) outermost() = nullptr;
  }
  PassCounter(const PassCounter&) = delete;
  PassCounter& operator=(const PassCounter&) = delete;

  void count(const Program& body) {
    constexpr int kMostPasses = 256;
    if (++outermost()->passes_[&body] <= kMostPasses) return;
    fail("the sizes of the loops' states do not settle within the limit of ", kMostPasses,
         " passes over one body");
  }

 private:
  static PassCounter*& outermost() {
    thread_local PassCounter* counter = nullptr;
    return counter;
  }

  std::unordered_map<const Program*, int> passes_;
};

Types resultsOf(const Program& program, const Types& arguments) {
  if (program.inputs.size() != arguments.size()) {
    fail("a nested program takes ", program.inputs.size(), " values, not ", arguments.size());
  }
  Types types(program.values.size());
  for (size_t id = 0; id < types.size(); ++id) types[id] = program.values[id].constant.type();
  for (size_t i = 0; i < arguments.size(); ++i) types[program.inputs[i]] = arguments[i];
  for (const Instruction& instruction : program.instructions) {
    std::vector<const Type*> operands;
    for (const ValueId id : instruction.inputs) operands.push_back(&types[id]);
    const Attributes attributes = supplyAttributes(instruction.attributes, operands, [&](int index) {
      return program.values[instruction.inputs[index]].constant;
    });
    operands.resize(operands.size() - instruction.attributes.operandCount());
    Types results = inferTypes(instruction.op, attributes, operands);
    if (results.size() != instruction.outputs.size())
      fail(infoOf(instruction.op).name, " gives ", results.size(), " results");
    for (size_t i = 0; i < results.size(); ++i) types[instruction.outputs[i]] = std::move(results[i]);
  }
  Types results;
  for (const ValueId id : program.outputs) results.push_back(types[id]);
  return results;
}

void requirePredicate(const Type& type) {
  if (type.dtype != DType::Bool || (type.count() != 1 && type.count() != kFree)) {
    fail<TypeError>("the condition is ", type, " but must be one bool");
  }
}

/// The type that covers both.
Type eitherOf(Type a, const Type& b, std::string_view what) {
  if (a.dtype != b.dtype || a.rank() != b.rank()) {
    fail<TypeError>(what, " must agree in dtype and rank, but are ", a, " and ", b);
  }
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) a.shape[axis] = kFree;
  }
  return a;
}

/// Operands: the condition, then what the branches capture.
Types ifTypes(const Signature& in) {
  requirePredicate(in[0]);
  const size_t count = in.attributes.program("then")->outputs.size();
  const size_t otherCount = in.attributes.program("else")->outputs.size();
  if (count != otherCount) fail("the branches give ", count, " and ", otherCount, " results");
  std::vector<Types> branches;
  for (const std::string_view name : {"then", "else"}) {
    try {
      branches.push_back(resultsOf(*in.attributes.program(name), typesFrom(in, 1)));
    } catch (const ShapeError&) {
      // The condition often tests the very size that one branch needs.
      if (name == "else" && branches.empty()) throw;
    }
  }
  Types& types = branches.front();
  const Types& others = branches.back();
  for (size_t i = 0; i < types.size(); ++i) types[i] = eitherOf(types[i], others[i], "the branches' results");
  return types;
}

size_t countAttribute(const Signature& in, std::string_view name, size_t most) {
  const int64_t count = in.attributes.integer(name);
  if (count < 0 || static_cast<size_t>(count) > most) fail("\"", name, "\" is ", count, ", past ", most);
  return static_cast<size_t>(count);
}

/// The body gives the next state, then values to stack. A size that it changes becomes free in `arguments`.
Types loopTypes(const Signature& in, Types& arguments, int64_t steps) {
  const Program& body = *in.attributes.program("body");
  const size_t carried = countAttribute(in, "carried", std::min(in.size(), body.outputs.size()));
  Types types;
  PassCounter passes;
  for (bool changed = true; changed;) {
    passes.count(body);
    types = resultsOf(body, arguments);
    changed = false;
    for (size_t i = 0; i < carried; ++i) {
      types[i] = eitherOf(arguments[i], types[i], "the state before and after a step");
      changed |= types[i] != arguments[i];
      arguments[i] = types[i];
    }
  }
  for (size_t i = carried; i < types.size(); ++i) types[i].shape.insert(types[i].shape.begin(), steps);
  return types;
}

/// Operands: the state, then captures.
Types whileTypes(const Signature& in) {
  Types arguments = typesFrom(in, 0);
  Types types = loopTypes(in, arguments, kFree);
  const Types condition = resultsOf(*in.attributes.program("condition"), arguments);
  if (condition.size() != 1) fail("the condition gives ", condition.size(), " results, not one");
  requirePredicate(condition[0]);
  return types;
}

/// Operands: the state, the sequences, then captures.
Types scanTypes(const Signature& in) {
  const size_t carried = countAttribute(in, "carried", in.size());
  const size_t sequences = countAttribute(in, "sequences", in.size() - carried);
  if (sequences == 0) fail("it needs a sequence to scan");
  Types arguments = typesFrom(in, 0);
  int64_t steps = kFree;
  for (size_t i = carried; i < carried + sequences; ++i) {
    Shape& shape = arguments[i].shape;
    if (shape.empty() || !mayEqual(shape[0], steps)) {
      fail<ShapeError>("the sequences must share their first dimension, but have the shapes ",
                       in[carried].shape, " and ", shape);
    }
    steps = std::max(steps, shape[0]);
    shape.erase(shape.begin());
  }
  return loopTypes(in, arguments, steps);
}

}  // namespace

OpRows controlFlowOps() {
  return {
      {Op::If, "cond", OpClass::Staged, 1, kAnyCount, ifTypes},
      {Op::While, "whileLoop", OpClass::Staged, 1, kAnyCount, whileTypes},
      {Op::Scan, "scan", OpClass::Staged, 1, kAnyCount, scanTypes},
  };
}

}  // namespace lz
