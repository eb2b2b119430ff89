// Reads an .lz file, trusting none of it: checksums find damage, and every index, size and op is checked too.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "backend/team.hpp"
#include "core/shape_math.hpp"
#include "core/supplied_attributes.hpp"
#include "express/files/lz_verify.hpp"

namespace lz {
namespace {

template <typename List>
auto& element(List& list, uint32_t index, std::string_view what) {
  if (index >= list.size()) failAsDamaged("it refers to ", what, " ", index, " of ", list.size());
  return list[index];
}

std::vector<uint64_t> checksumsOf(const std::vector<std::span<const std::byte>>& parts, uint64_t bytes) {
  // Less is done before another thread has started.
  constexpr uint64_t kBytesPerThread = uint64_t{2} << 20;
  const auto threads = std::clamp<uint64_t>(bytes / kBytesPerThread, 1, Executor::global()->threads());
  const TeamLease team(static_cast<int>(threads), TeamLease::IfBusy::RunAlone);
  std::vector<uint64_t> checksums(parts.size());
  std::atomic<size_t> next = 0;
  parallelRun(team.threads(), [&](int) {
    for (size_t i = next++; i < parts.size(); i = next++) checksums[i] = lzChecksum(parts[i]);
  });
  return checksums;
}

/// Attributes that operands supply count as unknown.
Types resultTypesOf(const Instruction& instruction, const Program& program) {
  std::vector<const Type*> operands;
  for (const ValueId id : instruction.inputs) operands.push_back(&program.typeOf(id));
  try {
    const Attributes attributes =
        supplyAttributes(instruction.attributes, operands, [](int) { return Tensor(); });
    operands.resize(operands.size() - instruction.attributes.operandCount());
    return inferTypes(instruction.op, attributes, operands);
  } catch (const Error&) {
    rethrowWithContext(message(infoOf(instruction.op).name, ": "));
  }
}

class Reader {
 public:
  explicit Reader(const FileContents& file)
      : file_(file),
        header_(checkedHeader(file.bytes)),
        stored_(verifiedGraph(file.bytes, header_)),
        budget_(header_.graphBytes),
        programUsed_(stored_.programs()->size()) {}

  Model read() {
    readTensors();
    Model model{.name = text(stored_.name()),
                .inputNames = distinctTexts(*stored_.input_names()),
                .outputNames = distinctTexts(*stored_.output_names())};
    for (const stored::Entry* entry : *stored_.metadata()) {
      model.metadata[text(entry->key())] = text(entry->value());
    }
    for (const stored::Slot* slot : *stored_.slots()) model.slots.push_back(readSlot(*slot));
    if (stored_.eval() == nullptr) fail<FileError>("it holds no graph");
    model.eval = readGraph(*stored_.eval(), model);
    if (stored_.training() != nullptr) model.training = readGraph(*stored_.training(), model);
    if (stored_.batch_obstacle() != nullptr) model.batchObstacle = text(stored_.batch_obstacle());
    dropResidentPages(file_);
    return model;
  }

 private:
  /// What is read from the graph is no larger than the graph.
  void charge(uint64_t bytes) {
    if (bytes > budget_) failAsRepetitive();
    budget_ -= bytes;
  }

  std::string text(const flatbuffers::String* stored) {
    charge(stored->size() + 4);
    return stored->str();
  }

  template <typename T>
  std::vector<T> list(const flatbuffers::Vector<T>* stored) {
    charge(stored->size() * sizeof(T));
    // The verifier checks a list's alignment for its length only.
    std::vector<T> values(stored->size());
    if (!values.empty()) std::memcpy(values.data(), stored->Data(), values.size() * sizeof(T));
    return values;
  }

  std::vector<std::string> distinctTexts(
      const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>& stored) {
    std::vector<std::string> texts;
    std::unordered_set<std::string> seen;
    for (const flatbuffers::String* each : stored) {
      texts.push_back(text(each));
      if (!seen.insert(texts.back()).second)
        failAsDamaged("the name \"", texts.back(), "\" is declared twice");
    }
    return texts;
  }

