// Changes the programs and tensors of an .lz file or a checkpoint. The writer checks no op, so whatever comes
// of it reaches the reader.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "core/passes/passes.hpp"
#include "express/files/lz_layout.hpp"
#include "lazulite/error.hpp"
#include "tests/fuzz/mutators/mutators.hpp"
#include "tests/fuzz/repaired_lz.hpp"

namespace lz::fuzz {
namespace {

/// An instruction from an earlier input, to be put into others.
struct Donor {
  Instruction instruction;
  std::vector<Value> operands;
};

class ModelMutator {
 public:
  ModelMutator(Model& model, unsigned seed) : model_(model), random_(seed) {}

  void mutate() {
    ModelGraph& graph = model_.training && oneIn(2) ? *model_.training : model_.eval;
    Program& program = graph.program;
    if (program.instructions.empty()) {
      if (!model_.slots.empty()) changeSlot();
      return;
    }
    constexpr size_t kMostOutputs = 8;
    if (program.outputs.size() > kMostOutputs && !model_.training) {
      program.outputs = {pick(program.outputs)};
      program = removeDeadCode(std::move(program));
      if (program.instructions.empty()) return;
    }
    remember(program);
    if (!model_.training && !oneIn(4)) promoteConstants(graph);
    do {
      if (oneIn(5)) {
        changeSizes(program);
      } else {
        changeProgram(program);
      }
    } while (oneIn(4));
    fitDeclarations(graph);
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  bool oneIn(size_t count) { return below(count) == 0; }
  auto pick(auto& list) -> decltype(list[0]) { return list[below(std::size(list))]; }

  int64_t size() {
    static constexpr int64_t kSizes[] = {0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 17, 32, 33, 64, 70};
    return pick(kSizes);
  }

  int64_t integer(int64_t old) {
    using Limits = std::numeric_limits<int64_t>;
    static constexpr int64_t kEdges[] = {Limits::min(), Limits::min() + 1, Limits::max(), kUnknown,
                                         kMaxElements,  -kMaxElements,     1 << 29,       1 << 30,
                                         INT32_MAX,     INT32_MIN,         1LL << 32,     1LL << 62};
    if (oneIn(3)) return pick(kEdges);
    if (oneIn(3)) return static_cast<int64_t>(static_cast<uint64_t>(old) + below(3) - 1);
    return oneIn(4) ? -1 - static_cast<int64_t>(below(4)) : size();
  }

  double real() {
    static constexpr double kReals[] = {0,      -0.0,  1,      -1,  0.5,      2,         255, -128,
                                        1e-300, 1e300, -1e300, 3e9, INFINITY, -INFINITY, NAN, 1e-3};
    return pick(kReals);
  }

  DType dtype() { return static_cast<DType>(below(static_cast<size_t>(DType::Bool) + 1)); }

  void changeList(Ints& list, const auto& next) {
    if (list.empty() || oneIn(8)) {
      list.insert(list.begin() + static_cast<ptrdiff_t>(below(list.size() + 1)), oneIn(2) ? 1 : next(0));
    } else if (oneIn(8)) {
      list.erase(list.begin() + static_cast<ptrdiff_t>(below(list.size())));
    } else if (oneIn(4)) {
      std::ranges::fill(list, next(list[0]));
    } else {
      int64_t& entry = pick(list);
      entry = next(entry);
    }
  }

  /// Its elements are those of `old`, again and again. Empty if it would be large.
  static Tensor refilled(const Tensor& old, Type type) {
    std::ranges::replace(type.shape, kFree, 2);
    constexpr int64_t kMostElements = 4096;
    if (type.count() > kMostElements) return {};
    if (!old || old.count() == 0) return Tensor::zeros(type);
    const Tensor source = old.to(type.dtype);
    Tensor tensor(type);
    for (size_t at = 0; at < tensor.bytes(); at += source.bytes()) {
      std::memcpy(static_cast<std::byte*>(tensor.mutableData()) + at, source.data(),
                  std::min(source.bytes(), tensor.bytes() - at));
    }
    return tensor;
  }

  static void retype(Value& value, const Type& type) {
    if (value.constant && !refilled(value.constant, type)) return;
    if (value.constant) value.constant = refilled(value.constant, type);
    value.type = value.constant ? value.constant.type() : type;
  }

  Type changedType(Type type) {
    if (oneIn(3)) return {dtype(), type.shape};
    changeList(type.shape, [&](int64_t) { return oneIn(10) ? kFree : size(); });
    // An empty tensor takes no room in the file, however long its other axes are.
    if (std::ranges::count(type.shape, 0) > 0 && oneIn(2))
      std::ranges::replace(type.shape, std::ranges::max(type.shape), int64_t{1} << 36);
    return type;
  }

  Tensor changedElement(const Tensor& tensor) {
    if (tensor.count() == 0) return tensor;
    const Tensor element = Tensor::scalar(oneIn(2) ? Scalar(real()) : Scalar(integer(0)), tensor.dtype());
    Tensor changed = tensor;
    std::memcpy(static_cast<std::byte*>(changed.mutableData()) + below(tensor.count()) * element.bytes(),
                element.data(), element.bytes());
    return changed;
  }

  void changeSlot() {
    ModelSlot& slot = pick(model_.slots);
    const Tensor old = slot.value.read();
    const Tensor changed = oneIn(4) ? refilled(old, changedType(old.type())) : changedElement(old);
    if (changed) slot.value = buffer(changed);
    if (oneIn(20)) slot.name += "x";
    if (oneIn(20)) model_.slots.push_back({slot.name + "x", slot.value});
  }

  /// One size, or one dtype, becomes another wherever it stands, so that the program is likely to stay valid.
  void changeSizes(Program& program) {
    const Type model = pick(program.values).type;
    const bool ofDType = model.shape.empty() || oneIn(5);
    const int64_t from = ofDType ? 0 : pick(model.shape);
    const int64_t to = size();
    const DType toDType = dtype();
    for (Value& value : program.values) {
      Type type = value.type;
      if (ofDType && type.dtype == model.dtype) type.dtype = toDType;
      if (!ofDType) std::ranges::replace(type.shape, from, to);
      if (type != value.type) retype(value, type);
    }
    for (Instruction& instruction : program.instructions) {
      for (const char* name : {"shape", "input_shape", "groups"}) {
        if (ofDType || !instruction.attributes.has(name)) continue;
        AttributeValue value = *instruction.attributes.find(name);
        if (auto* list = std::get_if<Ints>(&value)) std::ranges::replace(*list, from, to);
        if (value == AttributeValue(from)) value = to;
        instruction.attributes = instruction.attributes.with({name, value});
      }
    }
  }

  // NOLINTBEGIN(misc-no-recursion): as deep as control flow nests
  void changeProgram(Program& program) {
    if (program.instructions.empty() || oneIn(6)) return appendDonor(program);
    Instruction& instruction = pick(program.instructions);
    const size_t choice = below(20);
    if (choice < 10) {
      changeAttribute(program, instruction);
    } else if (choice < 16 && !instruction.inputs.empty()) {
      Value& operand = program.values[pick(instruction.inputs)];
      if (operand.constant && oneIn(2)) {
        operand.constant = changedElement(operand.constant);
      } else {
        retype(operand, changedType(operand.type));
      }
    } else if (choice < 18) {
      // Operands are numbered before their instruction's results.
      Ints operands(instruction.inputs.begin(), instruction.inputs.end());
      changeList(operands, [&](int64_t) { return static_cast<int64_t>(below(instruction.outputs[0] + 1)); });
      instruction.inputs.assign(operands.begin(), operands.end());
      for (ValueId& id : instruction.inputs) id = std::min(id, instruction.outputs[0]);
    } else if (oneIn(2)) {
      const std::span ops = allOps();
      instruction.op = pick(ops).op;
    } else if (oneIn(2) && !program.outputs.empty()) {
      pick(program.outputs) = static_cast<ValueId>(below(program.values.size()));
    } else {
      instruction.precision = Precision::BFloat16;
    }
  }

  void changeAttribute(Program& program, Instruction& instruction) {
    std::vector<Attribute> list(instruction.attributes.all().begin(), instruction.attributes.all().end());
    if (list.empty() || oneIn(10)) {
      const std::span given = pick(donors()).instruction.attributes.all();
      if (!given.empty()) instruction.attributes = instruction.attributes.with(pick(given));
      return;
    }
    std::swap(pick(list), list.back());
    AttributeValue& value = list.back().value;
    if (oneIn(20)) {
      list.pop_back();
    } else if (oneIn(12)) {
      supplyFromOperand(program, instruction, value);
    } else if (auto* number = std::get_if<int64_t>(&value)) {
      *number = integer(*number);
    } else if (auto* numbers = std::get_if<Ints>(&value)) {
      changeList(*numbers, [&](int64_t old) { return integer(old); });
    } else if (auto* text = std::get_if<std::string>(&value)) {
      text->replace(below(text->size() + 1), below(2), below(2), pick("abij.,->"));
    } else if (auto* operand = std::get_if<FromOperand>(&value)) {
      operand->index = static_cast<int>(integer(operand->index));
    } else if (auto* nested = std::get_if<ProgramPtr>(&value)) {
      Program changed = **nested;
      changeProgram(changed);
      *nested = std::make_shared<const Program>(std::move(changed));
    } else {
      value = real();
    }
    instruction.attributes = Attributes(std::move(list));
  }
  // NOLINTEND(misc-no-recursion)

  static void supplyFromOperand(Program& program, Instruction& instruction, AttributeValue& value) {
    Tensor contents;
    if (const auto* number = std::get_if<int64_t>(&value)) contents = Tensor::scalar(*number, DType::Int64);
    if (const auto* number = std::get_if<double>(&value)) contents = Tensor::scalar(*number, DType::Float64);
    if (const auto* list = std::get_if<Ints>(&value)) contents = Tensor::from(*list, {std::ssize(*list)});
    if (!contents) return;
    value = FromOperand{static_cast<int>(instruction.inputs.size())};
    instruction.inputs.push_back(program.addConstant(contents));
  }

  /// An op over constants alone would be folded. Its first operand becomes an input, and the others
  /// parameters.
  void promoteConstants(ModelGraph& graph) {
    Program& program = graph.program;
    const ValueIds& operands = pick(program.instructions).inputs;
    if (!std::ranges::all_of(operands, [&](ValueId id) { return !!program.values[id].constant; })) return;
    for (const ValueId id : operands) {
      Tensor& contents = program.values[id].constant;
      if (!contents || !isFloating(contents.dtype())) continue;
      const std::string name = "operand" + std::to_string(program.inputs.size());
      if (id == operands[0]) {
        program.inputs.insert(program.inputs.begin(), id);
        model_.inputNames.insert(model_.inputNames.begin(), name);
      } else {
        program.inputs.push_back(id);
        graph.slots.push_back(static_cast<int>(model_.slots.size()));
        model_.slots.push_back({name, parameter(contents)});
      }
      contents = {};
    }
  }

  static std::vector<Donor>& donors() {
    static std::vector<Donor> all;
    return all;
  }

  /// Keeps the latest use of each op.
  void remember(const Program& program) {
    Donor donor{pick(program.instructions), {}};
    for (const ValueId id : donor.instruction.inputs) donor.operands.push_back(program.values[id]);
    std::erase_if(donors(), [&](const Donor& old) { return old.instruction.op == donor.instruction.op; });
    donors().push_back(std::move(donor));
  }

  /// It continues from one of the program's outputs, as do its other operands that were like its first.
  void appendDonor(Program& program) {
    if (program.outputs.empty()) return;
    auto [instruction, operands] = pick(donors());
    ValueId& output = pick(program.outputs);
    for (size_t i = 0; i < operands.size(); ++i) {
      const Type type = operands[i].type == operands[0].type ? program.typeOf(output) : operands[i].type;
      const Tensor contents = refilled(operands[i].constant, type);
      instruction.inputs[i] = i == 0 || !contents ? output : program.addConstant(contents);
    }
    for (ValueId& id : instruction.outputs) id = program.addValue({program.typeOf(output)});
    output = pick(instruction.outputs);
    program.instructions.push_back(std::move(instruction));
  }

  void fitDeclarations(const ModelGraph& graph) {
    model_.outputNames.resize(graph.program.outputs.size());
    for (size_t i = 0; i < graph.slots.size(); ++i) {
      VARP& slot = model_.slots[graph.slots[i]].value;
      const Type& type = graph.program.typeOf(graph.program.inputs[graph.inputCount() + i]);
      Tensor contents = type == slot.type() ? slot.read() : refilled(slot.read(), type);
      if (!contents) continue;
      if (oneIn(8 * graph.slots.size())) contents = changedElement(contents);
      slot =
          slot.kind() == Kind::Parameter && isFloating(type.dtype) ? parameter(contents) : buffer(contents);
    }
  }

  Model& model_;
  std::mt19937 random_;
};

}  // namespace

std::string mutateLz(Bytes input, unsigned seed) {
  if (seed % 8 == 0) return {};
  // Most changes make a file that is refused, so the next starts from the last one that was not.
  static Model last;
  try {
    last = readLz(FileContents::copyOf(repairedLz(input)));
  } catch (const Error&) {
    if (seed % 8 == 1) return {};
  }
  try {
    Model model = last;
    ModelMutator(model, seed).mutate();
    std::string file;
    writeLz(model, [&](Bytes part) { file.append(reinterpret_cast<const char*>(part.data()), part.size()); });
    return file;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace lz::fuzz
