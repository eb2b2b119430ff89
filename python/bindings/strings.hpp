// Arguments that may be one string, several, or None.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace lz::python {

using Strings = std::vector<std::string>;
using OptionalText = std::optional<std::string>;
using OneOrMore = std::variant<std::string, Strings>;
using Patterns = std::optional<OneOrMore>;

inline Strings listOf(const Patterns& given) {
  if (!given) return {};
  const auto* one = std::get_if<std::string>(&*given);
  return one ? Strings{*one} : std::get<Strings>(*given);
}

}  // namespace lz::python
