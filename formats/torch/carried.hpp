// Takes values apart into the variables that a branch or a loop must carry, and puts them together again.
#pragma once

#include "formats/torch/value.hpp"

namespace lz::torch_reader {

/// What several values have in common: their structure, and the parts that are the same in all.
class Carried {
 public:
  /// Makes it fit `value` too, and says whether that changed it. Throws if no variables could hold both.
  bool widen(const Value& value);

  /// Appends a variable for each part that varies.
  void takeApart(const Value& value, VARPS& variables) const;
  /// Uses up those variables. Without any, unwritten inputs of their types stand in.
  Value putTogether(const VARP** variables) const;

 private:
  void startWith(const Value& value);
  bool loosen();
  bool widenType(const Type& type);
  bool widenStack(const Value& list);

  /// For a container, only its tag counts.
  Value first_{Tag::Unset};
  bool wasUnset_ = false;
  bool varies_ = false;
  bool isStack_ = false;
  /// Of the variable, or of one item of a stack.
  std::optional<Type> type_;
  std::vector<Carried> items_;
};

}  // namespace lz::torch_reader
