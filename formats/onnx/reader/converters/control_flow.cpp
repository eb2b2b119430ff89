// Converters of If, Loop and Scan.
#include "lazulite/control_flow.hpp"

#include <algorithm>
#include <array>

#include "formats/onnx/reader/converter_table.hpp"
#include "formats/onnx/reader/converters/sequences.hpp"
#include "formats/onnx/reader/graph.hpp"

namespace lz::onnx_reader {
namespace {

/// The values as tensors alone: two for a sequence.
VARPS asTensors(const Values& values) {
  VARPS tensors;
  for (const Value& value : values) {
    if (!value) fail<TypeError>("empty optionals are not supported in a loop or a branch");
    if (!value.sequence) {
      tensors.push_back(value.tensor);
      continue;
    }
    const Sequence packed = value.sequence->packed();
    tensors.insert(tensors.end(), {packed.elements, packed.shapes});
  }
  return tensors;
}

/// Undoes `asTensors` for values that are like `models`. Tensors past those stay tensors.
Values valuesLike(const Values& models, const VARPS& tensors) {
  Values values;
  size_t next = 0;
  for (const Value& model : models) {
    if (!model.sequence) {
      values.push_back({tensors.at(next++), model.bits});
      continue;
    }
    values.push_back(valueOf({.dtype = model.sequence->dtype,
                              .elements = tensors.at(next),
                              .shapes = tensors.at(next + 1),
                              .rank = model.sequence->packed().rank}));
    next += 2;
  }
  for (; next < tensors.size(); ++next) values.push_back({tensors[next]});
  return values;
}

/// For each of `some`, itself or its match among `others`: whichever knows the rank of a sequence's items.
Values merged(Values some, const Values& others) {
  if (others.size() < some.size())
    fail<FileError>("a graph gives ", others.size(), " values, not ", some.size());
  for (size_t i = 0; i < some.size(); ++i) {
    if (!some[i].sequence != !others[i].sequence)
      fail<TypeError>("value ", i, " is a sequence on one side only");
    if (!some[i].sequence) continue;
    const std::optional<int> rank = some[i].sequence->packed().rank;
    if (!rank) some[i] = others[i];
    if (rank && others[i].sequence->packed().rank.value_or(*rank) != rank) {
      fail<TypeError>("the items of sequence ", i, " differ in rank");
    }
  }
  return some;
}

constexpr std::array<std::string_view, 2> kBranches = {"then_branch", "else_branch"};

/// Of two branches whose results differ in rank: the one that the file declares, or else the likelier.
std::optional<size_t> branchByRank(const Node& n, const Values& first, const Values& second) {
  for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    if (!first[i].tensor || !second[i].tensor) continue;
    const int a = first[i].tensor.rank();
    const int b = second[i].tensor.rank();
    if (a == b) continue;
    if (n.declaredRank(i) == a || n.declaredRank(i) == b) return n.declaredRank(i) == a ? 0 : 1;
    // Beside one computed number, a scalar is the filler for a special case.
    const bool areNumbers =
        declaredType(first[i].tensor).count() == 1 && declaredType(second[i].tensor).count() == 1;
    return (a < b) == areNumbers ? 1 : 0;
  }
  return {};
}

/// Converts one branch as if it were the whole node. Running the model fails if the other is due.
Values onlyBranch(const Node& n, const VARP& condition, size_t branch, const std::string& reason) {
  // Built first, so that it fails before any op of the branch does.
  const std::string complaint =
      message("the If \"", n.name(), "\" can take only its ", kBranches[branch], ": ", reason);
  const VARP isDue = required(scalar(true), branch == 0 ? condition : logicalNot(condition), complaint);
  const Values results = n.runGraph(kBranches[branch], {});
  VARPS tensors = asTensors(results);
  for (VARP& tensor : tensors) tensor = required(tensor, isDue, complaint);
  return valuesLike(results, tensors);
}

Values branched(const Node& n) {
  // One that depends on a weight stays a branch, since training can turn it.
  const VARP condition = folded(reshape(n.input(0), {}));
  if (condition.kind() == Kind::Value) return n.runGraph(kBranches[condition.item<bool>() ? 0 : 1], {});
  std::vector<Values> results;
  const auto next = [&] {
    results.push_back(n.runGraph(kBranches[results.size()], {}));
    return asTensors(results.back());
  };
  try {
    const VARPS tensors = cond(condition, next, next);
    return valuesLike(merged(results[0], results[1]), tensors);
  } catch (const ShapeError& error) {
    // Exporters guard an op with a test of the very shapes that it needs.
    if (results.size() == 2) throw;
    return onlyBranch(n, condition, 1 - results.size(), error.what());
  } catch (const TypeError&) {
    const auto branch = results.size() == 2 ? branchByRank(n, results[0], results[1]) : std::nullopt;
    if (!branch) throw;
    return onlyBranch(n, condition, *branch, "the other gives another rank");
  }
}

/// A counter or a condition, in the rank that the body declares for it.
Value asDeclared(const VARP& value, const Declaration& declared) {
  return {declared.shape && !declared.shape->empty() ? reshape(value, Shape(declared.shape->size(), 1))
                                                     : value};
}

Values looped(const Node& n) {
  const std::vector<Declaration>& declared = n.inputsOfGraph("body");
  if (declared.size() < 2) fail<FileError>("its body must take the round's number and the condition");
  // The state starts with those two.
  Values initial = n.values(2);
  initial.insert(initial.begin(), {{scalar(0)}, {n.has(1) ? asScalar(n.input(1)) : scalar(true)}});
  if (!n.has(0) && !n.has(1))
    fail<FileError>("it has neither a count nor a condition, so it would never end");
  Values last;
  const auto body = [&](const VARPS& state) {
    Values arguments = valuesLike(initial, state);
    arguments[0] = asDeclared(state[0], declared[0]);
    arguments[1] = asDeclared(state[1], declared[1]);
    last = n.runGraph("body", arguments);
    if (last.empty() || !last[0].tensor) fail<FileError>("its body must give the condition first");
    last[0] = {n.has(1) ? asScalar(last[0].tensor) : state[1]};
    last.insert(last.begin(), {state[0] + 1});
    for (size_t i = initial.size(); i < last.size(); ++i) {
      if (last[i].sequence) fail<TypeError>("sequences cannot be stacked");
    }
    merged(initial, last);
    return asTensors(last);
  };
  const auto goesOn = [&](const VARPS& state) {
    return n.has(0) ? logicalAnd(state[1], state[0] < asScalar(n.input(0))) : state[1];
  };
  const VARPS tensors = whileLoop(goesOn, body, asTensors(initial));
  const Values results = valuesLike(merged(initial, last), tensors);
  return {results.begin() + 2, results.end()};
}

/// `operands` are the state and then the sequences.
VARPS scanned(const Node& n, const VARPS& operands, std::string_view directions) {
  const int64_t count = n.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(operands)) fail<FileError>("it cannot scan ", count, " of its inputs");
  const auto entry = [&](std::string_view list, size_t i) {
    const Ints values = n.ints(list, Ints{});
    if (!values.empty() && i >= values.size()) fail<FileError>("the attribute \"", list, "\" is too short");
    return values.empty() ? 0 : values[i];
  };
  const VARPS state(operands.begin(), operands.end() - count);
  VARPS sequences(operands.end() - count, operands.end());
  for (size_t i = 0; i < sequences.size(); ++i) {
    if (const int64_t axis = entry("scan_input_axes", i)) sequences[i] = moveAxis(sequences[i], axis, 0);
    if (entry(directions, i) != 0) sequences[i] = flip(sequences[i], {0});
  }
  const auto body = [&](VARPS arguments, const VARPS& items) {
    arguments.insert(arguments.end(), items.begin(), items.end());
    VARPS results;
    for (const Value& value : n.runGraph("body", valuesOf(arguments))) {
      if (!value.tensor) fail<TypeError>("its body must give tensors");
      results.push_back(value.tensor);
    }
    return results;
  };
  VARPS results = scan(body, state, sequences);
  for (size_t i = 0; state.size() + i < results.size(); ++i) {
    VARP& stacked = results[state.size() + i];
    if (entry("scan_output_directions", i) != 0) stacked = flip(stacked, {0});
    if (const int64_t axis = entry("scan_output_axes", i)) stacked = moveAxis(stacked, 0, axis);
  }
  return results;
}

VARPS scanOf(const Node& n) {
  if (n.opset() >= 9) return scanned(n, n.inputs(), "scan_input_directions");
  // In opset 8 everything has a batch axis.
  n.refuseInput(0, "sequence_lens");
  VARPS operands;
  for (size_t i = 1; i < n.inputCount(); ++i) operands.push_back(n.input(i));
  return scan([&](const VARPS&, const VARPS& sample) { return scanned(n, sample, "directions"); }, {},
              operands);
}

}  // namespace

ConverterRows controlFlowConverters() {
  return {
      {"If", branched, "if the branches differ in rank, only one of them can run"},
      {"Loop", looped, "the state keeps its rank"},
      {"Scan", scanOf, "opset 8's `sequence_lens` is not supported"},
  };
}

}  // namespace lz::onnx_reader
