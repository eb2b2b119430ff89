// Settings that Python gives as one of a few strings.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "lazulite/error.hpp"

namespace lz::python {

template <typename Value>
Value choose(std::string_view setting, std::string_view name,
             std::initializer_list<std::pair<const char*, Value>> choices) {
  for (const auto& [candidate, value] : choices) {
    if (name == candidate) return value;
  }
  std::string text = std::string(setting) + " must be one of ";
  for (const auto& choice : choices) text.append("'").append(choice.first).append("', ");
  throw Error(text.append("not '").append(name).append("'"));
}

}  // namespace lz::python
