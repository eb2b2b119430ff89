// Telling a file's weights from its statistics and constants, by their use, name and contents.
#pragma once

#include <string>
#include <vector>

#include "core/program.hpp"
#include "lazulite/varp.hpp"

namespace lz {

/// How a value that is the same for all inputs meets those that are not. It can be used in several ways.
struct Uses {
  /// The weight of a convolution, product or batch norm, or a table that the input looks up.
  bool weight = false;
  /// Added to the result of such a layer, or of a norm.
  bool bias = false;
  /// Any arithmetic that passes a gradient, after the first layer.
  bool inner = false;
  /// The same on the input itself, but for taking off a mean and dividing by a deviation.
  bool onInput = false;
  /// A running mean or variance.
  bool statistic = false;
};

/// For each input of a program whose first `dataInputs` are the model's own.
std::vector<Uses> usesOfInputs(const Program& program, size_t dataInputs);

/// For each value, whether it depends on the contents of the first `dataInputs` inputs.
std::vector<bool> valuesFromData(const Program& program, size_t dataInputs);

/// Whether an exporter made the name up, as in "onnx::MatMul_186" or "val_12".
bool isGeneratedName(const std::string& name);

/// Parameter, buffer or constant.
Kind kindOfStored(const std::string& name, const Tensor& contents, const Uses& uses);

/// Whether all elements are equal, as in a layer that was never trained.
bool isUniform(const Tensor& contents);

}  // namespace lz
