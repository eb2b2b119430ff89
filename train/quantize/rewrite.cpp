#include "train/quantize/rewrite.hpp"

#include <limits>

#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/ops/quantized.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/weights/edit.hpp"

namespace lz {
namespace {

/// Builds each graph anew with the step that `stepFor` gives for it. Slots that are left unused go.
Model withSteps(const Model& model, const std::function<GraphStep(const ModelGraph&)>& stepFor) {
  std::vector<Recording> recordings;
  for (const ModelGraph* graph : graphsOf(model))
    recordings.push_back(rebuiltGraph(model, *graph, {}, stepFor(*graph)));
  return partOf(model, model.inputNames, model.outputNames, std::move(recordings));
}

Ints allAxesButFirst(int rank) {
  Ints axes = allAxes(rank);
  axes.erase(axes.begin());
  return axes;
}

/// To 255 levels about 0, of which the outermost is the largest magnitude along `axes`.
VARP roundedByMagnitude(const VARP& x, const Ints& axes, int64_t lowestCode) {
  const VARP scale = maximum(amax(abs(stopGradient(x)), axes, true) / 127, std::numeric_limits<float>::min());
  const int64_t zero = lowestCode + 128;
  return dequantizeCodes(quantizeToCodes(x, scale, zero, lowestCode, lowestCode + 255), scale, zero);
}

/// Tells a weight's rounding from an activation's, whose codes are unsigned.
constexpr int64_t kLowestWeightCode = -128;

bool isChosen(const GraphIndex& index, const Instruction& instruction, const SlotNames& weights) {
  const ModelSlot* weight = index.weightOf(instruction);
  return weight && weights.contains(weight->name);
}

/// A convolution, perhaps the addition of its bias, and a batch norm.
struct NormedConv {
  const Instruction* conv = nullptr;
  const Instruction* addition = nullptr;
  VARP bias;
};

std::optional<NormedConv> normedConvOf(const GraphIndex& index, const Instruction& norm) {
  NormedConv found;
  ValueId x = norm.inputs[0];
  found.addition = index.uses(x) == 1 ? index.producer(x, Op::Add) : nullptr;
  if (found.addition) {
    const Instruction* spread = index.producer(found.addition->inputs[1], Op::Unsqueeze);
    const ModelSlot* bias = spread ? index.slot(spread->inputs[0]) : nullptr;
    const Type& result = index.program.typeOf(x);
    Shape perChannel(result.rank() - 1, 1);
    perChannel[0] = result.shape[1];
    if (!bias || index.program.typeOf(spread->outputs[0]).shape != perChannel) return std::nullopt;
    found.bias = flatten(bias->value);
    x = found.addition->inputs[0];
  }
  found.conv = index.producer(x, Op::Conv);
  const auto isStored = [&](ValueId id) {
    return index.slot(id) && index.program.typeOf(id).dtype == DType::Float32;
  };
  // The weight and the norm's bias get new contents, so nothing else may read them.
  const bool folds = found.conv && index.uses(x) == 1 && index.uses(found.conv->inputs[1]) == 1 &&
                     index.uses(norm.inputs[4]) == 1 &&
                     index.uses(norm.outputs[1]) + index.uses(norm.outputs[2]) == 0 &&
                     std::all_of(norm.inputs.begin() + 1, norm.inputs.end(), isStored);
  return folds ? std::optional(found) : std::nullopt;
}

}  // namespace

Model withStaticRounding(const Model& model, const SlotNames& weights,
                         const std::map<RangeKey, ByteGrid>& grids, bool weightsToo) {
  return withSteps(model, [&](const ModelGraph& graph) -> GraphStep {
    return [&, index = GraphIndex(model, graph), tensors = staticRoundingOf(model, graph, weights).tensors,
            rounded = std::map<ValueId, VARP>()](const Instruction& instruction, VARPS operands) mutable {
      const bool isLayer = isChosen(index, instruction, weights);
      for (size_t i = 0; i < operands.size(); ++i) {
        const auto tensor = tensors.find(instruction.inputs[i]);
        if (tensor == tensors.end() || !(tensor->second.forAll || (isLayer && i == 0))) continue;
        // A layer that only training runs has no range.
        const auto grid = grids.find(tensor->second.range);
        if (grid == grids.end()) continue;
        VARP& shared = rounded[tensor->first];
        if (!shared) shared = grid->second.rounded(operands[i]);
        operands[i] = shared;
      }
      if (isLayer && weightsToo) {
        const bool byInput = instruction.op == Op::MatMul && !instruction.attributes.flag("transpose_b");
        operands[1] = roundedByMagnitude(
            operands[1], byInput ? Ints(1, 0) : allAxesButFirst(operands[1].rank()), kLowestWeightCode);
      }
      return applyAll(instruction.op, operands, instruction.attributes);
    };
  });
}

Model withDynamicRounding(const Model& model, const SlotNames& weights) {
  return withSteps(model, [&](const ModelGraph& graph) -> GraphStep {
    return [&, index = GraphIndex(model, graph), rounded = std::map<std::pair<ValueId, Op>, VARP>()](
               const Instruction& instruction, VARPS operands) mutable {
      if (isChosen(index, instruction, weights)) {
        VARP& shared = rounded[{instruction.inputs[0], instruction.op}];
        const Ints axes = instruction.op == Op::Conv ? allAxesButFirst(operands[0].rank()) : Ints(1, -1);
        if (!shared) shared = roundedByMagnitude(operands[0], axes, 0);
        operands[0] = shared;
      }
      return applyAll(instruction.op, operands, instruction.attributes);
    };
  });
}

Model withoutWeightRounding(const Model& model, SlotNames& weights) {
  return withSteps(model, [&](const ModelGraph& graph) -> GraphStep {
    return [&, index = GraphIndex(model, graph)](const Instruction& instruction, VARPS operands) {
      const bool isLayer = instruction.op == Op::Conv || instruction.op == Op::MatMul;
      const Instruction* scaling = isLayer ? index.producer(instruction.inputs[1], Op::Dequantize) : nullptr;
      const Instruction* rounding = scaling ? index.producer(scaling->inputs[0], Op::Quantize) : nullptr;
      if (rounding && rounding->attributes.real("low") == kLowestWeightCode) {
        Instruction plain = instruction;
        plain.inputs[1] = rounding->inputs[0];
        if (const ModelSlot* weight = index.weightOf(plain)) {
          weights.insert(weight->name);
          operands[1] = operands[1].expr().input(0).expr().input(0);
        }
      }
      return applyAll(instruction.op, operands, instruction.attributes);
    };
  });
}

Model withFoldedBatchNorms(Model model, const SlotNames& weights) {
  const NoGrad noGrad;
  model.training.reset();
  const GraphIndex index(model, model.eval);
  const auto replace = [&](ValueId id, const VARP& contents) {
    ModelSlot& slot = model.slots[index.slot(id) - model.slots.data()];
    slot.value = parameter(contents.read(), slot.name);
  };
  std::set<const Instruction*> folded;
  for (const Instruction& norm : model.eval.program.instructions) {
    const std::optional<NormedConv> layer =
        norm.op == Op::BatchNorm ? normedConvOf(index, norm) : std::nullopt;
    if (!layer || !isChosen(index, *layer->conv, weights)) continue;
    const auto operand = [&](int position) { return index.slot(norm.inputs[position])->value; };
    const VARP weight = index.slot(layer->conv->inputs[1])->value;
    const VARP scale = operand(3) * rsqrt(operand(2) + norm.attributes.real("epsilon"));
    replace(norm.inputs[4], operand(4) + (layer->bias ? layer->bias - operand(1) : -operand(1)) * scale);
    replace(layer->conv->inputs[1], weight * unsqueeze(scale, allAxesButFirst(weight.rank())));
    folded.insert({&norm, layer->addition});
  }
  return withSteps(model, [&](const ModelGraph& /*graph*/) -> GraphStep {
    return [&](const Instruction& instruction, const VARPS& operands) {
      if (!folded.contains(&instruction)) return applyAll(instruction.op, operands, instruction.attributes);
      if (instruction.op == Op::Add) return VARPS{operands[0]};
      return VARPS{operands[0] + unsqueeze(operands[4], allAxesButFirst(operands[0].rank() - 1))};
    };
  });
}

}  // namespace lz
