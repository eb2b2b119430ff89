// The op table: what passes and planners know about each op. Its rows stand in core/ops/, by family.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/attributes.hpp"
#include "core/op.hpp"

namespace lz {

using Types = std::vector<Type>;

/// What a shape rule sees. Dimensions may be `kFree`, and attributes from operands `kUnknown`.
struct Signature {
  const Attributes& attributes;
  std::span<const Type* const> inputs;

  const Type& operator[](size_t index) const { return *inputs[index]; }
  size_t size() const { return inputs.size(); }
};

/// Checks operands and attributes, which may come from a damaged file, and gives the output types.
/// It throws with the cause alone; the caller adds the op's name.
using ShapeRule = Types (*)(const Signature&);

enum class OpClass : uint8_t {
  /// Runs as its own kernel.
  Kernel,
  /// Fuses with its neighbours into one pass over tiles.
  Elementwise,
  /// Fuses too. Has the attributes "axes" and "keep_dims".
  Reduction,
  /// The same bytes under another shape.
  View,
  /// Stays one node in a graph, and is replaced by its decomposition when a plan is made.
  Composite,
  /// Exists only in formulas and stored programs. It is expanded as soon as its operands are values, which
  /// it may read: this is where a shape or a branch can depend on data.
  Staged,
  /// Part of the graph's own structure; never stored in a file.
  Internal,
};

/// How a kernel's operands may be laid out. Layout propagation reads this.
struct LayoutRule {
  /// Bit masks of the inputs and outputs that the kernel gets as [N, spatial..., C] in place of
  /// [N, C, spatial...]. Attributes are unchanged.
  uint8_t channelsLastInputs = 0;
  uint8_t channelsLastOutputs = 0;
  /// All operands have one rank and may have their axes in any one order; "axis" or "axes" is mapped to it.
  bool anyAxisOrder = false;
};

/// An output that is the next contents of the buffer given as an input.
struct Effect {
  int input = 0;
  int output = 0;
};

inline constexpr int kAnyCount = 1 << 20;

struct OpInfo {
  Op op = Op::Count;
  /// Shown in errors and stored in files.
  std::string_view name;
  OpClass opClass = OpClass::Kernel;
  /// Without the operands that supply attributes, and without a random key.
  int minInputs = 1;
  int maxInputs = 1;
  ShapeRule shapeRule = nullptr;
  LayoutRule layout = {};
  /// Whether it draws random numbers. If so, each forward call appends an int64 scalar key to its operands,
  /// which the shape rule does not see.
  bool (*isRandom)(const Attributes&) = nullptr;
  std::vector<Effect> (*effects)(const Attributes&) = nullptr;
};

const OpInfo& infoOf(Op op);
std::optional<Op> opNamed(std::string_view name);
/// Every row of the table.
std::span<const OpInfo> allOps();
bool isRandom(Op op, const Attributes& attributes);
std::vector<Effect> effectsOf(Op op, const Attributes& attributes);

/// Checks the operand count, runs the shape rule and checks its result against the limits.
Types inferTypes(Op op, const Attributes& attributes, std::span<const Type* const> inputs);

// For shape rules. `role` names the operand, as in "the weight".
void requireFloating(const Type& type, std::string_view role);
void requireSameDType(const Type& a, const Type& b);
/// The rule of an op whose output has the type of its first input.
Types sameAsInput(const Signature& in);

}  // namespace lz
