// A fused op becomes a table of the loops that `runPass` takes each tile through.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "core/math_functions.hpp"
#include "core/passes/fusion_group.hpp"
#include "core/shape_math.hpp"
#include "formats/cpp/kernels/vector.hpp"
#include "formats/cpp/steps.hpp"

namespace lz::cpp {
namespace {

struct ElementFunction {
  std::string file;
  std::string name;
  /// Whether it is given whole vectors of floats.
  bool takesVectors = false;
};

/// `dtype` is that of the last operand. Most functions are named after their op.
ElementFunction functionOf(Op op, DType dtype, DType result, Declarations& declarations) {
  std::string name = message("k", infoOf(op).name);
  name[1] = static_cast<char>(std::toupper(name[1]));
  const bool isFloat32 = dtype == DType::Float32;
  if (dtype == DType::Bool && (op == Op::Add || op == Op::Maximum)) return {"scalar_functions", "kBitwiseOr"};
  if (dtype == DType::Bool && (op == Op::Multiply || op == Op::Minimum))
    return {"scalar_functions", "kBitwiseAnd"};
  switch (op) {
    case Op::Cast:
      if (isFloating(dtype) && isInteger(result))
        return {"scalar_functions", message("kToInteger<", elementTypeOf(result), ">")};
      return {"map", "kSame"};
    case Op::Expand:
      return {"map", "kSame", isFloat32};
    case Op::Divide:
      if (!isFloating(dtype)) return {"scalar_functions", "kDivideIntegers"};
      [[fallthrough]];
    case Op::Negative:
    case Op::Add:
    case Op::Subtract:
    case Op::Multiply:
    case Op::MulAdd:
    case Op::Maximum:
    case Op::Minimum:
    case Op::Clamp:
    case Op::Gate:
      return {"map", name, isFloat32};
    case Op::Exp:
    case Op::Sigmoid:
    case Op::Tanh:
    case Op::Erf:
      if (isFloat32) return {"exponentials", name, true};
      break;
    default:
      break;
  }
  if (std::ranges::count(kMathFunctions, op, &MathFunction::op) > 0) {
    return {"scalar_functions",
            declarations.constant("auto", message("[](auto a) { return std::", infoOf(op).name, "(a); }"))};
  }
  if (op < Op::Cast || op > Op::MulAdd) throw NoKernel{std::string(infoOf(op).name)};
  return {"scalar_functions", op == Op::Sigmoid ? "kSigmoidOfDouble" : name};
}

Op combinerOf(Op reduction) {
  return reduction == Op::Sum    ? Op::Add
         : reduction == Op::Prod ? Op::Multiply
         : reduction == Op::Max  ? Op::Maximum
                                 : Op::Minimum;
}

Tensor identityOf(Op reduction, DType dtype) {
  if (reduction == Op::Sum || reduction == Op::Prod)
    return Tensor::scalar(reduction == Op::Prod ? 1 : 0, dtype);
  if (dtype == DType::Bool) return Tensor::scalar(reduction == Op::Min, dtype);
  // A cast takes an infinity to the integer's limit.
  return Tensor::scalar(reduction == Op::Min ? INFINITY : -INFINITY, DType::Float64).to(dtype);
}

class PassWriter {
 public:
  explicit PassWriter(Lowering& lowering)
      : lowering_(lowering),
        body_(*lowering.attributes.program("body")),
        space_(innermostFirst(spaceOf(body_))),
        placeOf_(body_.values.size(), -1),
        lastRead_(body_.values.size(), -1),
        registerOf_(body_.values.size(), -1) {}