  Type readType(const stored::Type& stored, bool allowFree) {
    Type type{dtypeNamed(text(stored.dtype())), list(stored.shape())};
    validateShape(type.shape, allowFree);
    return type;
  }

  std::string describeTensor(size_t index) const {
    for (const stored::Slot* slot : *stored_.slots()) {
      if (slot->tensor() == index) return message("the tensor \"", slot->name()->string_view(), "\"");
    }
    return "a constant";
  }

  void requireZeros(uint64_t begin, uint64_t end) const {
    const auto gap = file_.bytes.subspan(begin, end - begin);
    if (std::any_of(gap.begin(), gap.end(), [](std::byte each) { return each != std::byte{0}; })) {
      failAsDamaged("the padding after byte ", begin, " is not zero");
    }
  }

  /// Accounts for every byte after the graph.
  void readTensors() {
    const uint64_t dataBytes = header_.fileBytes - header_.dataStart();
    std::vector<std::span<const std::byte>> parts;
    std::vector<Type> types;
    uint64_t checked = sizeof header_ + header_.graphBytes;
    for (const stored::Tensor* tensor : *stored_.tensors()) {
      const Type& type = types.emplace_back(readType(*tensor->type(), /*allowFree=*/false));
      const uint64_t start = header_.dataStart() + tensor->offset();
      if (tensor->offset() > dataBytes || type.bytes() > dataBytes - tensor->offset() || start < checked ||
          start % kLzAlignment != 0) {
        failAsDamaged(describeTensor(parts.size()), " is out of place");
      }
      requireZeros(checked, start);
      parts.push_back(file_.bytes.subspan(start, type.bytes()));
      checked = start + type.bytes();
    }
    requireZeros(checked, header_.fileBytes);
    const std::vector<uint64_t> checksums = checksumsOf(parts, dataBytes);
    for (uint32_t i = 0; i < parts.size(); ++i) {
      if (checksums[i] != stored_.tensors()->Get(i)->checksum()) {
        failAsDamaged(describeTensor(i), " does not match its checksum");
      }
      tensors_.push_back(file_.tensorAt(parts[i].data() - file_.bytes.data(), types[i]));
    }
  }

  /// Each has one use, since each use costs a pass over its contents.
  Tensor takeTensor(uint32_t index) {
    Tensor tensor = std::exchange(element(tensors_, index, "tensor"), {});
    if (!tensor) failAsDamaged("it uses tensor ", index, " twice");
    return tensor;
  }

  ModelSlot readSlot(const stored::Slot& stored) {
    using enum stored::SlotKind;
    ModelSlot slot{.name = text(stored.name()),
                   .aliases = distinctTexts(*stored.aliases()),
                   .persistent = stored.kind() != NonPersistentBuffer};
    if (stored.node_names() != nullptr) {
      for (const flatbuffers::String* name : *stored.node_names()) slot.nodeNames.push_back(text(name));
    }
    if (stored.kind() > MAX) failAsTooNew("\"", slot.name, "\" is of a kind");
    const Tensor contents = takeTensor(stored.tensor());
    slot.value = stored.kind() >= Buffer ? buffer(contents, slot.name) : parameter(contents, slot.name);
    if (stored.kind() == FrozenParameter) slot.value.setRequiresGrad(false);
    return slot;
  }

  AttributeValue readValue(const stored::Attribute& attribute, int depth) {
    using enum stored::AttributeValue;
    switch (attribute.value_type()) {
      case Integer:
        return attribute.value_as_Integer()->value();
      case Real:
        return attribute.value_as_Real()->value().value_or(0);
      case Integers:
        return list(attribute.value_as_Integers()->values());
      case Text:
        return text(attribute.value_as_Text()->value());
      case FromOperand:
        return lz::FromOperand{attribute.value_as_FromOperand()->index()};
      case Nested:
        return std::make_shared<const Program>(
            readProgram(attribute.value_as_Nested()->program(), depth + 1));
      default:
        failAsTooNew("the attribute \"", attribute.name()->string_view(), "\" is of a kind");
    }
  }

