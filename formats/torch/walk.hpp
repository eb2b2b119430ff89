// Converts the nodes of a PyTorch graph, one after the other.
#pragma once

#include <unordered_map>

#include "formats/import/unsupported_ops.hpp"
#include "formats/import/user_converters.hpp"
#include "formats/torch/call.hpp"
#include "formats/torch/changes.hpp"

namespace lz::torch_reader {

/// The model's own code raises an exception on this path.
class Raised : public Error {
 public:
  using Error::Error;
};

class Walk {
 public:
  Walk();

  /// The graph's outputs. It sees the values of the graphs that are being run.
  Values run(const Graph& graph, const Values& arguments);
  /// The same for an argument that holds a graph.
  Values run(const Value& graph, const Values& arguments);

  /// Whether so many nodes were converted that loops are no longer unrolled.
  bool isLong() const;
  /// From here on, a run in which the bool `condition` is false fails with `complaint`.
  void require(const VARP& condition, const std::string& complaint);
  /// `output`, which cannot be read unless all such conditions hold.
  VARP checked(const VARP& output) const;

  Changes changes;
  UnsupportedOps unsupported;
  bool isGradEnabled = true;
  /// Above 0 while a graph is converted only to learn the types of its results.
  int trials = 0;
  /// The fixed batch of the export, where its inputs were given a free one.
  std::optional<int64_t> freedBatch;

 private:
  using Scope = std::unordered_map<std::string, Value>;

  Value valueOf(const Argument& argument) const;
  void bind(const Argument& name, const Value& value);
  void add(const GraphNode& node);
  void skip(const GraphNode& node);
  bool canConvert(const GraphNode& node) const;
  Value convert(const Call& call) const;

  UserConverters userConverters_;
  std::vector<Scope> scopes_;
  int64_t conversions_ = 0;
  VARP unchecked_;
  /// Changed in place by each condition, so that branches and loops carry it.
  Value checks_;
};

}  // namespace lz::torch_reader
