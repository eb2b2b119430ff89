#include "core/passes/use_integer_kernels.hpp"

#include <algorithm>
#include <cmath>

#include "core/ops/quantized.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/quantized_values.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

/// An integer contraction, with what it has taken in so far.
struct IntegerForm {
  Op op = Op::Count;
  Attributes attributes;
  /// See `IntegerOperands`.
  ValueIds operands;
  Shape shape;
  /// The weights' zero points, which cost a second contraction.
  ValueId zeros = kNoValue;
  /// Whether the result is the plain sums.
  bool isWhole = false;
  double least = -HUGE_VAL;
  double most = HUGE_VAL;

  int channelAxis() const { return op == Op::IntegerConv ? 1 : static_cast<int>(shape.size()) - 1; }
  bool isBounded() const { return least != -HUGE_VAL || most != HUGE_VAL; }
};

/// The kernels stage every pixel under their windows, also those that the taps pass over.
bool hasIntegerWindow(const Attributes& attributes, const Shape& weights) {
  constexpr int64_t kLongest = 64;
  if (weights.size() > 4) return false;
  for (size_t i = 0; i + 2 < weights.size(); ++i) {
    const int64_t kernel = weights[i + 2];
    if (attributes.ints("stride")[i] > std::max(kLongest, kernel) ||
        (kernel - 1) * (attributes.ints("dilation")[i] - 1) > kLongest ||
        attributes.ints("dilation")[i] > kLongest) {
      return false;
    }
  }
  return true;
}

class IntegerRewriter {
 public:
  explicit IntegerRewriter(Program& program)
      : program_(program), rewriter_(program), values_(program, rewriter_), isResult_(program.values.size()) {
    for (const ValueId id : program.outputs) isResult_[id] = true;
    for (const Update& update : program.updates) isResult_[update.value] = true;
  }

  void run() {
    rewriter_.run([&](const Instruction& instruction) {
      Instruction kept = instruction;
      if (instruction.op == Op::MatMul) readAsNarrow(kept);
      for (ValueId& input : kept.inputs) input = values_.fromBytes(input);
      program_.instructions.push_back(std::move(kept));
      values_.follow(instruction);
      if (instruction.op == Op::Conv || instruction.op == Op::MatMul) contract(instruction);
      for (size_t side = 0; side < instruction.inputs.size(); ++side) {
        const auto found = forms_.find(instruction.inputs[side]);
        if (found != forms_.end()) extend(IntegerForm(found->second), instruction, side);
      }
      for (const ValueId output : instruction.outputs) {
        if (isResult_[output] && values_.coded(output)) replaceByBytes(output);
      }
      return false;
    });
  }

 private:
  ValueId number(double value) { return program_.addConstant(Tensor::scalar(value, DType::Float32)); }
  ValueId apply(Op op, ValueId a, ValueId b) { return program_.append(op, {}, {a, b})[0]; }
  ValueId asVector(ValueId id) {
    return appendReshape(program_, values_.cast(id, DType::Float32), {program_.typeOf(id).count()});
  }

  void replaceByBytes(ValueId output) {
    const CodedValue coded = *values_.coded(output);
    const ValueId now = values_.fromBytes(output);
    values_.setCoded(now, coded);
    rewriter_.replace(output, now);
  }

  /// Without quantised activations, a product can still read the weights as they are stored.
  void readAsNarrow(Instruction& product) {
    const CodedWeights* w = values_.weights(product.inputs[1]);
    const Type type = program_.typeOf(product.inputs[1]);
    if (!w || w->isNarrow || w->scales == kNoValue || w->zeros != kNoValue || type.rank() != 2 ||
        type.dtype != DType::Float32) {
      return;
    }
    const bool turns = w->axis == 1;
    const ValueId codes =
        turns ? program_.append(Op::Transpose, {{"order", Ints{1, 0}}}, {w->codes})[0] : w->codes;
    const Shape rows = {program_.typeOf(codes).shape[0], 1};
    const ValueId scales = w->axis >= 0
                               ? appendReshape(program_, w->scales, rows)
                               : program_.appendTyped(Op::Expand, {}, {w->scales}, {DType::Float32, rows});
    product.inputs[1] =
        program_.append(Op::UnpackWeight, {{"transposed", turns != w->transposed}}, {codes, scales})[0];
  }

