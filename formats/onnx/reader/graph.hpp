// An ONNX file as plain structures, so that converters need none of protobuf's headers.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "express/files/file_contents.hpp"
#include "lazulite/converters.hpp"

namespace lz::onnx_reader {

inline constexpr int64_t kOldestOpset = 7;
inline constexpr int64_t kNewestOpset = 27;
/// Of subgraphs and calls of functions, together.
inline constexpr int kMostNesting = 30;
/// With every call of a function counted as its body.
inline constexpr int64_t kMostNodes = 1'000'000;

/// An element type of the standard. Integers of 2 and 4 bits are held in 8.
struct ElementType {
  DType dtype = DType::Float32;
  /// 0 unless it is narrower than `dtype`.
  int bits = 0;
};

/// Throws for one that has no dtype.
ElementType elementType(int64_t code);

struct StoredTensor {
  std::string name;
  Tensor contents;
  int bits = 0;
  /// Where the file says what it is.
  std::optional<Kind> kind;
  bool isFrozen = false;
  /// Why it has no contents: a type that cannot be held is an error only if it is used.
  std::string refusal;
};

/// What the file says of an input, an output or an inner tensor.
struct Declaration {
  std::string name;
  /// "tensor", "sequence", "map" and so on; empty without a type.
  std::string category;
  int64_t elementCode = 0;
  std::optional<Shape> shape;
  /// The name of each axis, or an empty one.
  std::vector<std::string> axisNames;
};

struct Graph;

struct StoredAttribute {
  /// Empty for a graph, a reference, and the kinds that no converter reads.
  std::optional<ForeignAttribute> value;
  std::shared_ptr<const Graph> graph;
  /// In a function's body, the function's attribute that this stands for.
  std::string reference;
  /// Why there is no value.
  std::string refusal;
  /// The `AttributeProto` that it was read from.
  const void* source = nullptr;
};

using StoredAttributes = std::map<std::string, StoredAttribute, std::less<>>;
/// With the references replaced.
using BoundAttributes = std::map<std::string, const StoredAttribute*, std::less<>>;

struct StoredNode {
  /// The file's, or else that of the first output.
  std::string name;
  std::string domain;
  std::string op;
  std::string overload;
  /// The dotted path of the layer that it was exported from, if the file gives it.
  std::string layer;
  /// An empty name is an input that is left out, or an output that nothing uses.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  StoredAttributes attributes;

  /// "Conv", or "com.microsoft::Gelu".
  std::string qualifiedOp() const { return domain.empty() ? op : domain + "::" + op; }
  std::string functionKey() const { return qualifiedOp() + ":" + overload; }
};

struct Graph {
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<StoredTensor> initializers;
  /// Those that the outputs need, in an order in which they can run.
  std::vector<StoredNode> nodes;
  /// The names that it takes from the graphs around it.
  std::vector<std::string> captures;
  std::unordered_map<std::string, int> declaredRanks;
};

/// The version of each domain.
using Opsets = std::map<std::string, int64_t, std::less<>>;

struct StoredFunction {
  Graph body;
  Opsets opsets;
  StoredAttributes defaults;
  /// Keeps the attributes' sources alive.
  std::shared_ptr<const void> owner;
};

struct StoredModel {
  std::string name;
  std::string producer;
  Graph graph;
  Opsets opsets;
  /// By `StoredNode::functionKey`.
  std::map<std::string, StoredFunction> functions;
  std::map<std::string, std::string> metadata;
  std::shared_ptr<const void> owner;
};

StoredModel parseModel(const FileContents& file);

/// Drops the nodes and outputs that are not needed, sorts the rest and finds the captures.
void arrange(Graph& graph);

/// Whether the op meant in this earlier opset what it means in the oldest that is supported.
bool isUnchangedUntilOldestOpset(const StoredNode& node, int64_t version);

/// Whether the standard defines the op by other ops.
bool hasStandardBody(const StoredNode& node, int64_t version);

/// What the body of a standard op may depend on.
struct OperandType {
  /// Empty for an input that is left out.
  std::optional<Type> type;
  bool isSequence = false;
};

StoredFunction standardBody(const StoredNode& node, int64_t version, const BoundAttributes& attributes,
                            const std::vector<OperandType>& operands);

}  // namespace lz::onnx_reader
