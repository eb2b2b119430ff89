// Follows which values of a program are 8-bit codes in disguise. It appends what gives those codes, and
// leaves it to dead code removal to drop what nobody reads.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "core/passes/rewrite.hpp"

namespace lz {

/// A value that changes from run to run, as uint8.
struct CodedValue {
  ValueId bytes = kNoValue;
  /// What was added to the codes to make them unsigned.
  int shift = 0;
  /// Unset if the value is the codes themselves.
  ValueId scale = kNoValue;
  ValueId zero = kNoValue;
  /// The bytes before any reshape.
  ValueId origin = bytes;
};

/// A stable value as int8.
struct CodedWeights {
  ValueId codes = kNoValue;
  /// Unset if the value is the codes themselves.
  ValueId scales = kNoValue;
  /// Unset for 0.
  ValueId zeros = kNoValue;
  /// The axis of the codes along which those two vary, or -1.
  int axis = -1;
  /// Whether the value is the transpose of that matrix.
  bool transposed = false;
  /// What was added to the codes to make them signed.
  int shift = 0;
  /// Whether `UnpackWeight` gives it.
  bool isNarrow = false;
};

class QuantizedValues {
 public:
  QuantizedValues(Program& program, Rewriter& rewriter);

  /// Looks at an instruction that has just been appended.
  void follow(const Instruction& instruction);

  const CodedValue* coded(ValueId id) const;
  const CodedWeights* weights(ValueId id) const;
  void setCoded(ValueId id, const CodedValue& value) { coded_[id] = value; }
  /// Says that a kernel reads or writes these bytes, so that they are in memory anyway.
  void markStored(const CodedValue& value) { stored_.insert(value.origin); }
  /// `id`, computed anew from its bytes if those are in memory: then its floats need not be.
  ValueId fromBytes(ValueId id);

  /// Of the program as it was.
  bool isStable(ValueId id) const { return static_cast<size_t>(id) < stable_.size() && stable_[id]; }
  int usesOf(ValueId id) const { return uses_[id]; }
  /// The number that fills a constant.
  std::optional<double> uniformValueOf(ValueId id);

  ValueId cast(ValueId id, DType dtype);
  /// In float32, unless `amount` is 0.
  ValueId shifted(ValueId id, int amount);

  /// What makes the codes of a `Quantize` unsigned. Nothing unless they fit 8 bits.
  static std::optional<int> shiftFor(const Attributes& bounds);

 private:
  void followCast(ValueId from, ValueId to);
  void followQuantize(const Instruction& instruction);
  void followDequantize(const Instruction& instruction);
  void followUnpack(const Instruction& instruction);
  void followMove(const Instruction& instruction);
  bool areSame(ValueId a, ValueId b);

  Program& program_;
  Rewriter& rewriter_;
  std::vector<bool> stable_;
  std::vector<int> uses_;
  std::unordered_map<ValueId, CodedValue> coded_;
  std::unordered_map<ValueId, CodedWeights> weights_;
  std::unordered_set<ValueId> stored_;
  /// What `fromBytes` gave since the last kernel, which neighbouring element-wise ops share.
  std::unordered_map<ValueId, ValueId> recent_;
};

}  // namespace lz
