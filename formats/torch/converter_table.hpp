// The table of ATen converters behind both of PyTorch's formats, and what their files have in common.
#pragma once

#include <map>
#include <variant>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/import/known_values.hpp"
#include "formats/import/sized_ops.hpp"
#include "formats/torch/call.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::torch_reader {

/// Whether a result shares the elements of the first argument, so that a change to one shows in both.
enum class Sharing : uint8_t {
  None,
  /// All of them, in their order.
  Reshape,
  /// The same if the argument is contiguous; otherwise the result is a copy.
  ReshapeOrCopy,
  /// Some of them, or in another order.
  View,
};

/// It serves every overload of its ops, and their forms that end with "_" (in place) or "_copy".
struct ConverterRow {
  using Unary = VARP (*)(const VARP&);
  using Binary = VARP (*)(const Operand&, const Operand&);

  /// Separated by spaces. One without a namespace is in "aten".
  std::string_view ops;
  std::variant<VARP (*)(const Call&), Value (*)(const Call&), Unary, Binary> convert;
  /// Its limits, for the list of supported ops.
  std::string_view note = {};
  Sharing sharing = Sharing::None;
  /// For a view: the first argument with the view's elements replaced. Without it they are scattered.
  VARP (*putBack)(const Call& call, const VARP& contents) = nullptr;
};
using ConverterRows = std::vector<ConverterRow>;

bool hasConverter(std::string_view op);
/// Throws unless the op has a converter.
Value runConverter(const Call& call);

/// `function` of the first two arguments, in the dtype that PyTorch gives them.
VARP promotedCall(const Call& n, ConverterRow::Binary function);
/// `x` in the shape of `model`, by broadcasting.
VARP expandedLike(const VARP& x, const VARP& model);
VARP reshapedLike(const VARP& x, const VARP& model);
/// `whole` with `contents` in place of the elements that `view` takes from it.
VARP withViewReplaced(const VARP& whole, const std::function<VARP(const VARP&)>& view, const VARP& contents);

ConverterRows elementwiseConverters();
ConverterRows reductionConverters();
ConverterRows shapeConverters();
ConverterRows joiningConverters();
ConverterRows creationConverters();
ConverterRows indexingConverters();
ConverterRows productConverters();
ConverterRows layerConverters();
ConverterRows windowConverters();
ConverterRows sequenceConverters();
ConverterRows lossConverters();
ConverterRows propertyConverters();
ConverterRows containerConverters();
ConverterRows controlFlowConverters();
/// These come first for a call without tensors.
ConverterRows pythonConverters();

}  // namespace lz::torch_reader
