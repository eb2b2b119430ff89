// Branches and loops. Over values they are unrolled into the graph, which then serves as their tape.
#include "lazulite/control_flow.hpp"

#include <algorithm>
#include <map>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "express/graph/record_graph.hpp"
#include "express/graph/values.hpp"
#include "express/op_rules.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/movement.hpp"

namespace lz {
namespace {

using Body = std::function<VARPS(const VARPS&)>;

/// Programs that take the same arguments, followed by everything that any of them captures.
class NestedPrograms {
 public:
  explicit NestedPrograms(Types arguments) : arguments_(std::move(arguments)) {}

  /// Returns the types of the results.
  Types add(std::string_view name, const Body& body) {
    const NestedRecording scope;
    const uint64_t firstSequence = input({}).node()->sequence;
    VARPS arguments;
    for (const Type& type : arguments_) arguments.push_back(input(type.shape, type.dtype));
    const VARPS results = body(arguments);
    Types types;
    for (const VARP& result : results) types.push_back(declaredType(result));
    recordings_.emplace_back(name, recordGraph(arguments, results, firstSequence));
    for (const VARP& captured : recordings_.back().second.slots) {
      if (places_.try_emplace(identityOf(captured), captures_.size()).second) captures_.push_back(captured);
    }
    return types;
  }

  VARPS apply(Op op, VARPS operands, Attributes attributes) {
    for (auto& [name, recording] : recordings_) {
      Program& program = recording.program;
      const ValueIds own(program.inputs.begin() + std::ssize(arguments_), program.inputs.end());
      ValueIds captured(captures_.size(), kNoValue);
      for (size_t i = 0; i < own.size(); ++i) captured[places_.at(identityOf(recording.slots[i]))] = own[i];
      program.inputs.resize(arguments_.size());
      for (size_t i = 0; i < captured.size(); ++i) {
        program.inputs.push_back(captured[i] != kNoValue ? captured[i]
                                                         : program.addValue({declaredType(captures_[i])}));
      }
      // A name means one value of the outer program.
      for (Value& value : program.values) value.name.clear();
      attributes = attributes.with({name, ProgramPtr(std::make_shared<Program>(std::move(program)))});
    }
    operands.insert(operands.end(), captures_.begin(), captures_.end());
    return applyAll(op, operands, attributes);
  }

 private:
  using Identity = std::pair<const Node*, int>;
  static Identity identityOf(const VARP& variable) { return {variable.node().get(), variable.outputIndex()}; }

  Types arguments_;
  std::vector<std::pair<std::string_view, Recording>> recordings_;
  VARPS captures_;
  std::map<Identity, size_t> places_;
};

/// Records a loop's body, again with a free dimension wherever the state turns out to change its size.
NestedPrograms recordLoop(const VARPS& initial, const Types& items, const Body& body) {
  Types arguments;
  for (const VARP& state : initial) arguments.push_back(declaredType(state));
  arguments.insert(arguments.end(), items.begin(), items.end());
  while (true) {
    NestedPrograms programs(arguments);
    const Types results = programs.add("body", body);
    if (results.size() < initial.size())
      fail("the loop's body gives ", results.size(), " results for a state of ", initial.size());
    bool changed = false;
    for (size_t i = 0; i < initial.size(); ++i) {
      for (int axis = 0; axis < std::min(arguments[i].rank(), results[i].rank()); ++axis) {
        int64_t& size = arguments[i].shape[axis];
        if (size != results[i].shape[axis]) changed |= std::exchange(size, kFree) != kFree;
      }
    }
    if (!changed) return programs;
  }
}

/// A loop's state, and what its body has given so far to be stacked.
class Loop {
 public:
  Loop(Op op, const VARPS& operands, const Attributes& attributes)
      : arguments(operands),
        op_(op),
        attributes_(attributes),
        operands_(operands),
        carried_(attributes.integer("carried")) {}

  /// The state, then the sequences or their items, then the captures.
  VARPS arguments;

  VARPS step() {
    VARPS results = replay(*attributes_.program("body"), arguments);
    std::copy_n(results.begin(), carried_, arguments.begin());
    stacks_.resize(results.size() - carried_);
    for (size_t i = 0; i < stacks_.size(); ++i) stacks_[i].push_back(results[carried_ + i]);
    return results;
  }

