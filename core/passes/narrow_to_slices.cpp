// Computes only what a slice keeps, such as the one token of the last layer that a classifier reads. The
// zeros around the slice's gradient are carried forward first, so that the backward pass too reads only
// slices of the forward values. Then those slices move up as far as nothing else reads the whole.
#include <algorithm>
#include <map>

#include "core/ops/reduction.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"
#include "core/passes/tensor_part.hpp"

namespace lz {
namespace {

/// A part of a value, as a value of its own.
struct Piece {
  TensorPart part;
  ValueId value = kNoValue;
};

class Pieces {
 public:
  explicit Pieces(Program& program) : program_(program) {}

  void add(ValueId whole, const Piece& piece) { known_.emplace(whole, piece); }

  ValueId of(ValueId whole, const TensorPart& part) {
    for (auto [entry, end] = known_.equal_range(whole); entry != end; ++entry) {
      if (entry->second.part == part) return entry->second.value;
    }
    return known_.emplace(whole, Piece{part, appendSlice(program_, whole, part)})->second.value;
  }

  /// Appends a copy of the instruction that computes `part` of its first output, and returns its outputs.
  ValueIds compute(Instruction instruction, const TensorPart& part) {
    const std::vector<OptionalPart> parts = operandParts(program_, instruction, part);
    instruction.attributes = attributesForPart(program_, instruction, part);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i]) instruction.inputs[i] = of(instruction.inputs[i], *parts[i]);
    }
    const ValueId whole = instruction.outputs[0];
    for (ValueId& output : instruction.outputs) {
      output = program_.addValue(
          {output == whole ? part.typeIn(program_.typeOf(whole)) : program_.typeOf(output)});
    }
    add(whole, {part, instruction.outputs[0]});
    return program_.instructions.emplace_back(std::move(instruction)).outputs;
  }

 private:
  Program& program_;
  std::multimap<ValueId, Piece> known_;
};

class ZeroCarrier {
 public:
  explicit ZeroCarrier(Program& program) : program_(program), rewriter_(program), pieces_(program) {}

  void run() {
    rewriter_.run([&](Instruction& instruction) {
      if (instruction.op == Op::SliceGradient || instruction.op == Op::TakeGradient) {
        if (const OptionalPart part = partNamedBy(program_, instruction)) {
          const Type contents = part->typeIn(program_.typeOf(instruction.outputs[0]));
          note(instruction.outputs[0],
               {*part, appendReshape(program_, instruction.inputs[0], contents.shape)});
        }
        return true;
      }
      for (int input = 0; input < std::ssize(instruction.inputs); ++input) {
        const OptionalPart part = nonzeroPart(instruction.inputs[input]);
        if (!part) continue;
        if (carry(instruction, input, *part)) return false;
        if (leaveOutOfSum(instruction, input, *part)) break;
      }
      return true;
    });
  }

 private:
  OptionalPart nonzeroPart(ValueId id) const {
    const auto found = nonzero_.find(id);
    return found != nonzero_.end() ? OptionalPart(found->second) : std::nullopt;
  }

  void note(ValueId whole, const Piece& piece) {
    nonzero_.emplace(whole, piece.part);
    pieces_.add(whole, piece);
  }

  bool isZero(ValueId id) const {
    const Tensor& constant = program_.values[id].constant;
    return constant && constant.count() == 1 && constant.item<double>() == 0;
  }

  /// Whether the first output is zero wherever this input is, given which `parts` of the inputs it reads.
  bool keepsZeros(const Instruction& instruction, int input, const std::vector<OptionalPart>& parts) const {
    const auto vanishes = [&](int other) {
      const ValueId id = instruction.inputs[other];
      return isZero(id) || (parts[other] && nonzeroPart(id) == parts[other]);
    };
    switch (instruction.op) {
      case Op::Reshape:
      case Op::Transpose:
      case Op::Expand:
      case Op::Cast:
      case Op::Negative:
      case Op::Multiply:
      case Op::Sum:
      case Op::MatMul:
        return true;
      case Op::Divide:
      case Op::Gate:
        return input == 0;
      case Op::Add:
      case Op::Subtract:
        return vanishes(0) && vanishes(1);
      case Op::Where:
        return vanishes(1) && vanishes(2);
      case Op::AttentionGradient:
        return input == 3;
      default:
        return false;
    }
  }

