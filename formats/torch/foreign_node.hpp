// Hands a call to a converter that a user has registered.
#pragma once

#include "formats/torch/call.hpp"
#include "lazulite/converters.hpp"

namespace lz::torch_reader {

Value runUserConverter(const Converter& converter, const Call& call);

}  // namespace lz::torch_reader