  void contract(const Instruction& instruction) {
    const CodedValue* x = values_.coded(instruction.inputs[0]);
    const CodedWeights* w = values_.weights(instruction.inputs[1]);
    if (!x || !w || x->scale == kNoValue || w->scales == kNoValue || program_.typeOf(x->zero).count() != 1)
      return;
    const Type result = program_.typeOf(instruction.outputs[0]);
    const Shape weights = program_.typeOf(w->codes).shape;
    IntegerForm form{Op::IntegerConv, instruction.attributes, {}, result.shape};
    if (instruction.op == Op::MatMul) {
      if (weights.size() != 2 || instruction.attributes.flag("transpose_a")) return;
      form.op = Op::IntegerMatMul;
      form.attributes = {{"by_input", instruction.attributes.flag("transpose_b") == w->transposed}};
    } else if (!hasIntegerWindow(form.attributes, weights) ||
               (w->zeros != kNoValue && form.attributes.integer("groups") != 1)) {
      return;
    }
    // More products than this could overflow 32 bits.
    constexpr int64_t kDeepest = INT32_MAX / (255 * 255);
    const int outputAxis = form.attributes.flag("by_input") ? 1 : 0;
    if ((w->axis >= 0 && w->axis != outputAxis) || elementCount(weights) / weights[outputAxis] > kDeepest)
      return;

    // A scale for each row or image is applied afterwards.
    const Shape scale = program_.typeOf(x->scale).shape;
    const bool scalesLater = elementCount(scale) != 1;
    const bool variesWithinSum =
        form.op == Op::IntegerMatMul
            ? scalesLater && scale.back() != 1
            : scalesLater && (scale.size() != result.shape.size() || scale[0] != elementCount(scale));
    form.isWhole = values_.uniformValueOf(x->scale) == 1 && values_.uniformValueOf(w->scales) == 1;
    if (variesWithinSum || (result.dtype != DType::Float32 && !form.isWhole)) return;
    form.operands = {x->bytes,
                     w->codes,
                     scalesLater ? number(1) : asVector(x->scale),
                     asVector(values_.shifted(x->zero, x->shift)),
                     asVector(w->scales),
                     number(0)};
    if (w->zeros != kNoValue) form.zeros = asVector(w->zeros);
    values_.markStored(*x);
    if (scalesLater) {
      rewriter_.replace(instruction.outputs[0], apply(Op::Multiply, emit(form, DType::Float32), x->scale));
    } else {
      define(instruction.outputs[0], std::move(form));
    }
  }

  ValueId emit(const IntegerForm& form, DType dtype) {
    const ValueId result = program_.appendTyped(form.op, form.attributes, form.operands, {dtype, form.shape});
    if (form.zeros == kNoValue) return result;
    // The weights' zero points meet the total of each window, which is its product with ones.
    ValueIds operands = form.operands;
    Shape ones = program_.typeOf(operands[IntegerOperands::kWeights]).shape;
    ones[form.attributes.flag("by_input") ? 1 : 0] = 1;
    operands[IntegerOperands::kWeights] =
        program_.addConstant(Tensor::from(std::vector<int8_t>(elementCount(ones), 1), ones));
    operands[IntegerOperands::kWeightScales] = number(1);
    operands[IntegerOperands::kBias] = number(0);
    Shape shape = form.shape;
    shape[form.channelAxis()] = 1;
    Shape perChannel(shape.size(), 1);
    const ValueId factors = apply(Op::Multiply, form.zeros, form.operands[IntegerOperands::kWeightScales]);
    perChannel[form.channelAxis()] = program_.typeOf(factors).count();
    const ValueId totals = program_.appendTyped(form.op, form.attributes, operands, {dtype, shape});
    return apply(
        Op::Subtract, result,
        apply(Op::Multiply, totals, values_.cast(appendReshape(program_, factors, perChannel), dtype)));
  }

