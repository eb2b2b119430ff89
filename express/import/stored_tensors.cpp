#include "express/import/stored_tensors.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstring>

#include "core/storage.hpp"

namespace lz {
namespace {

/// Where a value comes from. A later one includes the earlier ones.
enum class Origin : uint8_t {
  Fixed,
  /// Integer inputs, such as positions.
  Counts,
  Input,
  /// A layer with weights, or a norm.
  Layer,
};

bool isLayer(Op op) {
  return op == Op::Conv || op == Op::ConvInputGradient || op == Op::MatMul || op == Op::Einsum ||
         op == Op::Recurrent || op == Op::BatchNorm || op == Op::Standardize || op == Op::GroupNorm;
}

bool isLookup(Op op) { return op == Op::Take || op == Op::Index || op == Op::Gather; }

void include(Uses& uses, const Uses& more) {
  uses = {uses.weight || more.weight, uses.bias || more.bias, uses.inner || more.inner,
          uses.onInput || more.onInput, uses.statistic || more.statistic};
}

// NOLINTBEGIN(misc-no-recursion): as deep as control flow nests
class UseAnalysis {
 public:
  UseAnalysis(const Program& program, const std::vector<Origin>& inputs)
      : program_(program),
        origins_(program.values.size(), Origin::Fixed),
        uses_(program.values.size()),
        isOnlyAngle_(program.values.size(), true),
        isStraightFromLayer_(program.values.size()) {
    for (size_t i = 0; i < std::min(inputs.size(), program.inputs.size()); ++i)
      origins_[program.inputs[i]] = inputs[i];
    for (const Instruction& instruction : program.instructions) {
      const Origin origin = originOf(instruction);
      const bool passesOn = infoOf(instruction.op).opClass == OpClass::View || instruction.op == Op::Cast;
      for (const ValueId id : instruction.outputs) {
        origins_[id] = origin;
        isStraightFromLayer_[id] = isLayer(instruction.op)
                                       ? origin != Origin::Fixed
                                       : passesOn && isStraightFromLayer_[instruction.inputs[0]];
      }
    }
    for (const ValueId id : program.outputs) {
      isOnlyAngle_[id] = false;
      uses_[id].onInput = true;
    }
    std::for_each(program.instructions.rbegin(), program.instructions.rend(),
                  [&](const Instruction& instruction) { passBack(instruction); });
  }

  std::vector<Uses> ofInputs() const {
    std::vector<Uses> uses;
    for (const ValueId id : program_.inputs) uses.push_back(uses_[id]);
    return uses;
  }

 private:
  Origin originOf(const Instruction& instruction) const {
    Origin origin = Origin::Fixed;
    if (instruction.op == Op::ShapeOf) return origin;
    for (size_t i = 0; i < tensorOperands(instruction); ++i)
      origin = std::max(origin, origins_[instruction.inputs[i]]);
    const bool embeds = isLookup(instruction.op) && origin != Origin::Fixed &&
                        origins_[instruction.inputs[0]] == Origin::Fixed &&
                        isFloating(program_.typeOf(instruction.inputs[0]).dtype);
    const bool isNested =
        instruction.op == Op::While || instruction.op == Op::Scan || instruction.op == Op::If;
    if (instruction.op == Op::RandomNormal || instruction.op == Op::RandomUniform) return Origin::Input;
    return embeds || isNested || (isLayer(instruction.op) && origin >= Origin::Input) ? Origin::Layer
                                                                                      : origin;
  }

  static size_t tensorOperands(const Instruction& instruction) {
    return instruction.inputs.size() - instruction.attributes.operandCount();
  }

  void passBack(const Instruction& instruction) {
    const Origin origin = origins_[instruction.outputs[0]];
    // The frequencies of a position encoding are used like a weight, but end in sines and cosines.
    if ((instruction.op == Op::Sin || instruction.op == Op::Cos) && origin <= Origin::Counts) return;
    if (std::ranges::all_of(instruction.outputs, [&](ValueId id) { return isOnlyAngle_[id]; })) return;
    for (const ValueId id : instruction.inputs) isOnlyAngle_[id] = false;
    if (passIntoBodies(instruction)) return;
    for (size_t i = 0; i < tensorOperands(instruction); ++i) {
      for (const ValueId result : instruction.outputs) {
        if (!isFloating(program_.typeOf(result).dtype)) continue;
        include(uses_[instruction.inputs[i]],
                origin == Origin::Fixed ? uses_[result] : useOf(instruction, i));
      }
    }
  }

