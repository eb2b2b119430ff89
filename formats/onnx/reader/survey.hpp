// Checks a whole model before any of it is converted.
#pragma once

#include "formats/import/user_converters.hpp"
#include "formats/onnx/reader/graph.hpp"

namespace lz::onnx_reader {

/// The version of `domain` in `opsets`, or else in the model's.
int64_t versionIn(const Opsets& opsets, const StoredModel& model, const std::string& domain);

/// Returns the number of nodes, with each call of a function counted as its body. Throws past the limits,
/// and for the ops without a converter, all of which the error lists.
int64_t survey(const StoredModel& model, const UserConverters& userConverters);

}  // namespace lz::onnx_reader
