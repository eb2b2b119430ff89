// What is known of a program's values before it runs. Sizes that pass through tensors, as in a reshape to
// [batch, tokens, 12, 64], are followed element by element, so that fixed ones stay fixed.
#pragma once

#include <optional>
#include <span>

#include "core/program.hpp"

namespace lz::onnx_writer {

struct Known {
  Type type;
  /// For a short vector or a scalar of int64 or bool: its elements, some of which may be `kUnknown`.
  std::optional<Ints> elements = {};

  bool isComplete() const;
};

Known knownOf(const Tensor& constant);

/// `attributes` with what is known of the operands that supply some of them.
Attributes withKnownOperands(const Attributes& attributes, std::span<const Known> operands);

/// The op's results. `attributes` come from `withKnownOperands`, and `inputs` lack those operands.
std::vector<Known> knownResults(Op op, const Attributes& attributes, std::span<const Known> inputs);

bool hasUnknown(const AttributeValue& value);

}  // namespace lz::onnx_writer
