// Comparing names whatever the case of their ASCII letters.
#pragma once

#include <string>

namespace lz {

inline std::string lowerCase(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

}  // namespace lz
