// Converters of If and While. A sub-graph sees nothing from outside but its inputs.
#include "lazulite/control_flow.hpp"

#include <algorithm>

#include "express/apply.hpp"
#include "formats/mnn/node.hpp"

namespace lz::mnn_reader {
namespace {

/// A loop of so few rounds becomes part of the graph, which lets the importer free its batch.
constexpr int64_t kMostUnrolledRounds = 256;

VARP holds(const VARP& condition) { return folded(truthOf(asScalar(condition))); }

/// Empty if it depends on an input or a weight.
std::optional<bool> settled(const VARP& truth) {
  const bool isOpen = truth.kind() == Kind::Formula || truth.kind() == Kind::Input;
  return isOpen ? std::nullopt : std::optional(truth.item<bool>());
}

/// Lists of names, such as those by which the sub-graphs know each input.
std::vector<std::vector<std::string>> nameLists(const Table& settings, int field, size_t most) {
  std::vector<std::vector<std::string>> lists;
  for (const Table& list : settings.tables(field)) {
    if (lists.size() == most) fail<FileError>("it names more values than it has");
    lists.push_back(list.texts(0));
  }
  return lists;
}

/// The inputs of `graph` that `values` has a name for.
Bindings boundByName(const Graph& graph, const std::map<std::string, Value>& values) {
  Bindings bindings;
  for (const int64_t id : graph.inputs) {
    const auto found = values.find(graph.nameOf(id));
    if (found != values.end()) bindings[id] = found->second;
  }
  return bindings;
}

std::map<std::string, Value> inputsByName(const Node& n) {
  std::map<std::string, Value> values;
  const auto aliases = nameLists(n.settings(), 2, n.values().size());
  for (size_t i = 0; i < aliases.size(); ++i) {
    for (const std::string& name : aliases[i]) values[name] = n.value(i);
  }
  return values;
}

const Value& outputNamed(const Graph& graph, const ValuesById& values, const std::string& name) {
  const auto found = values.find(graph.tensorNamed(name));
  if (found == values.end()) fail<FileError>("its sub-graph does not give \"", name, "\"");
  return found->second;
}

VARPS tensorsOf(const Values& values, Node& n) {
  VARPS tensors;
  for (const Value& value : values) {
    n.layouts.resize(tensors.size() + 1);
    n.layouts.back() = value.layout;
    tensors.push_back(value.tensor);
  }
  return tensors;
}

VARPS branched(Node& n) {
  const std::map<std::string, Value> inputs = inputsByName(n);
  const auto outputs = nameLists(n.settings(), 3, n.stored().outputs.size());
  const auto branch = [&](int side) {
    const Graph& graph = n.reading().subgraph(n.settings().text(side));
    const auto values = n.reading().run(graph, boundByName(graph, inputs));
    Values results;
    for (const std::vector<std::string>& names : outputs) {
      if (names.size() != 2) fail<FileError>("each output needs a name in both branches");
      results.push_back(outputNamed(graph, values, names[side]));
    }
    return tensorsOf(results, n);
  };
  const VARP condition = holds(n.input());
  if (const std::optional<bool> known = settled(condition)) return branch(*known ? 0 : 1);
  return cond(condition, [&] { return branch(0); }, [&] { return branch(1); });
}

/// ONNX's form: the inputs are a count, a condition and the state. The body takes the round's number in place
/// of the count, and gives the condition, the state, and values to be stacked.
class CountedLoop {
 public:
  explicit CountedLoop(Node& n) : n_(n), body_(n.reading().subgraph(n.settings().text(1))) {
    if (!n.has(1) || body_.inputs.size() != n.values().size() ||
        body_.outputs.size() + 1 < body_.inputs.size())
      fail<FileError>("its body's inputs and outputs do not fit its own");
  }

