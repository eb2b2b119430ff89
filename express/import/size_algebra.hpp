// Arithmetic on integers that are only partly known, and what ops make of short lists of them. Readers,
// import passes and writers all follow sizes with it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "core/op_table.hpp"

namespace lz {

/// An integer, as a number times a product of unknowns. Two that compare equal are equal in every run.
struct Size {
  int64_t factor = 1;
  /// Sorted.
  std::vector<int> unknowns = {};

  bool isKnown() const { return unknowns.empty(); }
  bool is(int64_t number) const { return isKnown() && factor == number; }
  auto operator<=>(const Size&) const = default;
};
using Sizes = std::vector<Size>;

Sizes knownSizes(const Ints& numbers);
Ints numbersOf(const Sizes& sizes, int64_t inPlaceOfUnknown);
/// Empty unless `b` is sure to divide `a`.
std::optional<Size> exactQuotient(const Size& a, const Size& b);

/// Whether it is a scalar or a vector of at most `longest` elements, in a dtype that sizes are computed in.
bool holdsSizes(const Type& type, int64_t longest);

class SizeAlgebra {
 public:
  /// One that equals no other.
  Size unknown(bool isDimension);
  /// With a new unknown for each `inPlaceOfUnknown`, which is a dimension if that is `kFree`.
  Sizes sizesOf(const Ints& numbers, int64_t inPlaceOfUnknown);
  /// Whether it cannot be negative.
  bool isDimension(const Size& size) const;

  Size plus(const Size& a, const Size& b);
  Size product(const Sizes& sizes);
  Sizes broadcast(Sizes a, Sizes b);

  /// The elements of an op's first result, where that and all its operands hold sizes. Empty if the op is not
  /// followed. `operands` lack those that supply attributes.
  std::optional<Sizes> resultOf(Op op, const Attributes& attributes, const std::vector<Sizes>& operands,
                                const Type& result);

 private:
  /// The same unknown whenever the op and operands are the same.
  Size unknownResult(Op op, const Size& a, const Size& b, bool isDimension);
  Size broadcast(const Size& a, const Size& b);
  Size converted(const Size& size, DType dtype);
  Size elementOf(Op op, const Sizes& operands, DType result);

  std::vector<bool> dimensions_;
  std::map<std::tuple<Op, Size, Size>, Size> results_;
  /// For the result of broadcasting, what went into it.
  std::map<Size, std::set<Size>> broadcastFrom_;
};

}  // namespace lz
