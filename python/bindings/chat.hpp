// A conversation from the list of dictionaries that transformers takes.
#pragma once

#include <map>

#include "lazulite/error.hpp"
#include "lazulite/tokenizer.hpp"

namespace lz::python {

using Messages = std::vector<std::map<std::string, std::string>>;

inline Chat chatOf(const Messages& messages) {
  Chat chat;
  for (const auto& each : messages) {
    if (each.size() != 2 || !each.contains("role") || !each.contains("content"))
      throw Error(R"(a message has the keys "role" and "content", and no other)");
    chat.push_back({each.at("role"), each.at("content")});
  }
  return chat;
}

}  // namespace lz::python
