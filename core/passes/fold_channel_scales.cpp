// Batch-norm folding for inference, as algebra: (conv(x, w) + b) * s = conv(x, w * s) + b * s.
#include <unordered_map>

#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"

namespace lz {
namespace {

/// A value that is `contraction + shift`, where nothing else reads the contraction.
struct Shifted {
  Instruction contraction;
  ValueId shift = kNoValue;
};

class Folder {
 public:
  explicit Folder(Program& program)
      : program_(program),
        rewriter_(program),
        uses_(useCountsOf(program)),
        stable_(stableValuesOf(program)) {}

  void run() {
    rewriter_.run([&](const Instruction& instruction) {
      const Op op = instruction.op;
      if (op == Op::Conv || op == Op::MatMul) {
        const bool foldable = !isStable(instruction.inputs[0]) && isStable(instruction.inputs[1]) &&
                              program_.typeOf(instruction.outputs[0]).dtype == DType::Float32;
        if (foldable) track(instruction.outputs[0], instruction.outputs[0], {instruction});
      }
      if (op != Op::Add && op != Op::Subtract && op != Op::Multiply) return true;
      return !fold(instruction, 0) && (op == Op::Subtract || !fold(instruction, 1));
    });
  }

 private:
  /// What folding has appended is never an operand of a later fold.
  bool isStable(ValueId id) const { return id < std::ssize(stable_) && stable_[id]; }

  void track(ValueId original, ValueId now, Shifted form) {
    if (uses_[original] == 1) forms_.emplace(now, std::move(form));
  }

  bool fold(const Instruction& instruction, int side) {
    const auto found = forms_.find(instruction.inputs[side]);
    const ValueId operand = instruction.inputs[1 - side];
    if (found == forms_.end() || !isPerChannel(operand, found->second.contraction)) return false;
    Shifted form = found->second;
    if (instruction.op == Op::Multiply) scaleWeight(form.contraction, operand);
    if (form.shift != kNoValue) {
      form.shift = program_.append(instruction.op, {}, {form.shift, operand})[0];
    } else if (instruction.op != Op::Multiply) {
      form.shift = instruction.op == Op::Add ? operand : program_.append(Op::Negative, {}, {operand})[0];
    }
    ValueId result = form.contraction.outputs[0];
    if (form.shift != kNoValue) result = program_.append(Op::Add, {}, {result, form.shift})[0];
    rewriter_.replace(instruction.outputs[0], result);
    track(instruction.outputs[0], result, std::move(form));
    return true;
  }

  bool isPerChannel(ValueId id, const Instruction& contraction) const {
    if (!isStable(id)) return false;
    const Type& operand = program_.typeOf(id);
    const Type& result = program_.typeOf(contraction.outputs[0]);
    const int channelAxis = contraction.op == Op::Conv ? 1 : result.rank() - 1;
    const int axis = channelAxis - (result.rank() - operand.rank());
    return operand.count() > 0 && operand.rank() <= result.rank() && axis >= 0 &&
           operand.shape[axis] == operand.count() && operand.count() == result.shape[channelAxis];
  }

  void scaleWeight(Instruction& contraction, ValueId scale) {
    ValueId weight = contraction.inputs[1];
    const size_t rank = program_.typeOf(weight).shape.size();
    const size_t transposed = contraction.attributes.flag("transpose_b") ? 1 : 0;
    Shape shape(rank, 1);
    shape[contraction.op == Op::Conv ? 0 : rank - 1 - transposed] = program_.typeOf(scale).count();
    weight = program_.append(Op::Multiply, {}, {weight, appendReshape(program_, scale, shape)})[0];
    contraction.inputs[1] = weight;
    contraction.outputs[0] = program_.addValue({program_.typeOf(contraction.outputs[0])});
    program_.instructions.push_back(contraction);
  }

  Program& program_;
  Rewriter rewriter_;
  std::vector<int> uses_;
  std::vector<bool> stable_;
  std::unordered_map<ValueId, Shifted> forms_;
};

}  // namespace

Program foldChannelScales(Program program) {
  Folder(program).run();
  return program;
}

}  // namespace lz
