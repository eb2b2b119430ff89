// Turns each instruction into calls of the portable kernels, whose operands have no place in memory yet.
#pragma once

#include <map>

#include "formats/cpp/routines.hpp"
#include "formats/cpp/source_text.hpp"

namespace lz::cpp {

struct Step {
  ValueIds inputs;
  /// `kNoValue` for one that is not written.
  ValueIds outputs;
  /// In these, "$12" stands for a pointer to value 12, and `kScratch` for the scratch memory.
  Texts statements;
  /// Pairs of positions: the output may have the memory of the input.
  std::set<std::pair<size_t, size_t>> overwrites = {};
  /// In floats: what it cannot run without, and what it is fastest with.
  int64_t leastScratch = 0;
  int64_t bestScratch = 0;
  /// What comes after it may overwrite the states.
  bool isPause = false;
};

inline constexpr const char* kScratch = "$s";
inline std::string pointerTo(ValueId id) { return "$" + std::to_string(id); }

/// What the steps of all routines refer to.
class Declarations {
 public:
  /// The name of a constant with this initialiser. `type` ends in "[]" for an array.
  std::string constant(const std::string& type, const std::string& initializer);
  const std::string& text() const { return text_; }

  /// The stems of the files in kernels/.
  std::set<std::string> kernels;

 private:
  std::map<std::string, std::string> names_;
  std::string text_;
};

/// Thrown for a use of an op that no portable kernel covers.
struct NoKernel {
  std::string what;
};

/// One instruction on its way to a step.
class Lowering {
 public:
  Lowering(Program& program, const Instruction& instruction, const std::vector<int>& uses,
           Declarations& declarations);

  std::string input(size_t index) const { return pointerTo(step.inputs[index]); }
  std::string output(size_t index = 0) const { return pointerTo(step.outputs[index]); }
  bool isUsed(size_t output) const { return step.outputs[output] != kNoValue; }
  /// Empty unless the input is a constant.
  Tensor contentsOf(size_t index) const { return program_.values[step.inputs[index]].constant; }
  /// A pointer to `contents`, which join the parameters.
  std::string stored(Tensor contents) { return pointerTo(program_.addConstant(std::move(contents))); }
  /// Throws `NoKernel` for any other dtype of the first input.
  void requireFloat32() const;
  [[noreturn]] void refuse(std::string_view circumstance) const;

  /// Calls `function` of kernels/`file`.hpp.
  void call(const std::string& file, const std::string& function, const Texts& arguments);
  /// The same for a function that says whether its indices were in range.
  void callChecked(const std::string& file, const std::string& function, const Texts& arguments);

  const Op op;
  const Attributes& attributes;
  Types inputs;
  Types outputs;
  Declarations& declarations;
  Step step;

 private:
  Program& program_;
};

bool hasPortableKernel(Op op);
/// Adds constants to `program`, which has been through `prepare`.
std::vector<Step> stepsOf(Program& program, Declarations& declarations, Obstacles& obstacles);

void lowerFused(Lowering& lowering);
void lowerMatMul(Lowering& lowering);
void lowerConvolution(Lowering& lowering);
void lowerWeightGradient(Lowering& lowering);
void lowerPool(Lowering& lowering);
void lowerResize(Lowering& lowering);
void lowerMoves(Lowering& lowering);
void lowerRowLookup(Lowering& lowering);
void lowerElementLookup(Lowering& lowering);
void lowerLines(Lowering& lowering);
void lowerUniform(Lowering& lowering);

/// Sets all of an output to one number.
void fillOutput(Lowering& lowering, size_t output, const Tensor& number);
/// An initialiser of the kernels' `Window`. `sources` and `targets` are channels-last.
std::string windowText(const Attributes& attributes, const Shape& sources, const Shape& targets,
                       bool transposed = false);

}  // namespace lz::cpp
