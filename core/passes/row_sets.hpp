// Sets of a tensor's rows that are known only when the plan runs, such as the positions that a mask keeps.
#pragma once

#include <map>

#include "core/program.hpp"

namespace lz {

/// Sees a tensor's memory as `rows` equal rows, and holds those that are in any of its sources. The default
/// stands for the whole tensor.
struct RowSet {
  int64_t rows = 0;
  /// A bit for each source of a `RowSets`.
  uint64_t sources = 0;

  bool operator==(const RowSet&) const = default;
  bool isPartial() const { return rows != 0; }
  bool contains(const RowSet& other) const { return (*this | other) == *this; }
  RowSet operator|(const RowSet& other) const {
    return rows == other.rows ? RowSet{rows, sources | other.sources} : RowSet{};
  }
};

/// Names sets while a program is analysed, and appends the instructions that find them. Once it has run out
/// of bits, a new set is the whole tensor.
class RowSets {
 public:
  explicit RowSets(Program& program) : program_(program) {}

  /// `mask` has an element for each row.
  RowSet whereNonzero(ValueId mask);
  RowSet whereZero(ValueId mask);

  /// `count` of every `size` rows, from `first` on.
  struct Stretch {
    int64_t size = 0;
    int64_t first = 0;
    int64_t count = 0;
    bool operator==(const Stretch&) const = default;
  };
  /// Where the rows `within` of a slice lie among the `rows` rows that it was cut from.
  RowSet sliced(int64_t rows, const Stretch& stretch, const RowSet& within);

  /// The keys that get any weight under an added `mask` [sequences, ..., keys], which may be `kNoValue`.
  /// Under a causal mask, `queries` are those that count.
  RowSet seenKeys(int64_t sequences, int64_t keys, ValueId mask, bool causal, RowSet queries);

  /// False for a set that the shapes alone decide.
  bool dependsOnData(const RowSet& set) const { return (set.sources & fromData_) != 0; }
  /// The values that `append` reads.
  ValueIds masksOf(const RowSet& set) const;
  /// A bool for each row. Each set is computed once.
  ValueId append(const RowSet& set);

 private:
  struct Source {
    enum class Kind : uint8_t { Nonzero, Zero, Slice, Keys, CausalKeys };
    Kind kind = Kind::Nonzero;
    int64_t rows = 0;
    ValueId mask = kNoValue;
    Stretch stretch = {};
    /// Made of earlier sources.
    RowSet inner = {};
    bool operator==(const Source&) const = default;
  };

  RowSet setOf(const Source& source);
  /// With the sources that those of `set` are made from.
  uint64_t closureOf(const RowSet& set) const;
  ValueId joined(const RowSet& set);
  ValueId appendSource(const Source& source);
  ValueId appendKeys(const Source& source);
  ValueId appendOp(Op op, ValueIds operands, Type type);

  Program& program_;
  std::vector<Source> sources_;
  uint64_t fromData_ = 0;
  std::map<uint64_t, ValueId> appended_;
};

}  // namespace lz
