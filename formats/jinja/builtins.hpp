// The operators, filters, methods, tests and functions that a template may use. Any other is an error.
#pragma once

#include <string_view>

#include "formats/jinja/value.hpp"

namespace lz::jinja {

struct Arguments {
  List positional;
  Members named;

  /// Undefined if it is not given.
  Value get(size_t position, const std::string& name = {}) const;
};

/// All but `and` and `or`.
Value applyOperator(std::string_view sign, const Value& left, const Value& right);
/// Also for a method, whose first argument is its object.
Value applyFilter(std::string_view name, const Arguments& arguments);
bool passesTest(std::string_view name, const Value& subject, const Value& argument);
Value callFunction(std::string_view name, const Arguments& arguments);

}  // namespace lz::jinja