  Attributes readAttributes(const stored::Instruction& instruction, int depth) {
    std::vector<Attribute> attributes;
    for (const stored::Attribute* attribute : *instruction.attributes()) {
      const std::string name = text(attribute->name());
      attributes.emplace_back(name, readValue(*attribute, depth));
    }
    return Attributes(std::move(attributes));
  }

  ValueIds readValueIds(const flatbuffers::Vector<uint32_t>* stored, const Program& program) {
    ValueIds ids;
    for (const uint32_t id : list(stored)) {
      element(program.values, id, "value");
      ids.push_back(static_cast<ValueId>(id));
    }
    return ids;
  }

  void appendInstruction(const stored::Instruction& instruction, Program& program, int depth) {
    const std::string name = text(instruction.op());
    const std::optional<Op> op = opNamed(name);
    if (!op) failAsTooNew("it uses the op \"", name, "\"");
    if (infoOf(*op).opClass == OpClass::Internal) failAsDamaged("it uses the internal op \"", name, "\"");
    if (instruction.precision() > stored::Precision::MAX) failAsTooNew("its op ", name, " has a precision");
    const Precision precision =
        instruction.precision() == stored::Precision::BFloat16 ? Precision::BFloat16 : Precision::Float32;

    Instruction read{.op = *op,
                     .attributes = readAttributes(instruction, depth),
                     .inputs = readValueIds(instruction.operands(), program),
                     .precision = precision};
    // Counted before they become values: a shape rule can give a million results for a few bytes.
    Types types = resultTypesOf(read, program);
    const auto& names = *instruction.output_names();
    if (types.size() != names.size()) failAsDamaged("its op ", name, " has the wrong number of outputs");
    for (uint32_t i = 0; i < names.size(); ++i) {
      read.outputs.push_back(program.addValue({.type = std::move(types[i]), .name = text(names[i])}));
    }
    program.instructions.push_back(std::move(read));
  }

  Program readProgram(uint32_t index, int depth) {
    requireStorableNesting(depth);
    if (element(programUsed_, index, "program")++ != 0) failAsDamaged("it uses program ", index, " twice");
    const stored::Program& stored = *stored_.programs()->Get(index);
    Program program;
    for (const stored::Type* type : *stored.inputs()) program.addInput(readType(*type, /*allowFree=*/true));
    for (const uint32_t tensor : list(stored.constants())) {
      program.addConstant(takeTensor(tensor));
    }
    for (const stored::Instruction* instruction : *stored.instructions()) {
      appendInstruction(*instruction, program, depth);
    }
    program.outputs = readValueIds(stored.outputs(), program);
    return program;
  }

  ModelGraph readGraph(const stored::Graph& stored, const Model& model) {
    ModelGraph graph{.program = readProgram(stored.program(), 0)};
    const Program& program = graph.program;
    if (program.inputs.size() != model.inputNames.size() + stored.slots()->size() ||
        program.outputs.size() != model.outputNames.size()) {
      failAsDamaged("its graph does not have the declared inputs and outputs");
    }
    for (const uint32_t position : list(stored.slots())) {
      const ModelSlot& slot = element(model.slots, position, "slot");
      if (program.typeOf(program.inputs[model.inputNames.size() + graph.slots.size()]) != slot.value.type()) {
        failAsDamaged("the tensor \"", slot.name, "\" does not have the type that the graph expects");
      }
      graph.slots.push_back(static_cast<int>(position));
    }
    return graph;
  }

  const FileContents& file_;
  LzHeader header_;
  const stored::Model& stored_;
  uint64_t budget_;
  std::vector<Tensor> tensors_;
  std::vector<uint8_t> programUsed_;
};

}  // namespace

Model readLz(const FileContents& file) {
  try {
    return Reader(file).read();
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    fail<FileError>("its graph is not valid: ", error.what());
  }
}

}  // namespace lz