  /// `output` is what `form` computes.
  void define(ValueId output, IntegerForm form) {
    const DType dtype = program_.typeOf(output).dtype;
    ValueId now = output;
    if (!form.isBounded()) {
      now = values_.cast(emit(form, dtype == DType::Float32 ? dtype : DType::Int32), dtype);
      rewriter_.replace(output, now);
    }
    if (values_.usesOf(output) == 1) forms_.emplace(now, std::move(form));
  }

  /// Takes in an instruction that reads the result of `form` as its operand `side`, if it can.
  void extend(IntegerForm form, const Instruction& instruction, size_t side) {
    const ValueId output = instruction.outputs.empty() ? kNoValue : instruction.outputs[0];
    if (output == kNoValue || program_.typeOf(output).shape != form.shape) return;
    const DType dtype = program_.typeOf(output).dtype;
    if (instruction.op == Op::Cast && form.isWhole && (dtype == DType::Int32 || dtype == DType::Float32))
      return define(output, std::move(form));
    if (dtype != DType::Float32) return;
    form.isWhole = false;
    if (instruction.op == Op::Quantize && side == 0) return round(std::move(form), instruction);
    if (form.isBounded()) return;
    if (instruction.op == Op::Clamp) {
      form.least = instruction.attributes.real("low");
      form.most = instruction.attributes.real("high");
      return define(output, std::move(form));
    }
    const Op op = instruction.op;
    if (op != Op::Add && op != Op::Multiply && (op != Op::Subtract || side != 0)) return;
    const ValueId other = instruction.inputs[1 - side];
    const Shape shape = program_.typeOf(other).shape;
    const auto axis = form.channelAxis() - (std::ssize(form.shape) - std::ssize(shape));
    if (!values_.isStable(other) || elementCount(shape) != (axis >= 0 ? shape[axis] : 1)) return;
    const ValueId perChannel = asVector(other);
    ValueId& scales = form.operands[IntegerOperands::kWeightScales];
    ValueId& bias = form.operands[IntegerOperands::kBias];
    if (op == Op::Multiply) scales = apply(op, scales, perChannel);
    bias = op == Op::Add && values_.uniformValueOf(bias) == 0 ? perChannel : apply(op, bias, perChannel);
    define(output, std::move(form));
  }

  void round(IntegerForm form, const Instruction& quantize) {
    const std::optional<int> shift = QuantizedValues::shiftFor(quantize.attributes);
    const ValueId scale = quantize.inputs[1];
    const ValueId zero = quantize.inputs[2];
    if (!shift || form.zeros != kNoValue || program_.typeOf(scale).count() != 1 ||
        program_.typeOf(zero).count() != 1)
      return;
    form.operands.push_back(scale);
    form.operands.push_back(values_.shifted(zero, *shift));
    form.attributes = form.attributes.with({"low", quantize.attributes.real("low") + *shift})
                          .with({"high", quantize.attributes.real("high") + *shift})
                          .with({"least", form.least})
                          .with({"most", form.most});
    const CodedValue codes{emit(form, DType::UInt8), *shift};
    values_.setCoded(quantize.outputs[0], codes);
    values_.markStored(codes);
  }

  Program& program_;
  Rewriter rewriter_;
  QuantizedValues values_;
  std::vector<bool> isResult_;
  /// For the values that one instruction reads.
  std::unordered_map<ValueId, IntegerForm> forms_;
};

}  // namespace

Program useIntegerKernels(Program program) {
  const auto dequantizes = [](const Instruction& instruction) { return instruction.op == Op::Dequantize; };
  if (std::ranges::none_of(program.instructions, dequantizes)) return program;
  IntegerRewriter(program).run();
  // At once, or merging would move each reading of bytes back to the first that was made in vain.
  return removeDeadCode(std::move(program));
}

}  // namespace lz
