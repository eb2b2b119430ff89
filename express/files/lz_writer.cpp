// Writes a model as an .lz file. The same model always gives the same bytes.
#include "core/message.hpp"
#include "express/files/lz_layout.hpp"
#include "model_generated.h"

namespace lz {
namespace {

using flatbuffers::Offset;

std::span<const std::byte> bytesOf(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor.bytes()};
}

stored::SlotKind storedKind(const ModelSlot& slot) {
  using enum stored::SlotKind;
  if (slot.value.kind() != Kind::Parameter) return slot.persistent ? Buffer : NonPersistentBuffer;
  return slot.value.requiresGrad() ? Parameter : FrozenParameter;
}

/// Each part is built in a statement of its own: the order of a call's arguments is the compiler's choice.
class Writer {
 public:
  explicit Writer(const Model& model) {
    std::vector<Offset<stored::Slot>> slots;
    for (const ModelSlot& slot : model.slots) {
      const uint32_t tensor = addTensor(slot.value.read());
      const auto aliases = builder_.CreateVectorOfStrings(slot.aliases);
      const auto nodeNames = slot.nodeNames.empty() ? 0 : builder_.CreateVectorOfStrings(slot.nodeNames);
      slots.push_back(
          stored::CreateSlot(builder_, text(slot.name), storedKind(slot), tensor, aliases, nodeNames));
    }
    std::vector<Offset<stored::Entry>> metadata;
    for (const auto& [key, value] : model.metadata) {
      const auto storedKey = text(key);
      metadata.push_back(stored::CreateEntry(builder_, storedKey, text(value)));
    }
    const auto eval = addGraph(model.eval);
    const auto training = model.training ? addGraph(*model.training) : Offset<stored::Graph>();
    const auto name = text(model.name);
    const auto entries = builder_.CreateVector(metadata);
    const auto inputNames = builder_.CreateVectorOfStrings(model.inputNames);
    const auto outputNames = builder_.CreateVectorOfStrings(model.outputNames);
    const auto tensors = builder_.CreateVector(storedTensors_);
    const auto storedSlots = builder_.CreateVector(slots);
    const auto programs = builder_.CreateVector(programs_);
    const auto obstacle = model.batchObstacle.empty() ? 0 : text(model.batchObstacle);
    builder_.Finish(stored::CreateModel(builder_, name, entries, inputNames, outputNames, tensors,
                                        storedSlots, programs, eval, training, obstacle));
  }

  void writeTo(const ByteSink& sink) const {
    const auto graph = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    requireStorableGraphBytes(graph.size());
    LzHeader header{.graphBytes = graph.size(), .graphChecksum = lzChecksum(graph)};
    header.fileBytes = header.dataStart() + dataBytes_;
    header.checksum = header.expectedChecksum();

    const auto writePadded = [&](std::span<const std::byte> bytes) {
      static constexpr std::array<std::byte, kLzAlignment> kZeros{};
      sink(bytes);
      sink(std::span(kZeros).first(lzAligned(bytes.size()) - bytes.size()));
    };
    writePadded(std::as_bytes(std::span(&header, 1)));
    writePadded(graph);
    for (const Tensor& tensor : tensors_) writePadded(bytesOf(tensor));
  }

 private:
  Offset<flatbuffers::String> text(std::string_view value) {
    requireStorableGraphBytes(builder_.GetSize() + value.size());
    return builder_.CreateString(value.data(), value.size());
  }

  Offset<stored::Type> addType(const Type& type) {
    const auto dtype = text(nameOf(type.dtype));
    return stored::CreateType(builder_, dtype, builder_.CreateVector(type.shape));
  }

  uint32_t addTensor(const Tensor& tensor) {
    storedTensors_.push_back(
        stored::CreateTensor(builder_, addType(tensor.type()), dataBytes_, lzChecksum(bytesOf(tensor))));
    dataBytes_ += lzAligned(tensor.bytes());
    tensors_.push_back(tensor);
    return static_cast<uint32_t>(tensors_.size() - 1);
  }

  Offset<stored::Graph> addGraph(const ModelGraph& graph) {
    const uint32_t program = addProgram(graph.program, 0);
    const std::vector<uint32_t> slots(graph.slots.begin(), graph.slots.end());
    return stored::CreateGraph(builder_, program, builder_.CreateVector(slots));
  }

