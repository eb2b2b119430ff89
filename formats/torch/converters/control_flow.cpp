// Converters of branches and loops: TorchScript's blocks, and the higher-order ops of `torch.export`.
#include "lazulite/control_flow.hpp"

#include <algorithm>
#include <array>

#include "formats/torch/carried.hpp"
#include "formats/torch/converter_table.hpp"
#include "formats/torch/walk.hpp"
#include "lazulite/grad.hpp"

namespace lz::torch_reader {
namespace {

/// A loop with a known, longer course stays a loop.
constexpr int64_t kMostUnrolledRounds = 64;

using Block = std::function<Values()>;

Values followedBy(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// What leaves a branch or goes round a loop: the results, and the outer objects that it changes in place.
class State {
 public:
  struct Outcome {
    Values results;
    std::vector<Changes::Held> changed;
  };

  explicit State(Walk& walk) : walk_(walk) {}

  /// Runs the block, and takes its changes back.
  Outcome outcomeOf(const Block& block) const {
    Outcome outcome;
    outcome.changed = walk_.changes.undone([&] {
      for (const Value& result : block()) outcome.results.push_back(result.copy());
    });
    return outcome;
  }

  Outcome tried(const Block& block) const {
    ++walk_.trials;
    const std::unique_ptr<int, void (*)(int*)> end(&walk_.trials, [](int* trials) { --*trials; });
    return outcomeOf(block);
  }

  /// Makes it fit all of these, and says whether that changed it.
  bool widen(const std::vector<Outcome>& outcomes) {
    bool changed = false;
    for (const Outcome& outcome : outcomes) {
      for (const Changes::Held& held : outcome.changed) {
        const auto isKnown = [&](const auto& entry) { return entry.first.object == held.target.object; };
        if (std::ranges::none_of(objects_, isKnown)) objects_.emplace_back(held.target, Carried());
      }
    }
    results_.resize(outcomes[0].results.size());
    for (const Outcome& outcome : outcomes) {
      if (outcome.results.size() != results_.size())
        fail<FileError>("a graph gives ", outcome.results.size(), " values, not ", results_.size());
      for (size_t i = 0; i < results_.size(); ++i) changed |= results_[i].widen(outcome.results[i]);
      for (auto& [target, carried] : objects_) changed |= carried.widen(contentsOf(target, outcome));
    }
    return changed;
  }

  VARPS takeApart(const Outcome& outcome) const {
    VARPS variables;
    for (size_t i = 0; i < results_.size(); ++i) results_[i].takeApart(outcome.results.at(i), variables);
    for (const auto& [target, carried] : objects_) carried.takeApart(contentsOf(target, outcome), variables);
    return variables;
  }

  /// Changes the objects, and returns the results. Without variables, it uses stand-ins.
  Values enter(const VARPS* variables) const {
    const VARP* next = variables != nullptr ? variables->data() : nullptr;
    const VARP** source = variables != nullptr ? &next : nullptr;
    Values results;
    for (const Carried& carried : results_) results.push_back(carried.putTogether(source));
    for (const auto& [target, carried] : objects_) {
      const Value contents = carried.putTogether(source);
      if (contents.object) walk_.changes.assign(target, contents);
    }
    return results;
  }

 private:
  static Value contentsOf(const Value& target, const Outcome& outcome) {
    for (const Changes::Held& held : outcome.changed) {
      if (held.target.object == target.object) return held.contents;
    }
    return target.copy();
  }

  Walk& walk_;
  std::vector<Carried> results_;
  std::vector<std::pair<Value, Carried>> objects_;
};

VARP truthOf(const Value& value) { return cast(asScalar(value.variable()), DType::Bool); }

Values branched(Walk& walk, const Value& test, const std::array<Block, 2>& blocks) {
  const Value truth = test.tag == Tag::Number ? test : Value::ofNumber(truthOf(test));
  if (truth.tag == Tag::Number) return blocks.at(truth.number.real() != 0 ? 0 : 1)();
  const VARP& condition = truth.symbol;
  State state(walk);
  std::vector<State::Outcome> outcomes;
  for (const bool isFirst : {true, false}) {
    std::string complaint;
    try {
      outcomes.push_back(state.tried(blocks.at(isFirst ? 0 : 1)));
      continue;
    } catch (const Raised& error) {
      complaint = error.what();
    } catch (const ShapeError& error) {
      complaint = error.what();
    }
    // A branch that can only fail is a check.
    walk.require(isFirst ? logicalNot(condition) : condition, complaint);
    return blocks.at(isFirst ? 1 : 0)();
  }
  state.widen(outcomes);
  if (walk.trials > 0 || state.takeApart(outcomes[0]).empty()) return state.enter(nullptr);
  const VARPS variables = cond(
      condition, [&] { return state.takeApart(state.outcomeOf(blocks[0])); },
      [&] { return state.takeApart(state.outcomeOf(blocks[1])); });
  return state.enter(&variables);
}

Values repeated(Walk& walk, const Values& initial, const std::function<VARP(const Values&)>& goesOn,
                const std::function<Values(const Values&)>& body) {
  State state(walk);
  const State::Outcome start = state.outcomeOf([&] { return initial; });
  state.widen({start});
  while (state.widen({start, state.tried([&] { return body(state.enter(nullptr)); })})) continue;
  const VARPS first = state.takeApart(start);
  if (walk.trials > 0 || first.empty()) return state.enter(nullptr);
  const auto condition = [&](const VARPS& variables) {
    VARP result;
    walk.changes.undone([&] { result = goesOn(state.enter(&variables)); });
    return result;
  };
  const auto round = [&](const VARPS& variables) {
    return state.takeApart(state.outcomeOf([&] { return body(state.enter(&variables)); }));
  };
  const VARPS last = whileLoop(condition, round, first);
  return state.enter(&last);
}

/// Its arguments are the most rounds, the first condition, the carried values and the body.
Value scriptedLoop(const Call& n) {
  if (n.arguments.size() < 3) fail<FileError>("it lacks its count, its condition or its body");
  // The round's number takes the place of the count.
  Values state(n.arguments.begin(), n.arguments.end() - 1);
  const Value count = std::exchange(state[0], Value::ofNumber(0));
  const auto body = [&](const Values& before) {
    Values arguments = before;
    arguments.erase(arguments.begin() + 1);
    const Values after = n.walk->run(n.arguments.back(), arguments);
    if (after.size() + 1 != before.size()) fail<FileError>("its body gives other values than it takes");
    return followedBy({Value::ofNumber(before[0].variable() + 1)}, after);
  };
  const auto isKnown = [](const Value& value) { return value.tag == Tag::Number; };
  const bool isShort = isKnown(count) && (n.integer(0) <= kMostUnrolledRounds || n.integer(0) == INT64_MAX);
  for (int64_t round = 0; state[1].tag != Tag::Opaque; ++round) {
    if (isKnown(state[1]) && state[1].number.real() == 0) break;
    if (isKnown(count) && round >= n.integer(0)) break;
    if (isShort && isKnown(state[1]) && round < kMostUnrolledRounds && !n.walk->isLong()) {
      state = body(state);
      continue;
    }
    const auto goesOn = [&](const Values& now) {
      return now[1].tag == Tag::Opaque ? scalar(false)
                                       : logicalAnd(truthOf(now[1]), now[0].variable() < count.variable());
    };
    state = repeated(*n.walk, state, goesOn, body);
    break;
  }
  return Value::ofItems({state.begin() + 2, state.end()});
}

Value branchOf(const Call& n) {
  const Values operands = n.has(3) ? n[3].items() : Values();
  return Value::ofItems(
      branched(*n.walk, n[0],
               {[&] { return n.walk->run(n[1], operands); }, [&] { return n.walk->run(n[2], operands); }}));
}

Value exportedLoop(const Call& n) {
  const auto run = [&](int graph, const Values& state) {
    return n.walk->run(n[graph], followedBy(state, n[3].items()));
  };
  const auto goesOn = [&](const Values& state) {
    const Value test = run(0, state).at(0);
    return test.tag == Tag::Opaque ? scalar(false) : truthOf(test);
  };
  return Value::ofItems(
      repeated(*n.walk, n[2].items(), goesOn, [&](const Values& state) { return run(1, state); }));
}

Value scanned(const Call& n, const VARPS& initial, const VARPS& sequences, const Values& others) {
  const auto body = [&](const VARPS& state, const VARPS& items) {
    VARPS results;
    const Values arguments = followedBy(followedBy(Value(state).items(), Value(items).items()), others);
    for (const Value& result : n.walk->run(n[0], arguments)) results.push_back(result.variable());
    return results;
  };
  return scan(body, initial, sequences);
}

/// Runs the graph at `position` on the arguments after it.
Values wrapped(const Call& n, int position) {
  const auto first = n.arguments.begin() + std::min<int64_t>(position + 1, std::ssize(n.arguments));
  return n.walk->run(n[position], {first, n.arguments.end()});
}

Value withGradMode(const Call& n) {
  Values results = wrapped(n, 1);
  for (Value& result : results) {
    if (!n.flag(0) && result.tag == Tag::Tensor) result = stopGradient(result.variable());
  }
  return Value::ofItems(results);
}

}  // namespace

ConverterRows controlFlowConverters() {
  return {
      {"prim::If higher_order::cond", branchOf, "both branches give the same dtypes and ranks"},
      {"prim::Loop", scriptedLoop, "the state keeps its dtypes and ranks"},
      {"higher_order::while_loop", exportedLoop},
      {"higher_order::scan",
       [](const Call& n) { return scanned(n, n.tensors(1), n.tensors(2), n[3].items()); }},
      {"higher_order::map_impl", [](const Call& n) { return scanned(n, {}, n.tensors(1), n[2].items()); }},
      {"higher_order::wrap_with_set_grad_enabled", withGradMode},
      {"higher_order::wrap_with_autocast", [](const Call& n) { return Value::ofItems(wrapped(n, 4)); },
       "computes in the tensors' own dtypes"},
      {"set_grad_enabled _set_grad_enabled",
       [](const Call& n) { return Value::ofNumber(std::exchange(n.walk->isGradEnabled, n.flag(0))); }},
      {"prim::RaiseException",
       [](const Call& n) -> Value { fail<Raised>("the model raises an exception: ", n[0].text); }},
      {"_assert_async _assert_scalar _assert_tensor_metadata sym_constrain_range "
       "sym_constrain_range_for_size warn prim::Print",
       [](const Call&) { return Value(); }, "does nothing"},
  };
}

}  // namespace lz::torch_reader
