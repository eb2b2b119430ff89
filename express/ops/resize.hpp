// Resizing any axes, for the readers of formats whose settings go beyond `resize`.
#pragma once

#include "core/attributes.hpp"
#include "lazulite/ops/resample.hpp"

namespace lz {

struct AxisChange {
  int64_t axis = 0;
  /// "size", "scale" or both, and any other attribute of `Op::Resize` that this axis has of its own.
  std::vector<Attribute> attributes = {};
  /// Those that supply attributes. They follow the input.
  VARPS operands = {};
  bool shrinks = false;
};

/// `changes` are in the order of their axes.
VARP resizeAxes(const VARP& x, const std::vector<AxisChange>& changes, const ResizeOptions& options);

}  // namespace lz
