// Chains: sequences of float32 ops that recur in fused ops, such as a normalisation with its activation, and
// have a loop of their own. It keeps what passes between the ops in registers, and uses each load of a
// per-column operand for several rows.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/program.hpp"

namespace lz {

/// The rows that a chain's loop takes at once.
inline constexpr int kChainRows = 4;

struct ChainArguments {
  struct Rows {
    float* data;
    int64_t stride;
  };
  struct Column {
    const float* data;
    /// Of a column's index: all ones, or 0 for a scalar that fills one vector.
    int64_t mask;
  };

  int64_t rows;
  int64_t columns;
  /// Of its clamp or gate.
  float low;
  float high;
  std::array<Rows, 4> streams;
  std::array<Column, 10> perColumn;
  std::array<Rows, 3> results;
  /// One for each column, which the loop adds to.
  std::array<void*, 2> totals;
};

struct Chain {
  struct Node {
    /// `Placeholder` for a stream, which has a value for each element; `Literal` for an operand that is the
    /// same in every row.
    Op op;
    /// Earlier nodes; for those two, the operand's number.
    std::vector<int> operands;

    bool isOperand() const { return op == Op::Placeholder || op == Op::Literal; }
  };

  /// The last is a result or a total, and depends on all nodes but other totals.
  std::vector<Node> nodes;
  std::vector<int> results;
  std::vector<int> totals;
  void (*loop)(const ChainArguments&) = nullptr;
};

/// The longest first.
std::span<const Chain> chains();

struct ChainMatch {
  const Chain* chain = nullptr;
  /// The body's value for each node.
  ValueIds values;
};

/// For each instruction of a fused op's body, the chain that ends there, if any. Marks what the chains make
/// needless in `absorbed`. The body's last axis is the columns.
std::vector<ChainMatch> findChains(const Program& body, std::vector<bool>& absorbed);

}  // namespace lz
