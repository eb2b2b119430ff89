// Turns a program for one sample into one for a batch.
//
// A value that differs between samples holds them one after the other along its first axis, so [n, ...]
// becomes [batch * n, ...] and a batch of 1 has the shapes of the source. An op that treats that axis as a
// batch stays as it is. Any other is applied to its operands "stacked" as [batch, n, ...], one axis further
// on.
#include <algorithm>

#include "core/einsum.hpp"
#include "core/message.hpp"
#include "core/ops/slicing.hpp"
#include "core/passes/passes.hpp"
#include "core/shape_math.hpp"
#include "core/supplied_attributes.hpp"
#include "express/apply.hpp"
#include "express/import/passes.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

VARP integers(const Ints& values) { return literal(Tensor::from(values, {std::ssize(values)})); }

VARP leadingSize(const VARP& x) { return slice(shapeOf(x), 0, 0, 1); }

/// A stacked value with axes of size 1 after the batch, up to `rank` axes for each sample.
VARP aligned(const VARP& stacked, int rank) {
  Ints axes = allAxes(std::max(rank + 1 - stacked.rank(), 0));
  for (int64_t& axis : axes) ++axis;
  return axes.empty() ? stacked : unsqueeze(stacked, axes);
}

Ints oneFurther(Ints axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

Ints withFirst(const Ints& first, Ints rest) {
  rest.insert(rest.begin(), first.begin(), first.end());
  return rest;
}

/// `x` as [batch, sample...]. `sizes` gives that shape, and is asked only if the sample has a free size.
template <typename Source>
VARP asStacked(const VARP& x, const Shape& sample, Source sizes) {
  Ints known = withFirst({kFree}, sample);
  if (isFixed(sample)) return reshape(x, known);
  std::ranges::replace(known, kFree, kUnknown);
  return apply(Op::Reshape, {x, sizes()}, {{"shape", FromOperand{1}}, {knownPartOf("shape"), known}});
}

const Ints kWholeAxis = {static_cast<int64_t>(EntryKind::Slice), 0, kPastLast, 1};
const Ints kIndices = {static_cast<int64_t>(EntryKind::Indices), 0, 0, 0};

class Batcher {
 public:
  Batcher(const Program& program, const NodeNamer& nodeOf)
      : program_(program), nodeOf_(nodeOf), sizes_(program), producers_(producersOf(program)) {
    for (const Instruction& instruction : program.instructions) sizes_.add(instruction);
  }

  /// The program's outputs, then its other named values. `inputs` are batched where `isBatched` says so.
  VARPS run(const VARPS& inputs, const std::vector<bool>& isBatched) {
    values_.assign(program_.values.size(), {});
    batched_.assign(program_.values.size(), false);
    for (size_t id = 0; id < values_.size(); ++id) {
      const Value& value = program_.values[id];
      if (value.constant) values_[id] = literal(value.constant).setName(value.name);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      values_[program_.inputs[i]] = inputs[i];
      batched_[program_.inputs[i]] = i < isBatched.size() && isBatched[i];
    }
    firstBatched_ = program_.inputs[std::ranges::find(isBatched, true) - isBatched.begin()];

    std::vector<bool> needed(values_.size());
    for (const Instruction& live : removeDeadCode(program_).instructions) needed[live.outputs[0]] = true;
    VARPS named;
    for (const Instruction& instruction : program_.instructions) {
      try {
        convert(instruction, named);
      } catch (const Interrupted&) {
        throw;
      } catch (const Error& error) {
        if (needed[instruction.outputs[0]]) fail(describe(instruction), " cannot be batched: ", error.what());
      }
    }
    VARPS results;
    for (const ValueId id : program_.outputs) results.push_back(asOutput(id));
    results.insert(results.end(), named.begin(), named.end());
    return results;
  }

 private:
  std::string describe(const Instruction& instruction) const {
    std::string tensor;
    // A node's last instruction carries its name.
    for (const Instruction* at = &instruction; tensor.empty() && at <= &program_.instructions.back(); ++at) {
      for (const ValueId id : at->outputs) tensor = tensor.empty() ? program_.values[id].name : tensor;
    }
    return message("the node \"", nodeOf_(tensor), "\" (", infoOf(instruction.op).name, ")");
  }

  int rankOf(ValueId id) const { return program_.typeOf(id).rank(); }
  bool leadsWithOne(ValueId id) { return rankOf(id) > 0 && sizes_.shapeOf(id)[0].is(1); }

  void convert(const Instruction& instruction, VARPS& named) {
    step_ = &instruction;
    in_.assign(instruction.inputs.begin(), instruction.inputs.end() - instruction.attributes.operandCount());
    for (const ValueId id : instruction.inputs) {
      if (!values_[id]) fail("an operand could not be batched");
    }
    for (size_t i = in_.size(); i < instruction.inputs.size(); ++i) {
      if (batched_[instruction.inputs[i]]) fail("its sizes depend on the data of a sample");
    }
    const bool differs = instruction.op == Op::RandomUniform || instruction.op == Op::RandomNormal ||
                         std::ranges::any_of(in_, [&](ValueId id) { return batched_[id]; });
    for (const ValueId id : instruction.outputs) {
      if (differs && std::ranges::count(sizes_.knownShapeOf(id), 0) > 0) fail("its result is empty");
    }
    const VARPS results = differs ? batchedResults() : unchanged();
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      values_[id] = results[i];
      batched_[id] = differs && instruction.op != Op::ShapeOf;
      if (!program_.values[id].name.empty()) named.push_back(results[i].setName(program_.values[id].name));
    }
  }

  VARP asOutput(ValueId id) {
    if (!batched_[id]) return rankOf(id) > 1 && leadsWithOne(id) ? inBatch(id) : values_[id];
    if (leadsWithOne(id)) return values_[id];
    // [time, batch, features], as recurrent layers give it.
    if (rankOf(id) > 2 && sizes_.shapeOf(id)[1].is(1)) return transpose(squeeze(stacked(id), {2}), 0, 1);
    const Instruction* cause = nullptr;
    for (ValueId at = id; !leadsWithOne(at);) {
      cause = &program_.instructions[producers_[at]];
      const auto operand = std::ranges::find_if(cause->inputs, [&](ValueId each) { return batched_[each]; });
      if (operand == cause->inputs.end()) break;
      at = *operand;
    }
    fail(describe(cause != nullptr ? *cause : *step_), " leaves no axis for the batch in an output of shape ",
         sizes_.knownShapeOf(id));
  }

  /// As a vector of one. It comes from an operand where it can, so that the graph can be cut there.
  VARP batchSize() {
    for (const ValueId id : in_) {
      const int64_t rows = rankOf(id) > 0 ? sizes_.knownShapeOf(id)[0] : 1;
      if (!batched_[id] || rows == kFree) continue;
      return rows == 1 ? leadingSize(values_[id]) : floorDivide(leadingSize(values_[id]), rows);
    }
    return leadingSize(values_[firstBatched_]);
  }

  /// The shape of one sample of a batched value.
  VARP sampleShape(ValueId id) {
    const Shape shape = sizes_.knownShapeOf(id);
    if (isFixed(shape)) return integers(shape);
    const VARP rows =
        shape[0] != kFree ? integers({shape[0]}) : floorDivide(leadingSize(values_[id]), batchSize());
    return concat({rows, slice(shapeOf(values_[id]), 0, 1)});
  }

  /// A value that all samples share is repeated.
  VARP stacked(ValueId id) {
    const Shape shape = sizes_.knownShapeOf(id);
    const VARP& x = values_[id];
    if (!batched_[id]) {
      const Ints ones(shape.size(), 1);
      return apply(Op::Expand, {x, concat({batchSize(), integers(ones)})},
                   {{"shape", FromOperand{1}}, {knownPartOf("shape"), withFirst({kUnknown}, ones)}});
    }
    if (shape.empty()) return x;
    if (shape[0] == 1) return unsqueeze(x, {1});
    return asStacked(x, shape, [&] { return concat({batchSize(), sampleShape(id)}); });
  }

  VARP unstacked(const VARP& x, ValueId id) {
    Shape shape = sizes_.knownShapeOf(id);
    if (shape.empty()) return x;
    shape[0] = -1;
    const bool isInferred = std::ranges::count(shape, -1) == 1 && std::ranges::count(shape, 0) == 0;
    return isInferred ? reshape(x, shape) : flatten(x, 0, 1);
  }

  VARP inBatch(ValueId id) { return batched_[id] ? values_[id] : unstacked(stacked(id), id); }

  template <typename Form>
  VARPS operands(Form form) {
    VARPS all;
    for (const ValueId id : in_) all.push_back(form(id));
    return all;
  }

  VARPS applyTo(VARPS operands, const Attributes& attributes) {
    for (size_t i = in_.size(); i < step_->inputs.size(); ++i) operands.push_back(values_[step_->inputs[i]]);
    return applyAll(step_->op, operands, attributes);
  }

  VARPS unchanged() {
    return applyTo(operands([&](ValueId id) { return values_[id]; }), step_->attributes);
  }

  VARPS applyToStacked(const VARPS& operands, const Attributes& attributes) {
    VARPS results = applyTo(operands, attributes);
    for (size_t i = 0; i < results.size(); ++i) results[i] = unstacked(results[i], step_->outputs[i]);
    return results;
  }

  void requireShared(size_t first, size_t end = kAnyCount) const {
    for (size_t i = first; i < std::min(end, in_.size()); ++i) {
      if (batched_[in_[i]]) fail("each sample has weights of its own");
    }
  }

  /// For an op that broadcasts all axes but its last `ownAxes`.
  VARPS broadcasting(int ownAxes) {
    const ValueId result = step_->outputs[0];
    const int rank = rankOf(result);
    const auto linesUp = [&](ValueId id) {
      if (!batched_[id]) return rankOf(id) < rank || leadsWithOne(id);
      return rankOf(id) == rank && sizes_.shapeOf(id)[0] == sizes_.shapeOf(result)[0];
    };
    if (rank > ownAxes && step_->op != Op::Expand && std::ranges::all_of(in_, linesUp)) return unchanged();
    // Their other operands broadcast only to the first ones.
    const size_t leading = step_->op == Op::Attention || step_->op == Op::Rotary ? 1 : 0;
    VARPS all;
    for (const ValueId id : in_) {
      all.push_back(batched_[id] || all.size() < leading ? aligned(stacked(id), rank) : values_[id]);
    }
    return applyToStacked(all, step_->attributes);
  }

  /// For an op that works along the axes that it names, and treats the positions of any other alike.
  VARPS alongAxes() {
    const Attributes& attributes = step_->attributes;
    const int rank = std::max(rankOf(in_[0]), rankOf(step_->outputs[0]));
    const bool isSingle = attributes.has("axis");
    const AttributeValue* given = attributes.find(isSingle ? "axis" : "axes");
    if (std::holds_alternative<FromOperand>(*given)) fail("its axes are not known in advance");
    Ints axes = normalizeAxes(isSingle ? Ints{attributes.integer("axis")} : attributes.ints("axes"), rank);
    if (axes.empty() && attributes.has("keep_dims")) axes = allAxes(rank);
    if (axes.empty()) fail("it has no axis to work along");

    const auto hasSameRows = [&](ValueId id) {
      return rankOf(id) > 0 &&
             (step_->op == Op::Concat || sizes_.shapeOf(id)[0] == sizes_.shapeOf(in_[0])[0]);
    };
    if (std::ranges::count(axes, 0) == 0 && std::ranges::all_of(in_, hasSameRows)) {
      return applyTo(operands([&](ValueId id) { return inBatch(id); }), attributes);
    }
    // One number can stand for all of a scatter's updates.
    const auto form = [&](ValueId id) {
      return step_->op == Op::Scatter && rankOf(id) == 0 && !batched_[id] ? values_[id] : stacked(id);
    };
    return applyToStacked(operands(form), attributes.with(isSingle ? Attribute("axis", axes[0] + 1)
                                                                   : Attribute("axes", oneFurther(axes))));
  }

  /// The attribute "shape", after the batch size.
  VARP stackedShape() {
    const bool isSupplied = in_.size() < step_->inputs.size();
    return concat({batchSize(),
                   isSupplied ? values_[step_->inputs.back()] : integers(step_->attributes.ints("shape"))});
  }

  VARP reshaped() {
    const VARP& x = values_[in_[0]];
    const ValueId result = step_->outputs[0];
    Shape shape = sizes_.knownShapeOf(result);
    // A free axis must turn out to have size 1, which a reshape would not check.
    if (step_->op == Op::Squeeze && sizes_.countOf(in_[0]) != sizes_.countOf(result)) return alongAxes()[0];
    if (shape.empty()) return reshape(x, {-1});
    if (step_->op == Op::Reshape && isFixed(shape) && !isFixed(sizes_.knownShapeOf(in_[0]))) {
      // With a -1, samples of the wrong size would pass for more or fewer samples.
      const VARP sizes = concat({batchSize() * shape[0], integers({shape.begin() + 1, shape.end()})});
      shape[0] = kUnknown;
      return apply(Op::Reshape, {x, sizes}, {{"shape", FromOperand{1}}, {knownPartOf("shape"), shape}});
    }
    shape[0] = -1;
    if (std::ranges::count(shape, -1) == 1) return reshape(x, shape);
    if (step_->op == Op::Reshape)
      return flatten(asStacked(x, sizes_.knownShapeOf(result), [&] { return stackedShape(); }), 0, 1);
    if (step_->op != Op::Flatten) return alongAxes()[0];
    const auto axis = [&](const char* name) {
      return normalizeAxis(step_->attributes.integer(name), rankOf(in_[0]));
    };
    return flatten(x, axis("first"), axis("last"));
  }

  /// `table[entries]`, or with `updates` the assignment to it. Each sample looks up its own table.
  VARP indexed(const Ints& entries, const ValueIds& indices, ValueId updates = kNoValue) {
    const ValueId table = in_[0];
    std::vector<const Type*> types;
    for (const ValueId id : indices) types.push_back(&program_.typeOf(id));
    const ResolvedIndex index = resolveIndex(entries, sizes_.knownShapeOf(table), types);
    const int lookupRank = static_cast<int>(index.lookupShape.size());
    const int rank = static_cast<int>(index.result.size());

    // With the batch as the first lookup, the axes of all lookups come first.
    Ints order = allAxes(rank + 1);
    if (!indices.empty())
      std::rotate(order.begin() + 1, order.begin() + 1 + lookupRank,
                  order.begin() + 1 + lookupRank + index.lookupPosition);
    VARPS all = {stacked(table)};
    if (updates != kNoValue)
      all.push_back(permute(aligned(stacked(updates), rank), inversePermutation(order)));
    if (!indices.empty()) {
      all.push_back(
          aligned(apply(Op::Iota, {squeeze(batchSize(), {0})}, {{"count", FromOperand{0}}}), lookupRank));
    }
    for (const ValueId id : indices)
      all.push_back(batched_[id] ? aligned(stacked(id), lookupRank) : values_[id]);
    const Attribute longer("entries", withFirst(indices.empty() ? kWholeAxis : kIndices, entries));
    const VARP result = updates != kNoValue ? lz::apply(Op::IndexPut, all, step_->attributes.with(longer))
                                            : permute(lz::apply(Op::Index, all, {longer}), order);
    return unstacked(result, step_->outputs[0]);
  }

  VARP taken() {
    const int axis = normalizeAxis(step_->attributes.integer("axis"), rankOf(in_[0]));
    const ValueId result = step_->outputs[0];
    if (!batched_[in_[0]]) {
      if (axis == 0) return unchanged()[0];
      return unstacked(moveAxis(applyTo({values_[in_[0]], stacked(in_[1])}, step_->attributes)[0], axis, 0),
                       result);
    }
    if (!batched_[in_[1]]) {
      if (axis > 0) return unchanged()[0];
      return applyToStacked({stacked(in_[0]), values_[in_[1]]}, step_->attributes.with({"axis", 1}))[0];
    }
    Ints entries = kIndices;
    for (int i = 0; i < axis; ++i) entries = withFirst(kWholeAxis, entries);
    return indexed(entries, {in_[1]});
  }

  VARPS contracted() {
    constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXY";
    std::vector<Shape> shapes;
    for (const ValueId id : in_) shapes.push_back(sizes_.knownShapeOf(id));
    const EinsumEquation equation(step_->attributes.text("equation"), shapes);
    std::map<int64_t, size_t> letters;
    const auto term = [&](const Ints& indices, bool isBatched) {
      std::string text = isBatched ? "Z" : "";
      for (const int64_t index : indices) {
        const size_t letter = letters.emplace(index, letters.size()).first->second;
        if (letter >= kLetters.size()) fail("it leaves no letter for the batch");
        text += kLetters[letter];
      }
      return text;
    };
    std::string text;
    for (size_t i = 0; i < in_.size(); ++i)
      text += (i > 0 ? "," : "") + term(equation.operands[i], batched_[in_[i]]);
    text += "->" + term(equation.result, true);
    return applyToStacked(operands([&](ValueId id) { return batched_[id] ? stacked(id) : values_[id]; }),
                          {{"equation", text}});
  }

  /// Its sequences are [time, rows, features] and its states [rows, features].
  VARPS recurrent() {
    const size_t weightsEnd = step_->attributes.flag("has_bias") ? 3 : 2;
    requireShared(1, weightsEnd);
    VARPS all = {flatten(transpose(stacked(in_[0]), 0, 1), 1, 2)};
    for (size_t i = 1; i < in_.size(); ++i) all.push_back(i < weightsEnd ? values_[in_[i]] : inBatch(in_[i]));
    VARPS results = applyTo(all, step_->attributes);
    const VARP shape = shapeOf(results[0]);
    const VARP apart = concat({slice(shape, 0, 0, 1), batchSize(), integers({-1}), slice(shape, 0, 2)});
    results[0] = unstacked(transpose(reshapeTo(results[0], apart), 0, 1), step_->outputs[0]);
    return results;
  }

  VARPS batchedResults() {
    const Attributes& attributes = step_->attributes;
    const ValueId result = step_->outputs[0];
    const int rank = rankOf(result);
    switch (step_->op) {
      using enum Op;
      case ShapeOf:
        return {sampleShape(in_[0])};
      case RandomUniform:
      case RandomNormal:
        return {unstacked(apply(step_->op, {stackedShape()}, attributes.with({"shape", FromOperand{0}})),
                          result)};
      case Activation:
      case CheckIndex:
      case StopGradient:
      case Require:
      case BitCast:
        return unchanged();
      case Dropout:
        return applyTo({values_[in_[0]]}, rank > 0 ? attributes : attributes.with({"mask_rank", 1}));
      case Conv:
      case ConvInputGradient:
      case MaxPool:
      case AveragePool:
      case BatchNorm:
      case GroupNorm:
        requireShared(1);
        return unchanged();
      case PackedMatMul:
        requireShared(1);
        return applyToStacked(operands([&](ValueId id) { return batched_[id] ? stacked(id) : values_[id]; }),
                              attributes);
      case GridSample:
        return applyTo(operands([&](ValueId id) { return inBatch(id); }), attributes);
      case MatMul:
        if (rank == 2 && !batched_[in_[1]] && !attributes.flag("transpose_a")) return unchanged();
        return broadcasting(2);
      case Attention:
        if (!batched_[in_[0]] || rank == 2) return broadcasting(kMaxRank);
        return broadcasting(3);
      case Rotary:
        return broadcasting(batched_[in_[0]] ? 1 : kMaxRank);
      case Triangle:
        return broadcasting(2);
      case Transpose: {
        const Ints& order = attributes.ints("order");
        if (order.empty() || order[0] == 0)
          return {permute(values_[in_[0]], order.empty() ? Ints{0} : order)};
        return applyToStacked({stacked(in_[0])}, {{"order", withFirst({0}, oneFurther(order))}});
      }
      case Tile:
        return applyToStacked({aligned(stacked(in_[0]), rank)}, attributes);
      case Take:
        return {taken()};
      case Index:
        return {indexed(attributes.ints("entries"), {in_.begin() + 1, in_.end()})};
      case IndexPut:
        return {indexed(attributes.ints("entries"), {in_.begin() + 2, in_.end()}, in_[1])};
      case Einsum:
        return contracted();
      case Recurrent:
        return recurrent();
      case Sum:
      case Prod:
      case Max:
      case Min:
      case Mean:
      case Variance:
      case Softmax:
      case LogSoftmax:
      case Standardize:
      case Slice:
      case PutSlice:
      case Pad:
      case Concat:
      case Stack:
      case Split:
      case Unbind:
      case Roll:
      case Resize:
      case Gather:
      case Scatter:
      case ArgMax:
      case ArgSort:
      case Cumulative:
      case LinearScan:
        return alongAxes();
      default:
        break;
    }
    const OpClass opClass = infoOf(step_->op).opClass;
    if (opClass == OpClass::View) return {reshaped()};
    if (opClass == OpClass::Elementwise) return broadcasting(0);
    fail(opClass == OpClass::Staged ? "its shapes or steps can differ from sample to sample"
                                    : "the op works on one sample only");
  }

  const Program& program_;
  const NodeNamer& nodeOf_;
  SymbolicSizes sizes_;
  std::vector<int> producers_;
  VARPS values_;
  std::vector<bool> batched_;
  ValueId firstBatched_ = kNoValue;
  /// The instruction at hand, and its operands but for those that supply attributes.
  const Instruction* step_ = nullptr;
  ValueIds in_;
};

}  // namespace

