// Names, numbers and bytes as C++ text. Whatever a model file holds reaches the source only through these.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/message.hpp"

namespace lz::cpp {

using Texts = std::vector<std::string>;

/// A string literal of printable ASCII, which is also safe inside a line comment.
std::string quoted(std::string_view text);
/// Lower-case, and no keyword or standard macro. Different names may give the same one.
std::string identifierFor(std::string_view name);
/// Throws unless `name` can name a namespace and its files.
void requireModelName(const std::string& name);
/// A literal that has exactly this value.
std::string floatText(double value);
/// Empty for the 16-bit floats.
std::string_view elementTypeOf(DType dtype);

std::string joined(const Texts& parts, std::string_view separator = ", ");

/// "{a, b, c}"
template <typename... Parts>
std::string braced(const Parts&... parts) {
  return "{" + joined({message(parts)...}) + "}";
}
std::string bracedList(const Ints& values);
inline std::string truth(bool value) { return value ? "true" : "false"; }

}  // namespace lz::cpp
