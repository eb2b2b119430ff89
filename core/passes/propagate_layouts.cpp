// Layout propagation. Each value is a dense buffer read through strides, so a transposition costs nothing
// until a kernel needs the axes in an order in which they do not lie.
#include <algorithm>
#include <optional>

#include "core/ops/fused_attention.hpp"
#include "core/ops/reduction.hpp"
#include "core/passes/passes.hpp"
#include "core/passes/rewrite.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

struct Placement {
  ValueId buffer = kNoValue;
  /// Meaningless for an axis of size 1.
  Ints strides;
};

/// The strides of a value whose axes lie in memory in `order`.
Ints stridesIn(const Shape& shape, const Ints& order) {
  Ints strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= shape[order[i]]) strides[order[i]] = stride;
  return strides;
}

bool sameStrides(const Shape& shape, const Ints& a, const Ints& b) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return elementCount(shape) == 0;
  }
  return true;
}

/// The order in memory. Axes of size 1 stay where they are.
Ints orderOf(const Shape& shape, const Ints& strides) {
  Ints order = allAxes(static_cast<int>(shape.size()));
  for (size_t i = 0; i < order.size(); ++i) {
    for (size_t j = i + 1; shape[i] != 1 && j < order.size(); ++j) {
      if (shape[j] != 1 && strides[order[j]] > strides[order[i]]) std::swap(order[i], order[j]);
    }
  }
  return order;
}