  bool carry(const Instruction& instruction, int input, const TensorPart& given) {
    const OptionalPart part = resultPart(program_, instruction, input, given);
    if (!part) return false;
    const std::vector<OptionalPart> parts = operandParts(program_, instruction, *part);
    if (parts.empty() || parts[input] != given || !keepsZeros(instruction, input, parts)) return false;
    ValueIds results = pieces_.compute(instruction, *part);
    const Piece piece{*part, results[0]};
    // Dead code, unless something needs the zeros after all.
    results[0] =
        appendZerosAround(program_, piece.value, *part, Type(program_.typeOf(instruction.outputs[0])));
    note(results[0], piece);
    for (size_t i = 0; i < results.size(); ++i) rewriter_.replace(instruction.outputs[i], results[i]);
    return true;
  }

  /// A bias's or a weight's gradient sums over the positions.
  bool leaveOutOfSum(Instruction& instruction, int input, const TensorPart& part) {
    ValueIds& inputs = instruction.inputs;
    if (instruction.op == Op::Sum) {
      const Ints axes = reducedAxes(instruction.attributes, program_.typeOf(inputs[0]).rank());
      if (std::find(axes.begin(), axes.end(), part.axis) == axes.end()) return false;
      inputs[0] = pieces_.of(inputs[0], part);
      return true;
    }
    const auto depthAxis = [&](int operand) {
      const bool transposed = instruction.attributes.flag(operand == 0 ? "transpose_a" : "transpose_b");
      return program_.typeOf(inputs[operand]).rank() - (transposed == (operand == 1) ? 1 : 2);
    };
    if (instruction.op != Op::MatMul || part.axis != depthAxis(input) ||
        program_.typeOf(inputs[1 - input]).count() == 0) {
      return false;
    }
    for (const int operand : {0, 1})
      inputs[operand] = pieces_.of(inputs[operand], part.onAxis(depthAxis(operand)));
    return true;
  }

  Program& program_;
  Rewriter rewriter_;
  Pieces pieces_;
  /// For values that are zero but for a part, that part.
  std::map<ValueId, TensorPart> nonzero_;
};

OptionalPart partReadBy(const Program& program, const Instruction& instruction) {
  return instruction.op == Op::Slice || instruction.op == Op::Take ? partNamedBy(program, instruction)
                                                                   : std::nullopt;
}

/// For each value that can be computed in part, the part that is all its readers need.
std::vector<OptionalPart> partsInDemand(const Program& program) {
  std::vector<OptionalPart> demands(program.values.size());
  std::vector<bool> read(program.values.size());
  const auto demand = [&](ValueId id, const OptionalPart& part) {
    demands[id] = !read[id] || demands[id] == part ? part : std::nullopt;
    read[id] = true;
  };
  for (const ValueId output : program.outputs) demand(output, std::nullopt);
  for (const Update& update : program.updates) demand(update.value, std::nullopt);
  for (auto instruction = program.instructions.rbegin(); instruction != program.instructions.rend();
       ++instruction) {
    OptionalPart& own = demands[instruction->outputs[0]];
    std::vector<OptionalPart> parts;
    if (own && instruction->outputs.size() == 1) parts = operandParts(program, *instruction, *own);
    if (parts.empty()) own.reset();
    if (const OptionalPart part = partReadBy(program, *instruction)) parts = {part};
    for (size_t i = 0; i < instruction->inputs.size(); ++i) {
      demand(instruction->inputs[i], i < parts.size() ? parts[i] : std::nullopt);
    }
  }
  return demands;
}

void raiseSlices(Program& program) {
  const std::vector<OptionalPart> demands = partsInDemand(program);
  Rewriter rewriter(program);
  Pieces pieces(program);
  rewriter.run([&](const Instruction& instruction) {
    const ValueId output = instruction.outputs[0];
    if (const OptionalPart& part = demands[output]) {
      pieces.compute(instruction, *part);
      return false;
    }
    const OptionalPart part = partReadBy(program, instruction);
    if (!part) return true;
    const Shape shape = program.typeOf(output).shape;
    rewriter.replace(output, appendReshape(program, pieces.of(instruction.inputs[0], *part), shape));
    return false;
  });
}

}  // namespace

Program narrowToSlices(Program program) {
  if (std::none_of(
          program.instructions.begin(), program.instructions.end(),
          [&](const Instruction& instruction) { return partNamedBy(program, instruction).has_value(); })) {
    return program;
  }
  ZeroCarrier(program).run();
  program = removeDeadCode(std::move(program));
  raiseSlices(program);
  // A sum over the one position that is left is now a view.
  return simplify(std::move(program));
}

}  // namespace lz
