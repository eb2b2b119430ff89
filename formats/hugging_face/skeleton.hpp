// The model that a configuration describes, before it has its weights.
#pragma once

#include "express/model.hpp"
#include "lazulite/hugging_face.hpp"

namespace lz::hugging_face {

/// Building takes time and memory by the configuration's sizes, so these must first be backed by the files.
void requireEnoughWeights(const Architecture& architecture, const TensorMap& tensors);
/// A body's pooler is left out where the weights have none.
void choosePooler(Architecture& architecture, const TensorMap& tensors);

/// The model without the values of its weights. The random state is left as it was.
ModulePtr skeletonOf(const Architecture& architecture);
/// The input's shape, or nothing for a model of text.
std::optional<Shape> imageShapeOf(const Architecture& architecture);
/// The model's graph, with the inputs and outputs that transformers has.
Model graphOf(const Architecture& architecture);

}  // namespace lz::hugging_face
