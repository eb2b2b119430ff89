// Collects the ops of a file that nothing converts, so that one error names them all.
#pragma once

#include <map>
#include <string>

#include "core/message.hpp"

namespace lz {

class UnsupportedOps {
 public:
  void note(const std::string& op, const std::string& node) {
    ++uses_.try_emplace(op, Uses{node}).first->second.count;
  }

  void requireNone() const {
    std::string list;
    for (const auto& [op, uses] : uses_) {
      list += message(list.empty() ? "" : ", ", op, " (node \"", uses.firstNode, "\"",
                      uses.count > 1 ? message(" and ", uses.count - 1, " more)") : ")");
    }
    if (list.empty()) return;
    fail<FileError>("it has ops that are not supported: ", list,
                    ". You can add them with registerConverter (in Python, register_converter)");
  }

 private:
  struct Uses {
    std::string firstNode;
    int64_t count = 0;
  };

  std::map<std::string, Uses> uses_;
};

}  // namespace lz
