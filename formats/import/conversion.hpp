// A row in a reader's table of converters, for a function that gives one variable or several.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz {

template <typename SourceNode>
struct Conversion {
  template <typename Function>
  Conversion(std::string_view foreignOp, Function function, std::string_view limits = {})
      : op(foreignOp), note(limits) {
    if constexpr (std::is_convertible_v<Function, VARP (*)(SourceNode&)>) {
      single_ = function;
    } else {
      several_ = function;
    }
  }

  VARPS operator()(SourceNode& node) const { return single_ ? VARPS{single_(node)} : several_(node); }

  std::string_view op;
  /// On its limits.
  std::string_view note;

 private:
  VARP (*single_)(SourceNode&) = nullptr;
  VARPS (*several_)(SourceNode&) = nullptr;
};

template <typename SourceNode>
class ConversionTable {
 public:
  ConversionTable(std::initializer_list<std::vector<Conversion<SourceNode>>> families) {
    for (const auto& family : families) {
      for (const Conversion<SourceNode>& row : family) rows_.emplace(row.op, row);
    }
  }

  /// Null if the op has no row.
  const Conversion<SourceNode>* find(std::string_view op) const {
    const auto found = rows_.find(op);
    return found == rows_.end() ? nullptr : &found->second;
  }

  std::map<std::string, std::string> notes() const {
    std::map<std::string, std::string> all;
    for (const auto& [op, row] : rows_) all.emplace(op, row.note);
    return all;
  }

 private:
  std::map<std::string_view, Conversion<SourceNode>> rows_;
};

}  // namespace lz
