// The ops that make up a graph's structure, control flow, and ops that users define.
#include "core/message.hpp"
#include "core/ops/custom.hpp"
#include "core/ops/families.hpp"
#include "core/program.hpp"

namespace lz {
namespace {

/// Operands: y, the seed, then the variables to differentiate by.
Types gradTypes(const Signature& in) {
  requireFloating(in[0], "the result");
  Types types;
  for (size_t i = 2; i < in.size(); ++i) {
    requireFloating(in[i], "a variable to differentiate by");
    types.push_back(in[i]);
  }
  return types;
}

/// The output types of a nested program, after checking how many inputs it takes.
Types resultsOf(const Signature& in, std::string_view name, size_t inputCount) {
  const Program& program = *in.attributes.program(name);
  if (program.inputs.size() != inputCount) {
    fail("its program \"", name, "\" takes ", program.inputs.size(), " values, not ", inputCount);
  }
  Types types;
  for (const ValueId output : program.outputs) types.push_back(program.typeOf(output));
  return types;
}

void requirePredicate(const Type& type) {
  if (type.dtype != DType::Bool || (type.count() != 1 && type.count() != kFree)) {
    fail<TypeError>("the condition is ", type, " but must be one bool");
  }
}

/// The type that covers both.
Type eitherOf(Type a, const Type& b, std::string_view what) {
  if (a.dtype != b.dtype || a.rank() != b.rank()) {
    fail<ShapeError>(what, " must agree in dtype and rank, but are ", a, " and ", b);
  }
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) a.shape[axis] = kFree;
  }
  return a;
}

/// Operands: the condition, then what the branches capture.
Types ifTypes(const Signature& in) {
  requirePredicate(in[0]);
  Types types = resultsOf(in, "then", in.size() - 1);
  const Types others = resultsOf(in, "else", in.size() - 1);
  if (types.size() != others.size()) fail("the branches give ", types.size(), " and ", others.size(), " results");
  for (size_t i = 0; i < types.size(); ++i) types[i] = eitherOf(types[i], others[i], "the branches' results");
  return types;
}

size_t countAttribute(const Signature& in, std::string_view name, size_t most) {
  const int64_t count = in.attributes.integer(name);
  if (count < 0 || static_cast<size_t>(count) > most) fail("\"", name, "\" is ", count, ", past ", most);
  return static_cast<size_t>(count);
}

/// Operands: the state, then captures. The body gives the next state, then values to stack.
Types loopTypes(const Signature& in, int64_t steps) {
  Types types = resultsOf(in, "body", in.size());
  const size_t carried = countAttribute(in, "carried", std::min(in.size(), types.size()));
  for (size_t i = 0; i < types.size(); ++i) {
    if (i < carried) {
      types[i] = eitherOf(types[i], in[i], "the state before and after a step");
    } else {
      types[i].shape.insert(types[i].shape.begin(), steps);
    }
  }
  return types;
}

Types whileTypes(const Signature& in) {
  const Types condition = resultsOf(in, "condition", in.size());
  if (condition.size() != 1) fail("the condition gives ", condition.size(), " results, not one");
  requirePredicate(condition[0]);
  return loopTypes(in, kFree);
}

/// As for a loop, with the sequences between the state and the captures.
Types scanTypes(const Signature& in) {
  const size_t carried = countAttribute(in, "carried", in.size());
  const size_t sequences = countAttribute(in, "sequences", in.size() - carried);
  if (sequences == 0) fail("it needs a sequence to scan");
  int64_t steps = kFree;
  for (size_t i = carried; i < carried + sequences; ++i) {
    if (in[i].rank() == 0 || (steps != kFree && in[i].shape[0] != kFree && in[i].shape[0] != steps)) {
      fail<ShapeError>("the sequences must share their first dimension, but have the shapes ",
                       in[carried].shape, " and ", in[i].shape);
    }
    steps = std::max(steps, in[i].shape[0]);
  }
  return loopTypes(in, steps);
}

Types customKernelTypes(const Signature& in) {
  Types inputs;
  for (const Type* type : in.inputs) inputs.push_back(*type);
  return customKernelOf(in.attributes).resultTypes(inputs);
}

/// Operands: the composition's results, then its inputs.
Types customGradientTypes(const Signature& in) {
  Types types(countAttribute(in, "results", in.size()));
  for (size_t i = 0; i < types.size(); ++i) types[i] = in[i];
  return types;
}

/// "written" lists the inputs that are buffers; their next contents follow the "results" proper.
std::vector<Effect> callEffects(const Attributes& attributes) {
  std::vector<Effect> effects;
  auto output = static_cast<int>(attributes.integer("results"));
  for (const int64_t input : attributes.ints("written")) effects.push_back({static_cast<int>(input), output++});
  return effects;
}

}  // namespace

const CustomKernelCode& customKernelOf(const Attributes& attributes) {
  return dynamic_cast<const CustomKernelCode&>(*attributes.extension("code"));
}

OpRows structureOps() {
  using enum OpClass;
  return {
      {Op::Slot, "slot", Internal},
      {Op::Version, "version", Internal},
      {Op::Literal, "literal", Internal},
      {Op::Placeholder, "placeholder", Internal},
      {Op::Pause, "pause", Internal},
      {Op::Fused, "fused", Internal},
      {.op = Op::Call, .name = "call", .opClass = Internal, .effects = callEffects},
      {Op::StopGradient, "stopGradient", View, 1, 1, sameAsInput},
      {Op::Grad, "grad", Staged, 3, kAnyCount, gradTypes},
      {Op::If, "cond", Staged, 1, kAnyCount, ifTypes},
      {Op::While, "whileLoop", Staged, 1, kAnyCount, whileTypes},
      {Op::Scan, "scan", Staged, 1, kAnyCount, scanTypes},
      {Op::CustomGradient, "customGradient", Composite, 1, kAnyCount, customGradientTypes},
      {Op::CustomKernel, "customKernel", Kernel, 0, kAnyCount, customKernelTypes},
  };
}

}  // namespace lz