  /// Empty unless its rounds are few and known.
  std::optional<VARPS> unrolled() {
    const std::optional<Ints> count = knownIntegers(asScalar(n_.input(0)));
    if (!count || count->front() < 1 || count->front() > kMostUnrolledRounds) return {};
    const int64_t addedOps = count->front() * std::max<int64_t>(body_.expandedOps, 1);
    if (addedOps > n_.reading().unrollingLeft) return {};
    n_.reading().unrollingLeft -= addedOps;
    VARPS state = n_.inputs();
    std::vector<VARPS> stacks(body_.outputs.size() + 1 - state.size());
    for (int64_t i = 0; i < count->front(); ++i) {
      if (settled(holds(state[1])) != true) return {};
      state[0] = folded(scalar(i));
      VARPS results = round(state);
      for (size_t k = 0; k < stacks.size(); ++k) stacks[k].push_back(results[state.size() + k]);
      results.resize(state.size());
      state = std::move(results);
    }
    for (const VARPS& items : stacks) state.push_back(stack(items));
    return VARPS(state.begin() + 2, state.end());
  }

  VARPS looped() {
    VARPS initial = n_.inputs();
    initial[0] = scalar(0);
    initial[1] = asScalar(initial[1]);
    const VARPS results = whileLoop(
        [&](const VARPS& state) { return logicalAnd(state[0] < asScalar(n_.input(0)), state[1] > 0); },
        [&](const VARPS& state) { return round(state); }, initial);
    return {results.begin() + 2, results.end()};
  }

 private:
  /// Both lists start with the round's number.
  VARPS round(const VARPS& state) {
    Bindings bindings;
    for (size_t i = 0; i < state.size(); ++i) {
      // What the body only passes on comes from outside, where more is known of it.
      const bool isUnchanged = i > 1 && body_.outputs[i - 1] == body_.inputs[i];
      bindings[body_.inputs[i]] = {isUnchanged ? n_.input(i) : state[i], n_.value(i).layout};
    }
    const auto values = n_.reading().run(body_, bindings);
    Values outputs;
    for (size_t i = 1; i < body_.outputs.size(); ++i) outputs.push_back(values.at(body_.outputs[i]));
    VARPS results = tensorsOf(outputs, n_);
    const VARP goesOn = cast(holds(values.at(body_.outputs[0]).tensor), DType::Int64);
    results.insert(results.begin(), {state[0] + 1, goesOn});
    return results;
  }

  Node& n_;
  const Graph& body_;
};

/// TensorFlow's form: a graph for the condition, and names that say which output replaces which input.
VARPS conditionalLoop(Node& n) {
  const Graph& test = n.reading().subgraph(n.settings().text(0));
  const Graph& body = n.reading().subgraph(n.settings().text(1));
  const std::map<std::string, Value> inputs = inputsByName(n);
  const auto updates = nameLists(n.settings(), 4, test.inputs.size() + body.inputs.size());
  VARPS initial;
  for (const std::vector<std::string>& update : updates) {
    if (update.size() != 2 || !inputs.contains(update[1])) fail<FileError>("an update names no input");
    initial.push_back(inputs.at(update[1]).tensor);
  }
  if (test.outputs.empty()) fail<FileError>("its condition gives nothing");
  const auto named = [&](const VARPS& state) {
    std::map<std::string, Value> values = inputs;
    for (size_t i = 0; i < updates.size(); ++i) values[updates[i][1]].tensor = state[i];
    return values;
  };
  const auto run = [&](const Graph& graph, const VARPS& state) {
    return n.reading().run(graph, boundByName(graph, named(state)));
  };
  const VARPS last =
      whileLoop([&](const VARPS& state) { return holds(run(test, state).at(test.outputs[0]).tensor); },
                [&](const VARPS& state) {
                  const auto values = run(body, state);
                  VARPS next;
                  for (const std::vector<std::string>& update : updates)
                    next.push_back(outputNamed(body, values, update[0]).tensor);
                  return next;
                },
                initial);
  std::map<std::string, Value> results = named(last);
  for (const std::vector<std::string>& update : updates) results.emplace(update[0], results.at(update[1]));
  Values outputs;
  for (const std::string& name : n.settings().texts(3)) {
    if (!results.contains(name)) fail<FileError>("its output \"", name, "\" is no part of its state");
    outputs.push_back(results.at(name));
  }
  return tensorsOf(outputs, n);
}

VARPS repeated(Node& n) {
  if (n.settings().has(0)) return conditionalLoop(n);
  CountedLoop loop(n);
  const std::optional<VARPS> results = loop.unrolled();
  return results ? *results : loop.looped();
}

}  // namespace

NodeRows controlFlowOps() {
  return {
      {"If", branched, "the branches agree in rank"},
      {"While", repeated, "the state keeps its rank"},
  };
}

}  // namespace lz::mnn_reader
