// One op as its converter sees it: its inputs, and the table of its settings.
#pragma once

#include "core/message.hpp"
#include "formats/import/conversion.hpp"
#include "formats/import/known_values.hpp"
#include "formats/import/sized_ops.hpp"
#include "formats/mnn/graph.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::mnn_reader {

/// What the converter appends to the name of a matrix product that it writes as a convolution.
inline constexpr std::string_view kProductMark = "__matmul";

class Node {
 public:
  Node(const StoredOp& stored, Values inputs, Reading& reading);

  const StoredOp& stored() const { return stored_; }
  const Table& settings() const { return stored_.settings; }
  Reading& reading() const { return reading_; }

  const Values& values() const { return inputs_; }
  bool has(size_t index) const { return index < inputs_.size(); }
  const Value& value(size_t index = 0) const;
  const VARP& input(size_t index = 0) const { return value(index).tensor; }
  VARPS inputs() const;
  /// An input that must not depend on the data.
  Ints knownInput(size_t index) const;
  /// The same for one number, which is `fallback` if the input is left out.
  int64_t knownInteger(size_t index, int64_t fallback) const;

  /// The parameter or buffer "layer.role".
  VARP weight(std::string_view role, const Tensor& contents, const Shape& shape, Kind kind = Kind::Parameter);
  WeightAndBias weights(const WeightFields& fields) const;
  /// A list of weights in the settings.
  Tensor floats(int field) const;

  /// Those of the outputs; the last serves all further ones. At first, that of the input with the most axes.
  std::vector<Layout> layouts;

 private:
  const StoredOp& stored_;
  Values inputs_;
  Reading& reading_;
};

using NodeRows = std::vector<Conversion<Node>>;

NodeRows arithmeticOps();
NodeRows layerOps();
NodeRows windowOps();
NodeRows shapeOps();
NodeRows indexingOps();
NodeRows controlFlowOps();

/// A bool that says where `x` is not 0.
VARP truthOf(const VARP& x);
/// `x` and the tensors that it is a reshape of, the earliest last.
VARPS viewsOf(const VARP& x);

}  // namespace lz::mnn_reader
