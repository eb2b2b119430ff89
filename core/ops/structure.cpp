// The ops that make up a graph's structure, and ops that users define.
#include "core/ops/custom.hpp"
#include "core/ops/families.hpp"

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

Types customKernelTypes(const Signature& in) {
  Types inputs;
  for (const Type* type : in.inputs) inputs.push_back(*type);
  return customKernelOf(in.attributes).resultTypes(inputs);
}

/// Operands: the composition's results, then its inputs.
Types customGradientTypes(const Signature& in) {
  customKernelOf(in.attributes);
  Types types;
  for (const Type* type : in.inputs.first(in.attributes.integer("results"))) types.push_back(*type);
  return types;
}

/// "written" lists the inputs that are buffers; their next contents follow the "results" proper.
std::vector<Effect> callEffects(const Attributes& attributes) {
  std::vector<Effect> effects;
  auto output = static_cast<int>(attributes.integer("results"));
  for (const int64_t input : attributes.ints("written"))
    effects.push_back({static_cast<int>(input), output++});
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
      {Op::Chunked, "chunked", Internal},
      {Op::Banded, "banded", Internal},
      {Op::LiveRows, "live_rows", Internal},
      {Op::CachedAttention, "cached_attention", Internal},
      {.op = Op::Call, .name = "call", .opClass = Internal, .effects = callEffects},
      {Op::StopGradient, "stopGradient", View, 1, 1, sameAsInput},
      {Op::Grad, "grad", Staged, 3, kAnyCount, gradTypes},
      {Op::CustomGradient, "customGradient", Composite, 1, kAnyCount, customGradientTypes},
      {Op::CustomKernel, "customKernel", Kernel, 0, kAnyCount, customKernelTypes},
  };
}

}  // namespace lz