  bool passIntoBodies(const Instruction& instruction) {
    bool hasBody = false;
    for (const Attribute& attribute : instruction.attributes.all()) {
      const auto* body = std::get_if<ProgramPtr>(&attribute.value);
      if (body == nullptr) continue;
      hasBody = true;
      const ValueIds operands(instruction.inputs.begin() + (instruction.op == Op::If ? 1 : 0),
                              instruction.inputs.end());
      const int64_t carried = instruction.op == Op::If ? 0 : instruction.attributes.integer("carried");
      std::vector<Origin> origins;
      for (const ValueId id : operands)
        origins.push_back(std::ssize(origins) < carried ? Origin::Input : origins_[id]);
      const std::vector<Uses> inside = UseAnalysis(**body, origins).ofInputs();
      for (size_t i = carried; i < std::min(inside.size(), operands.size()); ++i)
        include(uses_[operands[i]], inside[i]);
    }
    return hasBody;
  }

  Uses useOf(const Instruction& instruction, size_t operand) const {
    const Op op = instruction.op;
    if (op == Op::BatchNorm && (operand == 1 || operand == 2)) return {.statistic = true};
    if (isLayer(op) || (isLookup(op) && operand == 0)) return {.weight = true};
    if (op == Op::Add && isStraightFromLayer_[instruction.inputs[1 - operand]])
      return {.bias = true, .inner = true};
    if (origins_[instruction.outputs[0]] == Origin::Layer) return {.inner = true};
    return {.onInput = operand == 0 || (op != Op::Subtract && op != Op::Divide)};
  }

