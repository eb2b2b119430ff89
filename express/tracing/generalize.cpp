// Walks the traces side by side, and rebuilds each instruction over free dimensions.
#include "express/tracing/generalize.hpp"

#include <algorithm>
#include <cstring>

#include "core/message.hpp"
#include "core/supplied_attributes.hpp"
#include "express/model.hpp"
#include "express/tracing/size_formula.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

bool varies(const Ints& numbers) {
  return std::adjacent_find(numbers.begin(), numbers.end(), std::not_equal_to()) != numbers.end();
}

bool sameContents(const Tensor& a, const Tensor& b) {
  if (!a || !b) return !a && !b;
  return a.type() == b.type() && (a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

/// An integer as a list of one.
Ints integersOf(const AttributeValue& value) {
  if (const auto* list = std::get_if<Ints>(&value)) return *list;
  return {std::get<int64_t>(value)};
}

template <typename... Parts>
[[noreturn]] void bakedIn(Op op, const Parts&... cause) {
  fail<ShapeError>("a size would be baked in at the op ", infoOf(op).name, ": ", cause...,
                   ". Compute it with ops on shapeOf(x), or declare the inputs with that dimension fixed");
}

/// Size formulas as ops on `shapeOf` of stand-ins for the values whose dimensions they use.
class SizeArithmetic {
 public:
  SizeArithmetic(Program& program, const ValueIds& newIds) : program_(program), newIds_(newIds) {}

  /// A vector of one element.
  VARP build(const SizeFormula& formula) {
    VARP size = sizeOf(*formula.factors[0]);
    for (size_t i = 1; i < formula.factors.size(); ++i) size = size * sizeOf(*formula.factors[i]);
    if (formula.addend) {
      size = formula.sign > 0 ? size + sizeOf(*formula.addend) : size - sizeOf(*formula.addend);
    }
    if (formula.scale != 1) size = size * formula.scale;
    if (formula.offset != 0) size = size + formula.offset;
    return formula.divisor == 1 ? size : floorDivide(size, formula.divisor);
  }

  /// Appends what computes `result` to the program.
  ValueId append(const VARP& result) {
    const Program arithmetic = record(standIns_, {result}).program;
    ValueIds ids(arithmetic.values.size());
    for (size_t i = 0; i < sources_.size(); ++i) ids[arithmetic.inputs[i]] = sources_[i];
    for (size_t id = 0; id < ids.size(); ++id) {
      if (arithmetic.values[id].constant) ids[id] = program_.addConstant(arithmetic.values[id].constant);
    }
    for (const Instruction& instruction : arithmetic.instructions) {
      ValueIds operands;
      for (const ValueId id : instruction.inputs) operands.push_back(ids[id]);
      ids[instruction.outputs[0]] =
          appendRecorded(program_, {instruction.op, instruction.attributes, operands})[0];
    }
    return ids[arithmetic.outputs[0]];
  }

 private:
  VARP sizeOf(const Dimension& dimension) {
    const Type& type = program_.typeOf(sources_.emplace_back(newIds_[dimension.value]));
    const VARP& standIn = standIns_.emplace_back(input(type.shape, type.dtype));
    return slice(shapeOf(standIn), 0, dimension.axis, dimension.axis + 1);
  }

  const RecordingScope recordingScope_;
  Program& program_;
  const ValueIds& newIds_;
  VARPS standIns_;
  ValueIds sources_;
};

class Generalization {
 public:
  explicit Generalization(const std::vector<const Program*>& traces)
      : traces_(traces), first_(*traces[0]), newIds_(first_.values.size(), kNoValue) {}

  Program run() {
    requireSameStructure();
    for (const ValueId id : first_.inputs) {
      Type type = first_.typeOf(id);
      for (int axis = 0; axis < type.rank(); ++axis) {
        if (varies(sizesOf(id, axis))) type.shape[axis] = kFree;
      }
      newIds_[id] = result_.addInput(type, first_.values[id].name);
      collectDimensions(id, earlier_);
    }
    for (size_t id = 0; id < newIds_.size(); ++id) {
      if (first_.values[id].constant) newIds_[id] = result_.addConstant(first_.values[id].constant);
    }
    for (size_t index = 0; index < first_.instructions.size(); ++index) rebuild(index);
    for (const ValueId id : first_.outputs) result_.outputs.push_back(newIds_[id]);
    return std::move(result_);
  }

 private:
  /// Afterwards, an id stands for the same value in every trace.
  void requireSameStructure() const {
    for (const Program* trace : traces_) {
      const auto sameValue = [&](ValueId a, ValueId b) {
        return a == b && sameContents(first_.values[a].constant, trace->values[b].constant) &&
               first_.typeOf(a).rank() == trace->typeOf(b).rank();
      };
      const auto sameValues = [&](const ValueIds& a, const ValueIds& b) {
        return std::equal(a.begin(), a.end(), b.begin(), b.end(), sameValue);
      };
      const auto [mine, theirs] =
          std::mismatch(first_.instructions.begin(), first_.instructions.end(), trace->instructions.begin(),
                        trace->instructions.end(), [](const auto& a, const auto& b) { return a.op == b.op; });
      if (mine != first_.instructions.end() || theirs != trace->instructions.end()) {
        bakedIn(mine != first_.instructions.end() ? mine->op : theirs->op,
                "whether it runs depends on a free dimension");
      }
      for (size_t index = 0; index < first_.instructions.size(); ++index) {
        const Instruction& a = first_.instructions[index];
        const Instruction& b = trace->instructions[index];
        if (!sameValues(a.inputs, b.inputs)) bakedIn(a.op, "an operand is made from a free dimension's size");
        if (!sameValues(a.outputs, b.outputs) || a.attributes.all().size() != b.attributes.all().size()) {
          bakedIn(a.op, "its form depends on a free dimension");
        }
      }
      if (!sameValues(first_.inputs, trace->inputs) || !sameValues(first_.outputs, trace->outputs)) {
        fail<ShapeError>("a size would be baked in: the outputs are made from a free dimension's size");
      }
    }
  }

  Ints sizesOf(ValueId id, int axis) const {
    Ints sizes;
    for (const Program* trace : traces_) sizes.push_back(trace->typeOf(id).shape[axis]);
    return sizes;
  }

  static void addIfNew(const Dimension& dimension, std::vector<Dimension>& dimensions) {
    const auto same = [&](const Dimension& known) { return known.sizes == dimension.sizes; };
    if (std::none_of(dimensions.begin(), dimensions.end(), same)) dimensions.push_back(dimension);
  }

  void collectDimensions(ValueId id, std::vector<Dimension>& dimensions) const {
    for (int axis = 0; axis < first_.typeOf(id).rank(); ++axis) {
      const Ints sizes = sizesOf(id, axis);
      if (varies(sizes) && std::count(sizes.begin(), sizes.end(), kFree) == 0) {
        addIfNew({id, axis, sizes}, dimensions);
      }
    }
  }

  /// A reshape in which one dimension varies needs no arithmetic, and keeps the others known.
  std::optional<Shape> shapeWithOneInferred(const Instruction& instruction) const {
    if (instruction.op != Op::Reshape || instruction.attributes.operandCount() > 0) return std::nullopt;
    Shape shape = first_.typeOf(instruction.outputs[0]).shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (varies(sizesOf(instruction.outputs[0], axis))) shape[axis] = -1;
    }
    const bool isClear =
        std::count(shape.begin(), shape.end(), -1) == 1 && std::count(shape.begin(), shape.end(), 0) == 0;
    return isClear ? std::optional(shape) : std::nullopt;
  }

  /// The operand that supplies an attribute which has `values` in the traces.
  ValueId computeAttribute(const Instruction& instruction, const Attribute& attribute,
                           const std::vector<const AttributeValue*>& values) {
    std::vector<Dimension> dimensions;
    for (const ValueId id : instruction.inputs) collectDimensions(id, dimensions);
    for (const Dimension& dimension : earlier_) addIfNew(dimension, dimensions);

    std::vector<Ints> columns(integersOf(attribute.value).size());
    for (const AttributeValue* value : values) {
      const Ints row = integersOf(*value);
      if (row.size() != columns.size()) bakedIn(instruction.op, "its form depends on a free dimension");
      for (size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
    }
    SizeArithmetic arithmetic(result_, newIds_);
    VARPS elements;
    for (const Ints& column : columns) {
      if (!varies(column)) {
        elements.push_back(constant(Ints{column[0]}, {1}));
      } else if (const std::optional<SizeFormula> formula = solveSize(column, dimensions)) {
        elements.push_back(arithmetic.build(*formula));
      } else {
        bakedIn(instruction.op, "its \"", attribute.name, "\" changes with a free dimension, and is no ",
                "product, sum or multiple of dimensions");
      }
    }
    const bool isList = std::holds_alternative<Ints>(attribute.value);
    return arithmetic.append(isList ? concat(elements) : reshape(elements[0], {}));
  }

  /// Adds to `operands` if the attribute has to come from one.
  AttributeValue generalizeAttribute(size_t index, const Attribute& attribute, ValueIds& operands) {
    const Instruction& instruction = first_.instructions[index];
    std::vector<const AttributeValue*> values;
    for (const Program* trace : traces_) {
      const AttributeValue* value = trace->instructions[index].attributes.find(attribute.name);
      if (!value || value->index() != attribute.value.index()) {
        bakedIn(instruction.op, "its form depends on a free dimension");
      }
      values.push_back(value);
    }
    if (std::holds_alternative<ProgramPtr>(attribute.value)) {
      std::vector<const Program*> nested;
      nested.reserve(values.size());
      for (const AttributeValue* value : values) nested.push_back(std::get<ProgramPtr>(*value).get());
      return std::make_shared<const Program>(generalize(nested));
    }
    // A user's op is a new object in each trace.
    const auto isSame = [&](const AttributeValue* value) { return *value == attribute.value; };
    if (std::holds_alternative<ExtensionPtr>(attribute.value) ||
        std::all_of(values.begin(), values.end(), isSame)) {
      return attribute.value;
    }
    if (!std::holds_alternative<int64_t>(attribute.value) && !std::holds_alternative<Ints>(attribute.value)) {
      bakedIn(instruction.op, "its \"", attribute.name, "\" changes with a free dimension");
    }
    if (std::optional<Shape> shape = shapeWithOneInferred(instruction)) return *std::move(shape);
    operands.push_back(computeAttribute(instruction, attribute, values));
    return FromOperand{static_cast<int>(operands.size() - 1)};
  }

  /// A list attribute, with `kUnknown` wherever the traces differ.
  Ints fixedEntries(size_t index, const std::string& name) const {
    Ints entries = first_.instructions[index].attributes.ints(name);
    for (const Program* trace : traces_) {
      const Ints& other = trace->instructions[index].attributes.ints(name);
      for (size_t i = 0; i < entries.size(); ++i) {
        if (entries[i] != other[i]) entries[i] = kUnknown;
      }
    }
    return entries;
  }

  void rebuild(size_t index) {
    const Instruction& instruction = first_.instructions[index];
    ValueIds operands;
    for (const ValueId id : instruction.inputs) operands.push_back(newIds_[id]);
    std::vector<Attribute> attributes;
    for (const Attribute& attribute : instruction.attributes.all()) {
      const size_t given = operands.size();
      attributes.emplace_back(attribute.name, generalizeAttribute(index, attribute, operands));
      if (operands.size() > given && std::holds_alternative<Ints>(attribute.value)) {
        attributes.emplace_back(knownPartOf(attribute.name), fixedEntries(index, attribute.name));
      }
    }
    ValueIds outputs;
    try {
      outputs = appendRecorded(result_,
                               {instruction.op, Attributes(attributes), operands, {}, instruction.precision});
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      bakedIn(instruction.op, error.what());
    }
    if (outputs.size() != instruction.outputs.size()) {
      bakedIn(instruction.op, "the number of its outputs depends on a free dimension");
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      newIds_[id] = outputs[i];
      result_.values[outputs[i]].name = first_.values[id].name;
      collectDimensions(id, earlier_);
    }
  }

  const std::vector<const Program*>& traces_;
  const Program& first_;
  ValueIds newIds_;
  /// The varying dimensions of the values so far, each pattern of sizes once.
  std::vector<Dimension> earlier_;
  Program result_;
};

}  // namespace

Program generalize(const std::vector<const Program*>& traces) { return Generalization(traces).run(); }

}  // namespace lz
