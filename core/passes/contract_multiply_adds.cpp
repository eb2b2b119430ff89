// a * b + c as one op.
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"

namespace lz {

Program contractMultiplyAdds(Program program) {
  const std::vector<int> uses = useCountsOf(program);
  Rewriter rewriter(program);
  rewriter.run([&](Instruction& sum) {
    if (sum.op != Op::Add) return true;
    const Type& type = program.typeOf(sum.outputs[0]);
    // A 16-bit product is rounded before it is added.
    if (type.dtype != DType::Float32 && type.dtype != DType::Float64) return true;
    for (const int side : {1, 0}) {
      const ValueId term = sum.inputs[side];
      const Instruction* product = rewriter.producer(term, Op::Multiply);
      if (product == nullptr || uses[term] != 1 || program.typeOf(term) != type) continue;
      sum.op = Op::MulAdd;
      sum.inputs = {product->inputs[0], product->inputs[1], sum.inputs[1 - side]};
      break;
    }
    return true;
  });
  return program;
}

}  // namespace lz
