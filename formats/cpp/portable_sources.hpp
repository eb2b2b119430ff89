// The text of the files in kernels/, as it goes into generated code.
#pragma once

#include <set>
#include <string>

namespace lz::cpp {

class PortableSources {
 public:
  /// They are moved into the namespace `space`.
  explicit PortableSources(std::string space) : space_(std::move(space)) {}

  /// The file kernels/`stem`.hpp with those that it includes, but for any that were given before.
  std::string take(const std::string& stem);

 private:
  void append(std::string_view path, std::string& text);

  std::string space_;
  std::set<std::string> taken_;
};

}  // namespace lz::cpp
