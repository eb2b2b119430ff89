// A template's expressions, parsed into functions of its variables.
#pragma once

#include <functional>

#include "formats/jinja/lexer.hpp"
#include "formats/jinja/value.hpp"

namespace lz::jinja {

/// The state of one rendering.
class Context {
 public:
  /// The innermost is last.
  std::vector<Members> scopes;

  Value find(const std::string& name) const;
  /// Counts a step that handles so many bytes. Throws once a rendering has done far more than any real one.
  void charge(size_t bytes);

 private:
  size_t spent_ = 0;
};

using Expression = std::function<Value(Context&)>;

/// Without `conditional`, it stops before an `if`.
Expression parseExpression(Tokens& tokens, bool conditional = true);

}  // namespace lz::jinja