void freeBatch(Model& model, const NodeNamer& nodeOf) {
  const Program& program = model.eval.program;
  std::vector<Type> types;
  for (size_t i = 0; i < model.inputNames.size(); ++i) types.push_back(program.typeOf(program.inputs[i]));
  const auto leadsWith = [](int64_t size, int leastRank) {
    return [=](const Type& type) { return type.rank() >= leastRank && type.shape[0] == size; };
  };
  if (std::ranges::any_of(types, leadsWith(kFree, 1)) || std::ranges::none_of(types, leadsWith(1, 2))) return;

  const RecordingScope recordingScope;
  Batcher batcher(program, nodeOf);
  // A vector of one element is a length for each sample or, failing that, a setting for all of them.
  for (const int leastRank : {1, 2}) {
    VARPS operands = symbolicOperands(model, model.eval);
    std::vector<bool> isBatched;
    for (size_t i = 0; i < types.size(); ++i) {
      isBatched.push_back(leadsWith(1, leastRank)(types[i]));
      if (!isBatched.back()) continue;
      Shape shape = types[i].shape;
      shape[0] = kFree;
      operands[i] = input(shape, types[i].dtype, model.inputNames[i]);
    }
    try {
      const VARPS results = batcher.run(operands, isBatched);
      operands.resize(types.size());
      model.eval = bindToSlots(record(operands, results), model);
      model.eval.program.outputs.resize(model.outputNames.size());
      model.batchObstacle.clear();
      return;
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      model.batchObstacle = error.what();
    }
  }
}

}  // namespace lz
