// Joins text, numbers, shapes and types into an error message.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "lazulite/error.hpp"
#include "lazulite/shape.hpp"

namespace lz {

void appendText(std::string& text, std::string_view part);
void appendText(std::string& text, double part);
void appendText(std::string& text, DType part);
void appendText(std::string& text, const Shape& part);
void appendText(std::string& text, const Type& part);
template <typename T>
  requires std::is_integral_v<T>
void appendText(std::string& text, T part) {
  text += std::to_string(part);
}

template <typename... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  (appendText(text, parts), ...);
  return text;
}

template <typename Exception = Error, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Exception(message(parts...));
}

/// Inside a catch block: throws the caught `Error` again, of the same class, with `context` before its text.
[[noreturn]] void rethrowWithContext(std::string_view context);

/// A list of integers as they are, where a shape would show -1 as a free dimension.
std::string listText(const Ints& values);

}  // namespace lz
