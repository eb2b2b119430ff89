// Shape rules of the recurrent ops.
#include "core/message.hpp"
#include "core/ops/array_rows.hpp"
#include "core/ops/network.hpp"
#include "core/passes/keep_sequences_together.hpp"
#include "core/recurrence.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

// The type of each of `Recurrence::Input`.
Types operandTypes(const Signature& in) {
  requireWideFloat(in[0], "the input");
  choiceOf(in.attributes, "cell", RecurrentCell::Relu);
  if (in[0].rank() != 3 || in[1].rank() != 2) {
    fail<ShapeError>(
        "the input must be [time, batch, features] and the hidden weight a matrix, but their ranks are ",
        in[0].rank(), " and ", in[1].rank());
  }
  const Recurrence recurrence(in.attributes);
  const DType dtype = in[0].dtype;
  const int64_t steps = in[0].shape[0];
  const int64_t batch = in[0].shape[1];
  const int64_t hidden = in[1].shape[1];
  const int64_t gates = elementCount({recurrence.gates(), hidden});
  const Type state{dtype, {batch, hidden}};
  const Type sequence{dtype, {steps, batch, hidden}};
  return {{dtype, {steps, batch, gates}},
          {dtype, {gates, hidden}},
          {dtype, {gates}},
          state,
          state,
          {DType::Int64, {batch}},
          sequence,
          state,
          state,
          sequence,
          {dtype, {steps, batch, elementCount({recurrence.savedVectors(), hidden})}}};
}

void requireOperand(const Type& given, const Types& expected, size_t input) {
  constexpr const char* kRoles[] = {"the product with the input weight",
                                    "the hidden weight",
                                    "the hidden bias",
                                    "the first hidden state",
                                    "the first cell state",
                                    "the lengths"};
  requireType(given, expected[input], input < std::size(kRoles) ? kRoles[input] : "an operand");
}

Types recurrentTypes(const Signature& in) {
  const Types expected = operandTypes(in);
  std::vector<size_t> inputs = {Recurrence::kGates, Recurrence::kWeight};
  for (size_t i = 0; i < std::size(Recurrence::kOptional); ++i) {
    if (in.attributes.flag(Recurrence::kOptional[i])) inputs.push_back(Recurrence::kBias + i);
  }
  if (inputs.size() != in.size()) fail("expected ", inputs.size(), " operands, but got ", in.size());
  for (size_t i = 1; i <= in.size(); ++i) requireOperand(in[i % in.size()], expected, inputs[i % in.size()]);
  return {expected[Recurrence::kOutputGradient], expected[Recurrence::kHidden], expected[Recurrence::kCell]};
}

Types fusedOperandTypes(const Signature& in) {
  Types expected = operandTypes(in);
  requireType(in[0], {DType::Float32, in[0].shape}, "the input");
  if (in.attributes.has(kBySequence)) fail("only a plan may have the attribute \"", kBySequence, "\"");
  if (in[0].count() == 0) fail<ShapeError>("the fused kernel takes no empty input");
  for (size_t i = 0; i < in.size(); ++i) requireOperand(in[i], expected, i);
  return expected;
}

Types fusedRecurrentTypes(const Signature& in) {
  const Types types = fusedOperandTypes(in);
  return {types.begin() + Recurrence::kOutputGradient, types.end()};
}

Types recurrentGradientTypes(const Signature& in) {
  const Types types = fusedOperandTypes(in);
  return {types.begin(), types.begin() + Recurrence::kLengths};
}

}  // namespace

OpRows recurrentOps() {
  return {
      {Op::Recurrent, "recurrent", OpClass::Composite, 2, 6, recurrentTypes},
      {Op::FusedRecurrent, "fused_recurrent", OpClass::Kernel, 6, 6, fusedRecurrentTypes},
      {Op::RecurrentGradient, "recurrent_gradient", OpClass::Kernel, 11, 11, recurrentGradientTypes},
  };
}

}  // namespace lz
