// Tracing without a search for sizes, for a module that is known to treat all sizes alike.
#pragma once

#include "express/model.hpp"

namespace lz {

/// `modelOf` from one trace for each of `shapes`, which gives every input's free dimensions by their axis.
/// Three are enough, if no two axes have related sizes.
Model traceAtSizes(Module& module, const VARPS& inputs, const std::vector<Shape>& shapes);

/// For inputs [batch, tokens]. They are short, since a model may have few positions.
inline std::vector<Shape> textShapesToTrace() { return {{5, 2}, {7, 3}, {13, 4}}; }

}  // namespace lz
