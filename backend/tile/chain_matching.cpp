// Finds the chains in a fused op's body.
#include <algorithm>

#include "backend/tile/chain.hpp"
#include "core/passes/fusion_group.hpp"

namespace lz {
namespace {

// Shorter rows waste most of a vector, where the other steps run over many rows at once.
constexpr int64_t kLeastColumns = 8;

bool contains(const std::vector<int>& list, int item) { return std::ranges::find(list, item) != list.end(); }

class Matcher {
 public:
  Matcher(const Program& body, std::vector<bool>& absorbed)
      : body_(body),
        space_(spaceOf(body)),
        producers_(producersOf(body)),
        absorbed_(absorbed),
        isClaimed_(body.values.size()),
        matches_(body.instructions.size()) {}

  std::vector<ChainMatch> run() {
    if (space_.back() < kLeastColumns) return std::move(matches_);
    for (const Chain& chain : chains()) {
      for (size_t end = 0; end < body_.instructions.size(); ++end) {
        if (absorbed_[end] || body_.instructions[end].op != chain.nodes.back().op) continue;
        ChainMatch match{&chain, ValueIds(chain.nodes.size(), kNoValue)};
        if (bind(match, static_cast<int>(chain.nodes.size() - 1), body_.instructions[end].outputs[0]) &&
            bindOtherTotals(match) && claim(match, end)) {
          matches_[end] = std::move(match);
        }
      }
    }
    return std::move(matches_);
  }

 private:
  bool isSameInEveryRow(const Shape& shape) const {
    return shape.size() > 1 ? shape.end()[-2] == 1 : shape[0] == 1;
  }

  bool fits(Op op, ValueId id) const {
    const Type& type = body_.typeOf(id);
    const bool isNarrow = type.dtype == DType::Float32;
    if (op == Op::Placeholder) return isNarrow && type.shape == space_;
    if (op == Op::Literal) return isNarrow && producers_[id] < 0 && isSameInEveryRow(type.shape);
    if (producers_[id] < 0 || isClaimed_[id]) return false;
    const Instruction& instruction = body_.instructions[producers_[id]];
    if (instruction.op != op) return false;
    if (op == Op::Sum)
      return type.rank() > 1 && isSameInEveryRow(type.shape) && type.shape.back() == space_.back();
    return type.shape == space_ && (op != Op::Cast || type.dtype == DType::Float64);
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as a chain
  bool bind(ChainMatch& match, int index, ValueId id) const {
    if (match.values[index] != kNoValue) return match.values[index] == id;
    const Chain::Node& node = match.chain->nodes[index];
    if (!fits(node.op, id)) return false;
    match.values[index] = id;
    if (node.isOperand()) return true;
    ValueIds inputs = body_.instructions[producers_[id]].inputs;
    const bool commutes = node.op == Op::Add || node.op == Op::Multiply || node.op == Op::MulAdd;
    const ValueIds before = match.values;
    for (int attempt = 0; attempt <= static_cast<int>(commutes); ++attempt) {
      if (attempt > 0) std::swap(inputs[0], inputs[1]);
      match.values = before;
      size_t bound = 0;
      while (bound < inputs.size() && bind(match, node.operands[bound], inputs[bound])) ++bound;
      if (bound == inputs.size()) return true;
    }
    return false;
  }

  bool bindOtherTotals(ChainMatch& match) const {
    return std::ranges::all_of(match.chain->totals, [&](int total) {
      return std::ranges::any_of(body_.instructions, [&](const Instruction& instruction) {
        ChainMatch attempt = match;
        const bool found = instruction.op == Op::Sum && bind(attempt, total, instruction.outputs[0]);
        if (found) match = std::move(attempt);
        return found;
      });
    });
  }

  /// A chain makes all its results at its end, so whatever else reads one must come later.
  bool claim(const ChainMatch& match, size_t end) {
    const Chain& chain = *match.chain;
    ValueIds made;
    for (const int node : chain.results) made.push_back(match.values[node]);
    for (const int node : chain.totals) made.push_back(match.values[node]);
    ValueIds own;
    ValueIds readElsewhere = body_.outputs;
    for (size_t node = 0; node < chain.nodes.size(); ++node) {
      // An operand may be one of the chain's own values too, as in the sums of `x - m` and of its square.
      (chain.nodes[node].isOperand() ? readElsewhere : own).push_back(match.values[node]);
      if (chain.nodes[node].isOperand() && contains(made, match.values[node])) return false;
    }
    std::vector<size_t> absorbed;
    for (size_t i = body_.instructions.size(); i-- > 0;) {
      const Instruction& instruction = body_.instructions[i];
      const ValueId result = instruction.outputs[0];
      if (contains(made, result) || (contains(own, result) && !contains(readElsewhere, result))) {
        absorbed.push_back(i);
        continue;
      }
      for (const ValueId input : instruction.inputs) {
        if (i < end && contains(made, input)) return false;
        readElsewhere.push_back(input);
      }
    }
    if (std::ranges::any_of(absorbed, [&](size_t i) { return i > end || absorbed_[i]; })) return false;
    for (const size_t i : absorbed) absorbed_[i] = true;
    for (const ValueId id : made) isClaimed_[id] = true;
    return true;
  }

  const Program& body_;
  Shape space_;
  std::vector<int> producers_;
  std::vector<bool>& absorbed_;
  /// The results and totals of the chains so far.
  std::vector<bool> isClaimed_;
  std::vector<ChainMatch> matches_;
};

}  // namespace

std::vector<ChainMatch> findChains(const Program& body, std::vector<bool>& absorbed) {
  absorbed.assign(body.instructions.size(), false);
  return Matcher(body, absorbed).run();
}

}  // namespace lz
