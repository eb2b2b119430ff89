// A model as the Programs that generated code runs: inference, and perhaps a training step.
#pragma once

#include <optional>
#include <set>

#include "express/model.hpp"
#include "lazulite/compile.hpp"

namespace lz::cpp {

/// What generated code cannot run. It is gathered, so that one error names it all.
using Obstacles = std::set<std::string>;

/// A tensor among the parameters that a step overwrites.
struct State {
  /// Empty unless it is a parameter or buffer of the model.
  std::string name;
  Tensor initial;
};

/// The inputs of both programs are `inputs` and then `states`. Every other weight is a constant.
struct Routines {
  std::vector<Named<Type>> inputs;
  std::vector<Named<Type>> outputs;
  /// The first is the learning rate.
  std::vector<State> states;
  Program run;
  /// Its one output is the loss.
  std::optional<Program> step;
};

Routines routinesOf(const Model& model, const CompileOptions& options, Obstacles& obstacles);

}  // namespace lz::cpp
