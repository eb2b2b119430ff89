// A group of element-wise ops and reductions that run as one pass over one index space.
//
// Operands are addressed by their position in row-major order, so reshapes inside a group cost nothing.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "core/hash.hpp"
#include "core/program.hpp"

namespace lz {

/// The longest row that stays in cache while it is reduced and then used again.
inline constexpr int64_t kLongestFusedRow = 4096;

/// The index space of a fused op's body.
Shape spaceOf(const Program& body);
/// In simple vector ops.
int64_t elementwiseCost(Op op);
/// Whether a fused op that reads its result can run on each block of it.
bool takesEpilogue(Op op);

/// Where a value is broadcast within an index space: each pair is the stride of the innermost of some
/// neighbouring axes, and that times their size. Innermost first; empty for a value that fills the space.
using Pattern = std::vector<std::pair<int64_t, int64_t>>;

Pattern patternOf(const Shape& operand, const Shape& space);
/// The same for a space in which each element has become a row of `length`.
Pattern spreadOverRows(const Pattern& pattern, int64_t length);
/// The length of the rows if the pattern has one value for each, or else 0.
int64_t rowLengthOf(const Pattern& pattern);

struct GroupItem {
  /// `Op::Count` for a load of `value`.
  Op op = Op::Count;
  Attributes attributes;
  std::vector<int> operands;
  ValueId value = kNoValue;
  DType dtype = DType::Float32;
  Pattern pattern;
  /// Computes again a value that another group defines.
  bool isCopy = false;

  bool isLoad() const { return op == Op::Count; }
};

/// Where an index space must have a boundary between axes.
struct Cuts {
  /// Strides, ascending. Each divides the next.
  Ints strides;
  /// Set once a row's reduction is used in the same pass. No cut may lie inside a row then.
  int64_t rowLength = 0;

  // Each returns false, and leaves the cuts unusable, if no index space fits.
  bool add(const Pattern& pattern);
  bool add(const Cuts& other);
  bool useRows(int64_t length);
};

/// Repeated layers share their bodies.
using KnownBodies = std::unordered_map<Digest, Attributes, DigestHash>;

struct FusionGroup {
  int64_t count = 0;
  Cuts cuts;
  std::vector<GroupItem> items;

  /// That of its last op.
  Op partOf = Op::Count;

  /// The item that gives `value` in `pattern`, or -1.
  int find(ValueId value, const Pattern& pattern) const;
  int add(GroupItem item);
  /// Takes over the items of a group with the same count. The caller joins the cuts.
  void absorb(FusionGroup& other);
  /// The `Fused` instruction that stores the values that are `needed`. It has no outputs if none is.
  /// All values of its "body" have the rank of the index space, and their types say what is reduced.
  Instruction toInstruction(const std::vector<bool>& needed, KnownBodies& known) const;
};

}  // namespace lz
