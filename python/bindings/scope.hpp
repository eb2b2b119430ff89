// One of the library's RAII scopes, held open for the length of a Python `with` block.
#pragma once

#include <memory>

namespace lz::python {

/// lazulite/_scopes.py turns the functions that return one into context managers.
struct OpenScope {
  std::shared_ptr<void> guard;
};

}  // namespace lz::python