/// The strides of the same memory under another shape, if the axes that it joins are neighbours there.
std::optional<Ints> reshapedStrides(const Shape& from, const Ints& strides, const Shape& to) {
  if (elementCount(from) == 0) return stridesOf(to);
  Ints result(to.size(), 1);
  size_t source = from.size();
  int64_t left = 1;  // how much of the source axes taken so far is not yet given out
  int64_t stride = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    while (left % to[axis] != 0) {
      if (from[--source] == 1) continue;
      if (left == 1) stride = strides[source];
      if (strides[source] != stride * left) return std::nullopt;
      left *= from[source];
    }
    result[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

Ints channelsLast(int rank) {
  Ints order = allAxes(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

class Propagator {
 public:
  explicit Propagator(Program& program)
      : program_(program), placements_(program.values.size()), expanded_(program.values.size(), kNoValue) {}

  void run() {
    std::vector<Instruction> old = std::move(program_.instructions);
    program_.instructions.clear();
    program_.instructions.reserve(old.size());
    for (Instruction& instruction : old) place(instruction);
    for (ValueId& output : program_.outputs) output = rowMajor(output);
    for (Update& update : program_.updates) update.value = rowMajor(update.value);
  }

 private:
  Shape shapeOf(ValueId id) const { return program_.typeOf(id).shape; }
  int rankOf(ValueId id) const { return program_.typeOf(id).rank(); }

  bool isPlain(ValueId id) const {
    return placements_[id].empty() ? expanded_[id] == kNoValue : placements_[id].front().buffer == id;
  }

  std::vector<Placement>& placementsOf(ValueId id) {
    // An expansion is made on demand, in whichever order its reader wants.
    if (placements_[id].empty() && expanded_[id] != kNoValue) rearrange(id, allAxes(rankOf(id)));
    if (placements_[id].empty()) placements_[id].push_back({id, stridesOf(program_.typeOf(id).shape)});
    return placements_[id];
  }

  const Placement* find(ValueId id, const Ints& order) {
    if (placements_[id].empty() && expanded_[id] != kNoValue) return nullptr;
    const Shape& shape = program_.typeOf(id).shape;
    const Ints strides = stridesIn(shape, order);
    for (const Placement& placement : placementsOf(id)) {
      if (sameStrides(shape, placement.strides, strides)) return &placement;
    }
    return nullptr;
  }

  /// The value with its axes in `order`, which may have more axes than it: those broadcast.
  ValueId inOrder(ValueId id, const Ints& order) {
    Shape padded = shapeOf(id);
    const auto extra = static_cast<int64_t>(order.size() - padded.size());
    Ints own;
    for (const int64_t axis : order) {
      if (axis >= extra) own.push_back(axis - extra);
    }
    const Placement* placement = find(id, own);
    const ValueId buffer = placement != nullptr ? placement->buffer : rearrange(id, own);
    padded.insert(padded.begin(), extra, 1);
    return appendReshape(program_, buffer, permuted(padded, order));
  }

  ValueId rearrange(ValueId id, const Ints& order) {
    const Shape shape = shapeOf(id);
    Type type{program_.typeOf(id).dtype, permuted(shape, order)};
    ValueId buffer = kNoValue;
    if (expanded_[id] != kNoValue) {
      buffer = program_.appendTyped(Op::Expand, {}, {inOrder(expanded_[id], order)}, std::move(type));
    } else {
      const Placement source = placementsOf(id).front();
      const Ints sourceOrder = orderOf(shape, source.strides);
      buffer = appendReshape(program_, source.buffer, permuted(shape, sourceOrder));
      const Attributes attributes = {{"order", permuted(inversePermutation(sourceOrder), order)}};
      buffer = program_.appendTyped(Op::Transpose, attributes, {buffer}, std::move(type));
    }
    placements_[id].push_back({buffer, stridesIn(shape, order)});
    return buffer;
  }

  ValueId rowMajor(ValueId id) { return isPlain(id) ? id : inOrder(id, allAxes(rankOf(id))); }

  /// Gives the output a buffer in `order`. `shape` is its own, but for axes of size 1.
  void define(ValueId& output, const Shape& shape, const Ints& order) {
    const ValueId original = output;
    if (shape == program_.typeOf(original).shape && std::is_sorted(order.begin(), order.end())) return;
    Ints strides = stridesIn(shape, order);
    if (shape != program_.typeOf(original).shape)
      strides = *reshapedStrides(shape, strides, shapeOf(original));
    output = program_.addValue({{program_.typeOf(original).dtype, permuted(shape, order)}});
    placements_[original].push_back({output, std::move(strides)});
  }

  /// The order in which most of the bytes of the operands that `counts` already lie.
  template <typename Predicate>
  Ints commonOrder(const ValueIds& operands, int rank, Predicate counts) {
    Ints best = allAxes(rank);
    size_t bestBytes = 0;
    for (const ValueId candidate : operands) {
      if (!counts(candidate) || expanded_[candidate] != kNoValue) continue;
      const Ints order = orderOf(program_.typeOf(candidate).shape, placementsOf(candidate).front().strides);
      if (bestBytes > 0 && order == best) continue;
      size_t bytes = 0;
      for (const ValueId operand : operands) {
        if (counts(operand) && find(operand, order) != nullptr) bytes += program_.typeOf(operand).bytes();
      }
      if (bytes > bestBytes) std::tie(best, bestBytes) = std::pair(order, bytes);
    }
    return best;
  }

  /// Most values are row-major in their own memory, and most ops on them need no change.
  bool staysAsItIs(const Instruction& instruction, const OpInfo& info) const {
    return instruction.op != Op::Transpose && instruction.op != Op::Expand &&
           info.opClass != OpClass::Reduction && info.layout.channelsLastInputs == 0 &&
           info.layout.channelsLastOutputs == 0 &&
           std::all_of(instruction.inputs.begin(), instruction.inputs.end(),
                       [&](ValueId id) { return isPlain(id); });
  }

  void place(Instruction& instruction) {
    const OpInfo& info = infoOf(instruction.op);
    if (staysAsItIs(instruction, info)) return program_.instructions.push_back(std::move(instruction));
    if (instruction.op == Op::Transpose) return transpose(instruction);
    if (info.opClass == OpClass::View) return reshape(instruction);
    if (instruction.op == Op::Expand) {
      const ValueId source = instruction.inputs[0];
      expanded_[instruction.outputs[0]] = expanded_[source] != kNoValue ? expanded_[source] : source;
      return;
    }
    if (info.opClass == OpClass::Elementwise) {
      elementwise(instruction);
    } else if (info.opClass == OpClass::Reduction) {
      reduction(instruction);
    } else if (info.layout.anyAxisOrder) {
      alongAxes(instruction);
    } else if (instruction.op == Op::FusedAttention || instruction.op == Op::AttentionGradient) {
      attention(instruction);
    } else {
      fixedOrder(instruction, info.layout);
    }
    program_.instructions.push_back(std::move(instruction));
  }

  void transpose(const Instruction& instruction) {
    for (const Placement& placement : placementsOf(instruction.inputs[0])) {
      placements_[instruction.outputs[0]].push_back(
          {placement.buffer, permuted(placement.strides, instruction.attributes.ints("order"))});
    }
  }

  void reshape(const Instruction& instruction) {
    const ValueId input = instruction.inputs[0];
    const ValueId output = instruction.outputs[0];
    if (const Placement* only = find(input, allAxes(rankOf(input))); only && placements_[input].size() == 1) {
      return program_.instructions.push_back({Op::Reshape, {}, {only->buffer}, {output}});
    }
    for (const Placement& placement : placementsOf(input)) {
      if (auto strides = reshapedStrides(shapeOf(input), placement.strides, shapeOf(output))) {
        placements_[output].push_back({placement.buffer, std::move(*strides)});
      }
    }
    if (placements_[output].empty())
      placements_[output].push_back({rowMajor(input), stridesOf(shapeOf(output))});
  }

  void elementwise(Instruction& instruction) {
    const Shape shape = shapeOf(instruction.outputs[0]);
    const Ints order = commonOrder(instruction.inputs, static_cast<int>(shape.size()),
                                   [&](ValueId id) { return program_.typeOf(id).shape == shape; });
    for (ValueId& input : instruction.inputs) input = inOrder(input, order);
    define(instruction.outputs[0], shape, order);
  }

  void reduction(Instruction& instruction) {
    ValueId& input = instruction.inputs[0];
    const Shape kept = keptShape(instruction.attributes, shapeOf(input));
    const Ints order = orderOf(shapeOf(input), placementsOf(input).front().strides);
    input = inOrder(input, order);
    instruction.attributes = {};  // the types now say which axes are reduced
    define(instruction.outputs[0], kept, order);
  }

  void alongAxes(Instruction& instruction) {
    const int rank = rankOf(instruction.outputs[0]);
    const Ints order = commonOrder(instruction.inputs, rank, [&](ValueId id) { return rankOf(id) == rank; });
    for (ValueId& input : instruction.inputs)
      input = rankOf(input) == rank ? inOrder(input, order) : rowMajor(input);
    for (ValueId& output : instruction.outputs) define(output, shapeOf(output), order);
    if (order == allAxes(rank)) return;
    Attributes& attributes = instruction.attributes;
    const Ints position = inversePermutation(order);
    if (attributes.has("axis")) {
      attributes = attributes.with({"axis", position[normalizeAxis(attributes.integer("axis"), rank)]});
    }
    if (attributes.has("axes")) {
      attributes =
          attributes.with({"axes", permuted(position, normalizeAxes(attributes.ints("axes"), rank))});
    }
  }

  void fixedOrder(Instruction& instruction, const LayoutRule& rule) {
    const auto orderFor = [&](unsigned mask, size_t index, ValueId id) {
      return index < 8 && ((mask >> index) & 1U) != 0 ? channelsLast(rankOf(id)) : allAxes(rankOf(id));
    };
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      ValueId& input = instruction.inputs[i];
      Ints order = orderFor(rule.channelsLastInputs, i, input);
      if (instruction.op == Op::MatMul) absorbTransposition(instruction, i, order);
      input = inOrder(input, order);
    }
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      ValueId& output = instruction.outputs[i];
      define(output, shapeOf(output), orderFor(rule.channelsLastOutputs, i, output));
    }
  }

  /// Its kernels read and write heads where a linear layer has them, so splitting and joining heads is free.
  void attention(Instruction& instruction) {
    const FusedAttention form(instruction.op, instruction.attributes, instruction.inputs.size());
    std::vector<Ints> orders;
    int64_t headsInside = 0;
    for (int i = 0; i < std::ssize(instruction.inputs); ++i) {
      ValueId& input = instruction.inputs[i];
      Ints& order = orders.emplace_back(allAxes(rankOf(input)));
      if (i < form.mask && order.size() > 2 && swapIfLiesSo(input, order, order.size() - 3))
        headsInside |= int64_t{1} << i;
      input = inOrder(input, order);
    }
    for (size_t i = 0; i < instruction.outputs.size(); ++i) {
      define(instruction.outputs[i], shapeOf(instruction.outputs[i]), orders[i]);
    }
    instruction.attributes = instruction.attributes.with({FusedAttention::kHeadsInside, headsInside});
  }

  /// Swaps `axis` and the next in `order`, if that spares a transposition.
  bool swapIfLiesSo(ValueId id, Ints& order, size_t axis) {
    if (find(id, order) != nullptr) return false;
    std::swap(order[axis], order[axis + 1]);
    if (find(id, order) != nullptr) return true;
    std::swap(order[axis], order[axis + 1]);
    return false;
  }

  void absorbTransposition(Instruction& matmul, size_t operand, Ints& order) {
    if (!swapIfLiesSo(matmul.inputs[operand], order, order.size() - 2)) return;
    const std::string_view flag = operand == 0 ? "transpose_a" : "transpose_b";
    matmul.attributes = matmul.attributes.with({flag, !matmul.attributes.flag(flag)});
  }

  Program& program_;
  /// For each original value, the buffers that hold it.
  std::vector<std::vector<Placement>> placements_;
  /// For the output of an expansion, its source.
  ValueIds expanded_;
};

}  // namespace

Program propagateLayouts(Program program) {
  Propagator(program).run();
  return program;
}

}  // namespace lz