  Offset<stored::Attribute> addAttribute(Op op, const Attribute& attribute, int depth) {
    const auto named = [&]<typename Table>(Offset<Table> value) {
      return stored::CreateAttribute(builder_, text(attribute.name),
                                     stored::AttributeValueTraits<Table>::enum_value, value.Union());
    };
    const AttributeValue* value = &attribute.value;
    if (const auto* integer = std::get_if<int64_t>(value)) {
      return named(stored::CreateInteger(builder_, *integer));
    }
    if (const auto* real = std::get_if<double>(value)) return named(stored::CreateReal(builder_, *real));
    if (const auto* list = std::get_if<Ints>(value)) {
      return named(stored::CreateIntegers(builder_, builder_.CreateVector(*list)));
    }
    if (const auto* words = std::get_if<std::string>(value)) {
      return named(stored::CreateText(builder_, text(*words)));
    }
    if (const auto* operand = std::get_if<FromOperand>(value)) {
      return named(stored::CreateFromOperand(builder_, operand->index));
    }
    if (const auto* nested = std::get_if<ProgramPtr>(value)) {
      return named(stored::CreateNested(builder_, addProgram(**nested, depth + 1)));
    }
    fail("the op ", infoOf(op).name, " runs code of this process, which a file cannot hold. ",
         "Write it with built-in ops, or save the parameters alone as .safetensors");
  }

  uint32_t addProgram(const Program& program, int depth) {
    requireStorableNesting(depth);
    requireStorableOpCount(ops_ += program.instructions.size());
    std::vector<uint32_t> numbers(program.values.size());
    uint32_t nextNumber = 0;
    const auto numbered = [&](const ValueIds& ids) {
      std::vector<uint32_t> list;
      for (const ValueId id : ids) list.push_back(numbers[id]);
      return builder_.CreateVector(list);
    };

    std::vector<Offset<stored::Type>> inputs;
    for (const ValueId id : program.inputs) {
      inputs.push_back(addType(program.typeOf(id)));
      numbers[id] = nextNumber++;
    }
    std::vector<uint32_t> constants;
    for (size_t id = 0; id < program.values.size(); ++id) {
      if (!program.values[id].constant) continue;
      constants.push_back(addTensor(program.values[id].constant));
      numbers[id] = nextNumber++;
    }
    std::vector<Offset<stored::Instruction>> instructions;
    for (const Instruction& instruction : program.instructions) {
      std::vector<Offset<stored::Attribute>> attributes;
      for (const Attribute& attribute : instruction.attributes.all()) {
        attributes.push_back(addAttribute(instruction.op, attribute, depth));
      }
      std::vector<Offset<flatbuffers::String>> names;
      for (const ValueId id : instruction.outputs) {
        names.push_back(text(program.values[id].name));
        numbers[id] = nextNumber++;
      }
      const auto op = text(infoOf(instruction.op).name);
      const auto storedAttributes = builder_.CreateVector(attributes);
      const auto operands = numbered(instruction.inputs);
      const auto precision = instruction.precision == Precision::BFloat16 ? stored::Precision::BFloat16
                                                                          : stored::Precision::Float32;
      instructions.push_back(stored::CreateInstruction(builder_, op, storedAttributes, operands,
                                                       builder_.CreateVector(names), precision));
    }
    const auto outputs = numbered(program.outputs);
    const auto storedInputs = builder_.CreateVector(inputs);
    const auto storedConstants = builder_.CreateVector(constants);
    programs_.push_back(stored::CreateProgram(builder_, storedInputs, storedConstants,
                                              builder_.CreateVector(instructions), outputs));
    return static_cast<uint32_t>(programs_.size() - 1);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Tensor> tensors_;
  std::vector<Offset<stored::Tensor>> storedTensors_;
  std::vector<Offset<stored::Program>> programs_;
  uint64_t dataBytes_ = 0;
  uint64_t ops_ = 0;
};

}  // namespace

void writeLz(const Model& model, const ByteSink& sink) { Writer(model).writeTo(sink); }

}  // namespace lz
