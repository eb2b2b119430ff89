// The layout in which a product reads its right operand. It is the same on every target.
#pragma once

#include "formats/cpp/kernels/vector.hpp"

namespace lz::portable {

/// A packed matrix is a row of panels, each [depth, kPanelColumns] and padded with zeros.
inline constexpr Size kPanelColumns = 16;
/// This much of a panel stays in a 32 KB cache beside the rows that pass over it.
inline constexpr Size kPanelDepth = 384;
/// These rows of the left operand stay in the second-level cache while all panels pass.
inline constexpr Size kBlockRows = 144;

struct Strides {
  Size row;
  Size column;
};

/// Packs the first columns of `b`, of which there are `columns`.
inline void packPanel(const float* b, Strides strides, Size depth, Size columns, float* panel) {
  for (Size k = 0; k < depth; ++k, b += strides.row, panel += kPanelColumns) {
    if (strides.column == 1 && columns >= kPanelColumns) {
      std::memcpy(panel, b, kPanelColumns * sizeof(float));
    } else {
      for (Size j = 0; j < kPanelColumns; ++j) panel[j] = j < columns ? b[j * strides.column] : 0;
    }
  }
}

}  // namespace lz::portable