  void write() {
    if (std::ssize(space_) > portable::kMostAxes) lowering_.refuse("over too many axes");
    for (int i = 0; i < std::ssize(body_.instructions); ++i) {
      for (const ValueId input : body_.instructions[i].inputs) lastRead_[input] = i;
    }
    chooseTile();
    for (size_t i = 0; i < body_.inputs.size(); ++i)
      placeOf_[body_.inputs[i]] = addTensor(lowering_.input(i), body_.typeOf(body_.inputs[i]));
    for (size_t i = 0; i < body_.outputs.size(); ++i)
      placeOf_[body_.outputs[i]] = addTensor(lowering_.output(i), body_.typeOf(body_.outputs[i]));
    for (int i = 0; i < std::ssize(body_.instructions); ++i) addInstruction(i);

    Declarations& declarations = lowering_.declarations;
    const std::string pass =
        braced(declarations.constant("Pass::Place[]", braced(joined(places_))),
               declarations.constant("Pass::Op[]", "{\n    " + joined(ops_, ",\n    ") + "}"), ops_.size(),
               tileColumns_, tileRows_, space_.size(), bracedList(space_));
    lowering_.step.leastScratch = lowering_.step.bestScratch =
        scratchBytes_ / static_cast<int64_t>(sizeof(float));
    lowering_.call("pass", "runPass",
                   {declarations.constant("Pass", pass), braced(joined(tensors_)), kScratch});
  }

 private:
  /// A tile of scratch memory.
  struct Register {
    int64_t offset;
    int64_t bytes;
    bool isFree;
  };

  static Shape innermostFirst(const Shape& shape) {
    Shape turned(shape.rbegin(), shape.rend());
    while (turned.size() < 2) turned.push_back(1);
    return turned;
  }

  bool fillsSpace(ValueId id) const { return body_.typeOf(id).count() == elementCount(space_); }
  bool isOnePerRow(ValueId id) const {
    return body_.typeOf(id).shape.back() == 1 && body_.typeOf(id).count() * space_[0] == elementCount(space_);
  }

  void chooseTile() {
    // Small beside the tensors, so that the registers add little to the arena.
    const int64_t elements = std::clamp<int64_t>(elementCount(space_) / 1024 * 16, 64, 1024);
    const bool needsWholeRows = std::ranges::any_of(body_.instructions, [&](const Instruction& instruction) {
      return !fillsSpace(instruction.outputs[0]) && lastRead_[instruction.outputs[0]] >= 0;
    });
    tileColumns_ = needsWholeRows || space_[0] < 2 * elements ? space_[0] : elements;
    tileRows_ = std::clamp<int64_t>(elements / tileColumns_, 1, space_[1]);
  }

  int addPlace(int tensor, int64_t offset, DType dtype, const Ints& strides) {
    places_.push_back(braced(tensor, offset, byteSize(dtype), bracedList(strides)));
    return static_cast<int>(places_.size() - 1);
  }

  int addTensor(const std::string& pointer, const Type& type) {
    Ints strides;
    int64_t stride = 1;
    for (const int64_t size : innermostFirst(type.shape))
      strides.push_back(size == 1 ? 0 : std::exchange(stride, stride * size));
    tensors_.push_back(pointer);
    return addPlace(static_cast<int>(tensors_.size() - 1), 0, type.dtype, strides);
  }

  int addNumber(const Tensor& number) { return addTensor(lowering_.stored(number), number.type()); }

  void giveRegister(ValueId id) {
    const Type& type = body_.typeOf(id);
    const Shape shape = innermostFirst(type.shape);
    const int64_t columns = shape[0] == 1 ? 1 : tileColumns_;
    const int64_t bytes = roundUp(columns * tileRows_ * static_cast<int64_t>(byteSize(type.dtype)), 64);
    auto found = std::ranges::find_if(
        registers_, [&](const Register& each) { return each.isFree && each.bytes == bytes; });
    if (found == registers_.end())
      found = registers_.insert(found, {std::exchange(scratchBytes_, scratchBytes_ + bytes), bytes, true});
    found->isFree = false;
    registerOf_[id] = static_cast<int>(found - registers_.begin());
    placeOf_[id] =
        addPlace(-1, found->offset, type.dtype, {shape[0] == 1 ? 0 : 1, shape[1] == 1 ? 0 : columns});
  }

