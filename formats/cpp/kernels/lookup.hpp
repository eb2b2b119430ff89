// Reads and writes by index. Each function returns false at an index that is out of range.
#pragma once

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

/// `count` indices into the middle axis of a table [outer, size, inner].
struct Lookup {
  Size outer;
  Size size;
  Size inner;
  Size count;
  /// Whether a negative index counts from the end.
  bool wraps;
  /// A label that may be out of range, or a row that is not written.
  bool hasException;
  std::int64_t exception;

  bool resolve(std::int64_t& index) const {
    if (index < 0 && wraps) index += size;
    return index >= 0 && index < size;
  }
};

[[gnu::noinline]] inline bool checkIndices(const Lookup& lookup, const std::int64_t* indices,
                                           std::int64_t* checked) {
  for (Size i = 0; i < lookup.count; ++i) {
    checked[i] = indices[i];
    if (!lookup.resolve(checked[i]) && !(lookup.hasException && checked[i] == lookup.exception)) return false;
  }
  return true;
}

template <typename T>
[[gnu::noinline]] bool takeRows(const Lookup& lookup, const T* table, const std::int64_t* indices, T* rows) {
  for (Size outer = 0; outer < lookup.outer; ++outer, table += lookup.size * lookup.inner) {
    for (Size i = 0; i < lookup.count; ++i, rows += lookup.inner) {
      std::int64_t index = indices[i];
      if (!lookup.resolve(index)) return false;
      std::memcpy(rows, table + index * lookup.inner, lookup.inner * sizeof(T));
    }
  }
  return true;
}

template <bool kAdds, typename T>
void deposit(T value, T& element) {
  if constexpr (kAdds) value += element;
  element = value;
}

template <bool kAdds, typename T>
[[gnu::noinline]] bool putRows(const Lookup& lookup, const std::int64_t* indices, const T* rows, T* table) {
  const Size inner = lookup.inner;
  for (Size outer = 0; outer < lookup.outer; ++outer, table += lookup.size * inner) {
    for (Size i = 0; i < lookup.count; ++i, rows += inner) {
      std::int64_t index = indices[i];
      if (!lookup.resolve(index)) return false;
      if (lookup.hasException && index == lookup.exception) continue;
      for (Size j = 0; j < inner; ++j) deposit<kAdds>(rows[j], table[index * inner + j]);
    }
  }
  return true;
}

/// An index for each element, along an axis of the table that has `lookup.inner` as its stride.
struct ElementLookup {
  struct Loop {
    Size count;
    Size table;
    Size values;
  };

  Lookup lookup;
  int rank;
  Loop loops[kMostAxes];

  /// Calls `visit(place in the table, place among the values)` for each index.
  template <typename Visit>
  bool forEach(const std::int64_t* indices, Visit visit) const {
    for (Size i = 0; i < lookup.count; ++i) {
      std::int64_t index = indices[i];
      if (!lookup.resolve(index)) return false;
      Size element = index * lookup.inner;
      Size value = 0;
      for (Size axis = rank - 1, rest = i; axis >= 0; rest /= loops[axis--].count) {
        element += rest % loops[axis].count * loops[axis].table;
        value += rest % loops[axis].count * loops[axis].values;
      }
      visit(element, value);
    }
    return true;
  }
};

template <typename T>
[[gnu::noinline]] bool gather(const ElementLookup& lookup, const T* table, const std::int64_t* indices,
                              T* values) {
  return lookup.forEach(indices, [&](Size element, Size value) { values[value] = table[element]; });
}

template <bool kAdds, typename T>
[[gnu::noinline]] bool scatter(const ElementLookup& lookup, const std::int64_t* indices, const T* values,
                               T* table) {
  return lookup.forEach(indices,
                        [&](Size element, Size value) { deposit<kAdds>(values[value], table[element]); });
}

}  // namespace lz::portable
