// An ONNX graph as plain data, so that only one source file of the writer needs protobuf.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "lazulite/tensor.hpp"

namespace lz::onnx_writer {

/// A tensor of the graph. The default stands for an optional input that is left out.
struct Wire {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Wire&) const = default;
};
using Wires = std::vector<Wire>;

struct Graph;

/// An attribute of an ONNX node.
struct Setting {
  using Value = std::variant<int64_t, double, Ints, std::string, std::vector<std::string>, DType, Tensor,
                             std::shared_ptr<Graph>>;

  Setting(std::string_view key, Value contents) : name(key), value(std::move(contents)) {}
  template <typename T>
    requires std::is_integral_v<T>
  Setting(std::string_view key, T number) : name(key), value(static_cast<int64_t>(number)) {}

  std::string name;
  Value value;
};
using Settings = std::vector<Setting>;

struct GraphNode {
  std::string type;
  Wires inputs;
  Wires outputs;
  Settings settings;
  /// Left empty, it is that of the first output.
  std::string name = {};
};

/// An input or an output.
struct Port {
  Wire wire;
  Type type;
  /// Empty, or one for each axis: what a free dimension is called.
  std::vector<std::string> axisNames = {};
};

struct Initializer {
  Wire wire;
  Tensor contents;
  /// "parameter", "frozen parameter" or "buffer".
  std::string role;
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<GraphNode> nodes;
  std::vector<Initializer> initializers;
};

struct Document {
  std::string name;
  int opset = 0;
  Graph graph;
  /// By wire. All differ.
  std::vector<std::string> wireNames;
  std::map<std::string, std::string> metadata;
};

/// Past `maxFileBytes`, the large tensors go to a file beside `path`.
void writeDocument(const Document& document, const std::filesystem::path& path, size_t maxFileBytes);

}  // namespace lz::onnx_writer