  void addOp(const std::string& loop, const Ints& places) {
    ops_.push_back(braced(loop, places.size(), bracedList(places)));
  }

  void addMap(Op op, const std::vector<DType>& dtypes, const Ints& places) {
    const ElementFunction function = functionOf(op, dtypes.back(), dtypes[0], lowering_.declarations);
    lowering_.declarations.kernels.insert(function.file);
    if (function.takesVectors)
      return addOp(message("mapFloats<", function.name, ", ", places.size() - 1, ">"), places);
    Texts types;
    for (const DType dtype : dtypes) types.emplace_back(elementTypeOf(dtype));
    addOp(message("map<", function.name, ", ", joined(types), ">"), places);
  }

  void addReduction(const Instruction& instruction) {
    const ValueId result = instruction.outputs[0];
    const DType dtype = body_.typeOf(result).dtype;
    const Tensor identity = identityOf(instruction.op, dtype);
    if (isOnePerRow(result) && tileColumns_ == space_[0]) {
      addMap(Op::Expand, {dtype, dtype}, {placeOf_[result], addNumber(identity)});
    } else {
      fillOutput(lowering_, std::ranges::find(body_.outputs, result) - body_.outputs.begin(), identity);
    }
    const ElementFunction function =
        functionOf(combinerOf(instruction.op), dtype, dtype, lowering_.declarations);
    lowering_.declarations.kernels.insert({function.file, "reduce"});
    addOp(message("reduce<", function.name, ", ", elementTypeOf(dtype), ">"),
          {placeOf_[result], placeOf_[instruction.inputs[0]]});
  }

  void addElementwise(const Instruction& instruction) {
    std::vector<DType> dtypes(1, body_.typeOf(instruction.outputs[0]).dtype);
    Ints places(1, placeOf_[instruction.outputs[0]]);
    for (const ValueId input : instruction.inputs) {
      dtypes.push_back(body_.typeOf(input).dtype);
      places.push_back(placeOf_[input]);
    }
    for (const char* bound : {"low", "high"}) {
      if (!instruction.attributes.has(bound)) continue;
      dtypes.push_back(dtypes.back());
      places.push_back(addNumber(Tensor::scalar(instruction.attributes.real(bound), dtypes.back())));
    }
    addMap(instruction.op, dtypes, places);
  }

  void addInstruction(int index) {
    const Instruction& instruction = body_.instructions[index];
    const ValueId result = instruction.outputs[0];
    const Type& type = body_.typeOf(result);
    if (elementTypeOf(type.dtype).empty()) throw NoKernel{message("any op on ", type.dtype)};
    if (placeOf_[result] < 0) giveRegister(result);
    infoOf(instruction.op).opClass == OpClass::Reduction ? addReduction(instruction)
                                                         : addElementwise(instruction);
    for (const ValueId input : instruction.inputs) {
      if (registerOf_[input] >= 0 && lastRead_[input] == index) registers_[registerOf_[input]].isFree = true;
    }
    const size_t output = std::ranges::find(body_.outputs, result) - body_.outputs.begin();
    if (output == body_.outputs.size() || !fillsSpace(result)) return;
    for (size_t i = 0; i < body_.inputs.size(); ++i) {
      const ValueId input = body_.inputs[i];
      if (body_.typeOf(input) == type && lastRead_[input] <= index)
        lowering_.step.overwrites.emplace(output, i);
    }
  }

  Lowering& lowering_;
  const Program& body_;
  Shape space_;
  // By the body's value.
  std::vector<int> placeOf_;
  std::vector<int> lastRead_;
  std::vector<int> registerOf_;
  std::vector<Register> registers_;
  int64_t scratchBytes_ = 0;
  int64_t tileColumns_ = 0;
  int64_t tileRows_ = 0;
  Texts tensors_;
  Texts places_;
  Texts ops_;
};

}  // namespace

void lowerFused(Lowering& lowering) { PassWriter(lowering).write(); }

}  // namespace lz::cpp
