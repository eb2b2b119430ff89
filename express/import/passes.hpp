// The passes that run once, when a model is imported. Unlike a plan's, they take programs with free sizes.
#pragma once

#include <functional>

#include "express/import/graph_editor.hpp"
#include "express/model.hpp"

namespace lz {

/// Computes the shape arithmetic and the numbers that are the same in every run, and makes attributes of
/// them.
Program foldKnownSizes(Program program);

/// Joins what exporters take apart, so that it runs and differentiates as our own layers do.
Program recognizePatterns(Program program);

/// A rule follows a chain of ops no further than this, so that a long one is not walked again for each
/// reader.
inline constexpr int kLongestChain = 16;

/// The rules of `recognizePatterns`.
ValueId recognizeActivation(GraphEditor& graph, const Instruction& instruction);
ValueId recognizeNorm(GraphEditor& graph, const Instruction& instruction);
ValueId recognizeAttention(GraphEditor& graph, const Instruction& instruction);
ValueId recognizeRotary(GraphEditor& graph, const Instruction& instruction);

/// From a tensor's name to the name of the node that gives it.
using NodeNamer = std::function<std::string(const std::string& tensor)>;

/// Lets a model whose inputs have a leading axis of 1 take any size there, with each sample's results
/// unchanged. Where it cannot, the model stays as it is and `batchObstacle` says why.
void freeBatch(Model& model, const NodeNamer& nodeOf);

}  // namespace lz