  const Program& program_;
  std::vector<Origin> origins_;
  std::vector<Uses> uses_;
  std::vector<bool> isOnlyAngle_;
  /// But for views and casts.
  std::vector<bool> isStraightFromLayer_;
};
// NOLINTEND(misc-no-recursion)

/// The lower-case words of the part after the last dot or slash.
std::vector<std::string> lastWordsOf(const std::string& name) {
  std::vector<std::string> words(1);
  for (const unsigned char letter : name.substr(name.find_last_of("./") + 1)) {
    if (std::isalpha(letter) != 0) {
      words.back() += static_cast<char>(std::tolower(letter));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

bool hasWord(const std::string& name, std::initializer_list<std::string_view> wanted) {
  const std::vector<std::string> words = lastWordsOf(name);
  return std::ranges::find_first_of(words, wanted) != words.end();
}

/// Sines and cosines of the row's number: in each column, x[t]^2 - x[t-1] x[t+1] is the same for every t.
bool isSinusoidal(const Tensor& table) {
  constexpr int64_t kRowsChecked = 8;
  constexpr double kTolerance = 4e-3;  // Tables are often stored in half precision.
  const int64_t columns = table.shape().empty() ? 0 : table.shape().back();
  const int64_t rows = columns < 2 ? 0 : std::min(table.count() / columns, kRowsChecked);
  if (rows < 4) return false;
  Tensor firstRows(table.dtype(), {rows, columns});
  table.storage()->copyTo(firstRows.mutableData(), firstRows.bytes());  // the rest may stay in its file
  const std::vector<double> x = firstRows.toVector<double>();
  const auto [least, most] = std::ranges::minmax(x);
  const auto isWhole = [](double value) { return value == std::trunc(value); };
  const bool startsAtZero = std::all_of(x.begin(), x.begin() + columns, isWhole);
  if (most < 0.8 || most > 1 || least < -1 || !startsAtZero ||
      std::all_of(x.end() - columns, x.end(), isWhole))
    return false;
  const auto invariant = [&](int64_t at) { return x[at] * x[at] - x[at - columns] * x[at + columns]; };
  // The first rows may be kept for padding.
  for (int64_t at = (rows == kRowsChecked ? 4 : 2) * columns; at < (rows - 1) * columns; ++at) {
    if (!(std::abs(invariant(at) - invariant(at - columns)) <= kTolerance)) return false;
  }
  return true;
}

bool hidesScores(const std::vector<float>& values) {
  return std::ranges::any_of(values, [](float value) { return value <= -9984; });  // -10000 in bfloat16
}

bool holdsIntegers(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return value == std::trunc(value); });
}

bool isTrained(const std::string& name, const Tensor& contents, const Uses& uses) {
  if (uses.weight) return true;
  if (!uses.inner && !uses.onInput) return false;
  const std::vector<float> values = contents.toVector<float>();
  if (hidesScores(values)) return false;
  const bool isVector = std::ranges::count_if(contents.shape(), [](int64_t size) { return size > 1; }) <= 1;
  const bool isGrid = holdsIntegers(values) && !isUniform(contents);
  if (isGrid && !isVector) return false;
  if (hasWord(name, {"weight", "bias", "gamma", "beta", "token"})) return true;
  if (hasWord(name, {"eps", "epsilon", "mask", "mean", "std", "var", "variance", "freq", "freqs", "anchors"}))
    return false;
  const bool isGenerated = isGeneratedName(name);
  if (uses.bias && isVector && !contents.shape().empty()) return true;
  if (values.size() == 1) {
    // A slope that TorchScript's exporter folded, or a layer's own number.
    if (isGenerated) return name.starts_with("onnx::PRelu");
    return hasWord(name, {"logit", "slope"}) ||
           (name.find('.') != std::string::npos && !hasWord(name, {"scale"}));
  }
  if (!isGenerated) return true;
  // TorchScript's exporter uses "::" for what it computes from parameters, which may be fresh ones and zeros.
  return isVector && uses.inner && (name.find("::") != std::string::npos || !holdsIntegers(values));
}

}  // namespace

std::vector<Uses> usesOfInputs(const Program& program, size_t dataInputs) {
  std::vector<Origin> origins;
  for (size_t i = 0; i < dataInputs; ++i) {
    const DType dtype = program.typeOf(program.inputs[i]).dtype;
    origins.push_back(dtype == DType::Int64 || dtype == DType::Int32 ? Origin::Counts : Origin::Input);
  }
  return UseAnalysis(program, origins).ofInputs();
}

std::vector<bool> valuesFromData(const Program& program, size_t dataInputs) {
  std::vector<bool> fromData(program.values.size());
  for (size_t i = 0; i < dataInputs; ++i) fromData[program.inputs[i]] = true;
  for (const Instruction& instruction : program.instructions) {
    const auto end = instruction.inputs.end() - instruction.attributes.operandCount();
    const bool any = std::any_of(instruction.inputs.begin(), end, [&](ValueId id) { return fromData[id]; });
    for (const ValueId id : instruction.outputs) fromData[id] = any && instruction.op != Op::ShapeOf;
  }
  return fromData;
}

bool isGeneratedName(const std::string& name) {
  if (name.find("::") != std::string::npos || name.find("_output_") != std::string::npos) return true;
  if (name.find_first_of("./") != std::string::npos) return false;
  // PyTorch's newer exporter calls a folded value after its op, and numbers only the later ones.
  constexpr std::array<std::string_view, 16> kOps = {
      "add",     "cat",    "clone", "cos",     "div",       "expand",    "index", "mul",
      "permute", "select", "sin",   "squeeze", "transpose", "unsqueeze", "view",  "where"};
  if (std::ranges::count(kOps, name) > 0) return true;
  const size_t stem = name.find_last_not_of("0123456789");
  return stem == std::string::npos || name[0] == '_' || (name[stem] == '_' && stem + 1 < name.size());
}

Kind kindOfStored(const std::string& name, const Tensor& contents, const Uses& uses) {
  if (uses.statistic) return Kind::Buffer;
  if (contents.count() == 0 || isSinusoidal(contents)) return Kind::Constant;
  const bool isStatistic = hasWord(name, {"running", "moving"});
  if (!isStatistic && isTrained(name, contents, uses)) return Kind::Parameter;
  const bool isMember = !isGeneratedName(name) && name.find('.') != std::string::npos && contents.count() > 1;
  return isStatistic || isMember ? Kind::Buffer : Kind::Constant;
}

bool isUniform(const Tensor& contents) {
  const size_t step = byteSize(contents.dtype());
  const auto* bytes = static_cast<const std::byte*>(contents.data());
  return contents.count() <= 1 || std::memcmp(bytes, bytes + step, contents.bytes() - step) == 0;
}

}  // namespace lz
