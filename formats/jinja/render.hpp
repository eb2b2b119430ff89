// The part of Jinja that chat templates use. A template sees only the variables that it is given, and can do
// nothing but put text together, within limits of work, size and nesting.
#pragma once

#include <string_view>

#include "formats/jinja/value.hpp"

namespace lz::jinja {

std::string render(std::string_view source, Members variables);

}  // namespace lz::jinja
