// The graphs of an .mnn file, and the state of reading them.
#pragma once

#include <map>
#include <unordered_map>

#include "express/import/model_import.hpp"
#include "formats/import/user_converters.hpp"
#include "formats/mnn/stored_tensors.hpp"

namespace lz::mnn_reader {

/// How MNN would hold a tensor. `Packed` (NC4HW4) has the axes of `ChannelsFirst`, and is no different here.
enum class Layout : uint8_t { ChannelsFirst, ChannelsLast, Packed };

Layout layoutOfCode(int64_t code);

/// Integers and bools are int64, and floating-point numbers float32.
struct Value {
  VARP tensor;
  Layout layout = Layout::ChannelsFirst;
};
using Values = std::vector<Value>;

/// `x` in the dtype that a `Value` has.
VARP asComputed(const VARP& x);

/// Some ops have settings of more than one kind.
enum class SettingsKind : uint8_t { Axis = 4, Binary = 6, RegionLoop = 92 };

struct StoredOp {
  explicit StoredOp(const Table& op);

  bool isInput() const { return type == "Input" && !isUntranslated; }
  bool settingsAre(SettingsKind kind) const { return settingsKind == kind; }

  /// For an op that MNN's converter passed on untranslated, its name in the source framework.
  std::string type;
  std::string name;
  Ints inputs;
  Ints outputs;
  Table settings;
  SettingsKind settingsKind;
  /// The order of axes in the framework that it came from.
  Layout sourceLayout;
  bool isUntranslated = false;
};

struct Graph {
  /// The id of the tensor that has this name. Throws if there is none.
  int64_t tensorNamed(const std::string& name) const;
  /// Throws if there is no such tensor.
  const std::string& nameOf(int64_t id) const;

  std::vector<std::string> tensorNames;
  std::vector<StoredOp> ops;
  Ints inputs;
  Ints outputs;
  /// Names can repeat, and then an output is meant, or else the last.
  std::unordered_map<std::string, int64_t> idsByName;
  /// How many ops one conversion of it converts, and how deep its sub-graphs lie. `survey` sets both.
  int64_t expandedOps = 0;
  int height = 0;
};

/// The values of a graph's inputs, by tensor id.
using Bindings = std::map<int64_t, Value>;

using ValuesById = std::unordered_map<int64_t, Value>;

inline constexpr int64_t kMostOps = 1'000'000;

struct Reading {
  explicit Reading(const FileContents& contents);

  const Graph& subgraph(const std::string& name) const;
  /// Builds the formulas of `graph`, and returns them by tensor id.
  ValuesById run(const Graph& graph, const Bindings& inputs);

  Source file;
  Graph main;
  std::map<std::string, Graph> subgraphs;
  /// That of the tensors which are made from sizes or numbers alone.
  Layout nativeLayout = Layout::ChannelsFirst;
  WeightFile external;
  UserConverters custom = userConverters("mnn");
  ModelImport import;
  /// By op and role, so that a body which is converted again keeps its weights.
  std::map<std::pair<const StoredOp*, std::string>, VARP> weights;
  /// By op and field, so that such a body unpacks them once.
  std::map<std::pair<const StoredOp*, int>, Tensor> unpacked;
  /// How many more ops the rounds of unrolled loops may add.
  int64_t unrollingLeft = 0;
  /// A loop's body is converted again whenever a size of its state turns out to change.
  int64_t conversionsLeft = 0;
};

}  // namespace lz::mnn_reader
