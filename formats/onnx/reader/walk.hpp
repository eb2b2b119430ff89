// Converts a graph node by node, with its subgraphs and the functions that it calls.
#pragma once

#include "express/model.hpp"
#include "formats/onnx/reader/graph.hpp"
#include "formats/onnx/reader/node.hpp"

namespace lz::onnx_reader {

Model readModel(const FileContents& file);

struct Reading;

/// The names of one graph or of one call of a function.
class Scope {
 public:
  /// What a function's body, or the main graph, shares with its subgraphs.
  struct Frame {
    Opsets opsets;
    BoundAttributes attributes = {};
    /// The names of the calls that lead here.
    std::string path = {};
    bool isFunction = false;
  };

  Scope(Reading& reading, const Frame& frame, const Graph& graph, const Scope* outer, int depth);

  /// The graph's outputs. An input with an initializer needs no argument.
  Values run(const Values& arguments);

  int64_t versionOf(const std::string& domain) const;
  const std::string& producer() const;
  std::optional<int> declaredRank(const std::string& name) const;
  /// What a reference stands for, or null if the caller left it out. Any other attribute is itself.
  const StoredAttribute* bound(const StoredAttribute& attribute) const;

  void keepFixed(const VARP& setting) const;
  VARP inlined(const StoredNode& node, Tensor contents) const;
  VARP aliased(const StoredNode& node, const VARP& source) const;
  Values runGraph(const Graph& graph, const Values& arguments) const;
  Values runStandardBody(const Node& node) const;

 private:
  Value find(const std::string& name) const;
  Value valueOf(const StoredTensor& tensor) const;
  void add(const StoredNode& stored);
  Values convert(const Node& node) const;
  Values call(const StoredFunction& function, const Node& node, const Scope* outer) const;

  Reading& reading_;
  const Frame& frame_;
  const Graph& graph_;
  const Scope* outer_;
  int depth_;
  std::unordered_map<std::string, Value> values_;
  std::unordered_map<std::string, const StoredTensor*> initializers_;
};

}  // namespace lz::onnx_reader
