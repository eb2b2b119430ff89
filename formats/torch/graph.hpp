// A graph of ATen calls, as both of PyTorch's formats are read into it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/torch/value.hpp"

namespace lz::torch_reader {

inline constexpr int kMostNesting = 64;
inline constexpr int64_t kMostNodes = 1'000'000;

/// One of: a value by its name, a list, a graph, or else a constant.
struct Argument {
  std::string reference = {};
  bool isList = false;
  std::vector<Argument> items = {};
  std::shared_ptr<const Graph> graph = {};
  Value constant = {};
};

struct GraphNode {
  std::string name;
  /// Without its overload, as in "aten::add".
  std::string op;
  /// In the schema's order. Those that have their default may be left out.
  std::vector<Argument> arguments = {};
  std::vector<std::string> argumentNames = {};
  std::vector<Argument> outputs = {};
  /// Of its first output, where the file records it.
  std::optional<Shape> outputShape = {};
};

/// Its nodes may also use the values of the graphs around it.
struct Graph {
  std::vector<Argument> inputs;
  std::vector<GraphNode> nodes;
  std::vector<Argument> outputs;
};

}  // namespace lz::torch_reader
