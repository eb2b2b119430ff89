// Ops that users define. A graph that holds one cannot be saved, since a model file never runs code.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "lazulite/varp.hpp"

namespace lz {

/// Make one once and call it many times: plans are cached by the op's identity.
class CustomOp {
 public:
  using Forward = std::function<VARPS(const VARPS& inputs)>;
  /// Gives one gradient for each input, or an empty VARP for none. A training step calls it only when it
  /// builds a plan, so it must build on its arguments alone, without reading them.
  using Gradient =
      std::function<VARPS(const VARPS& inputs, const VARPS& outputs, const VARPS& outputGradients)>;
  /// Over an input with a free dimension, it sees `kFree` there.
  using ShapeRule = std::function<std::vector<Type>(const std::vector<Type>& inputs)>;
  using Compute = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

  /// Other ops, which fuse as usual, under a gradient of the user's.
  static CustomOp composition(std::string name, Forward forward, Gradient gradient);
  /// Opaque code, called while a plan runs, on the thread that asked for the result.
  static CustomOp kernel(std::string name, ShapeRule shapeRule, Compute compute, Gradient gradient = {});

  VARPS operator()(const VARPS& inputs) const;

  struct Code;

 private:
  explicit CustomOp(std::shared_ptr<const Code> code) : code_(std::move(code)) {}
  std::shared_ptr<const Code> code_;
};

}  // namespace lz
