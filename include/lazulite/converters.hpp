// Teaching `Module::load` the ops of a foreign format that it does not know.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz {

using ForeignAttribute =
    std::variant<int64_t, double, std::string, Ints, std::vector<double>, std::vector<std::string>, Tensor>;

/// One use of an op in a model file.
struct ForeignNode {
  std::string name;
  std::string op;
  /// The version of the op's set that the file asks for.
  int64_t version = 0;
  /// Formulas, whose dimensions may be free. One that the file leaves out is empty.
  VARPS inputs;
  /// For each input, its contents if the file fixes them, and otherwise an empty tensor.
  std::vector<Tensor> constants;
  std::map<std::string, ForeignAttribute> attributes;
  int outputCount = 1;
  /// For an ncnn layer, and otherwise empty: the next weight of the .bin file, as the parameter "layer.name".
  /// A `tagged` one starts with four bytes that say how it is coded; any other is float32.
  std::function<VARP(const std::string& name, const Shape& shape, bool tagged)> readWeight = {};
};

/// Builds a node's outputs with the op functions, so that they train, save and export like any others.
using Converter = std::function<VARPS(const ForeignNode& node)>;

/// From now on, files of `format` ("onnx", "torch", "ncnn" or "mnn") have `op` converted by `converter`, in
/// place of any built-in one. An ONNX op outside the standard's domain is named "domain::Op". An empty
/// converter undoes this.
void registerConverter(const std::string& format, const std::string& op, Converter converter);

/// The ops of `format` that have a converter, each with a note on its limits, which may be empty.
std::map<std::string, std::string> convertedOps(const std::string& format);

}  // namespace lz