  VARPS finish(bool reverse) {
    VARPS results(arguments.begin(), arguments.begin() + carried_);
    for (VARPS& parts : stacks_) {
      if (reverse) std::reverse(parts.begin(), parts.end());
      results.push_back(stack(parts));
    }
    if (results.size() == attributes_.program("body")->outputs.size()) return results;
    // No step ran, so only the shape rule knows what would have been stacked.
    Types types = checkedTypes(op_, operands_, attributes_);
    for (size_t i = carried_; i < types.size(); ++i) {
      std::replace(types[i].shape.begin(), types[i].shape.end(), kFree, int64_t{0});
      results.push_back(zeros(types[i].shape, types[i].dtype));
    }
    return results;
  }

 private:
  Op op_;
  const Attributes& attributes_;
  const VARPS& operands_;
  int64_t carried_;
  std::vector<VARPS> stacks_;
};

/// A bool from a file may hold any byte, which converting it puts right.
bool isTrue(const Tensor& condition) { return condition.item<uint8_t>() != 0; }

VARPS chooseBranch(const VARPS& operands, const Attributes& attributes) {
  return replay(*attributes.program(isTrue(operands[0].read()) ? "then" : "else"),
                {operands.begin() + 1, operands.end()});
}

VARPS unrollWhile(const VARPS& operands, const Attributes& attributes) {
  Loop loop(Op::While, operands, attributes);
  // Each round's results are computed with the next condition, so that one small plan serves every round.
  for (VARPS round;; round = loop.step()) {
    round.push_back(replay(*attributes.program("condition"), loop.arguments)[0]);
    if (!isTrue(read(round).back())) return loop.finish(false);
  }
}

VARPS unrollScan(const VARPS& operands, const Attributes& attributes) {
  Loop loop(Op::Scan, operands, attributes);
  const int64_t first = attributes.integer("carried");
  const int64_t steps = operands[first].size(0);
  const bool reverse = attributes.flag("reverse");
  std::vector<VARPS> items;
  for (int64_t i = 0; steps > 0 && i < attributes.integer("sequences"); ++i)
    items.push_back(unbind(operands[first + i]));
  for (int64_t step = 0; step < steps; ++step) {
    for (size_t i = 0; i < items.size(); ++i)
      loop.arguments[first + i] = items[i][reverse ? steps - 1 - step : step];
    loop.step();
  }
  return loop.finish(reverse);
}

}  // namespace

VARPS cond(const VARP& condition, const std::function<VARPS()>& then,
           const std::function<VARPS()>& otherwise) {
  NestedPrograms programs({});
  programs.add("then", [&](const VARPS&) { return then(); });
  programs.add("else", [&](const VARPS&) { return otherwise(); });
  return programs.apply(Op::If, {condition}, {});
}

VARPS whileLoop(const std::function<VARP(const VARPS&)>& condition, const Body& body, const VARPS& initial) {
  NestedPrograms programs = recordLoop(initial, {}, body);
  programs.add("condition", [&](const VARPS& state) { return VARPS{condition(state)}; });
  return programs.apply(Op::While, initial, {{"carried", initial.size()}});
}

VARPS scan(const std::function<VARPS(const VARPS&, const VARPS&)>& body, const VARPS& initial,
           const VARPS& sequences, bool reverse) {
  Types items;
  VARPS operands = initial;
  for (const VARP& sequence : sequences) {
    const Type& type = declaredType(sequence);
    if (type.rank() == 0) fail<ShapeError>("scan: a sequence needs an axis to scan, but is ", type);
    items.push_back({type.dtype, {type.shape.begin() + 1, type.shape.end()}});
    operands.push_back(sequence);
  }
  NestedPrograms programs = recordLoop(initial, items, [&](const VARPS& all) {
    const auto firstItem = all.begin() + std::ssize(initial);
    return body({all.begin(), firstItem}, {firstItem, all.end()});
  });
  return programs.apply(Op::Scan, operands,
                        {{"carried", initial.size()}, {"sequences", sequences.size()}, {"reverse", reverse}});
}

RuleRows controlFlowRules() {
  return {
      {Op::If, nullptr, chooseBranch}, {Op::While, nullptr, unrollWhile}, {Op::Scan, nullptr, unrollScan}};
}

}  // namespace lz
