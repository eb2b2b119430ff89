// Composes the image ops of foreign formats.
#include "formats/import/image_ops.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/import/known_values.hpp"
#include "formats/import/sized_ops.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/pool.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

void requireBlocks(const VARP& x, int64_t block) {
  if (x.rank() != 4 || block < 1) fail<ShapeError>(declaredType(x), " has no blocks of ", block, " pixels");
}

}  // namespace

VARP depthToSpace(const VARP& x, int64_t block, BlockOrder order) {
  requireBlocks(x, block);
  const VARP batch = sizeOf(x, 0);
  const VARP channels = truncDivide(sizeOf(x, 1), scalar(block) * block);
  const VARP pixels = sizesOf(x, 2, 4);
  const VARP blocks = order == BlockOrder::PixelFirst
                          ? permute(reshaped(x, {batch, block, block, channels, pixels}), {0, 3, 4, 1, 5, 2})
                          : permute(reshaped(x, {batch, channels, block, block, pixels}), {0, 1, 4, 2, 5, 3});
  return flatten(flatten(blocks, 4, 5), 2, 3);
}

VARP spaceToDepth(const VARP& x, int64_t block, BlockOrder order) {
  requireBlocks(x, block);
  const VARP blocks = reshaped(x, {sizesOf(x, 0, 2), truncDivide(sizeOf(x, 2), block), block,
                                   truncDivide(sizeOf(x, 3), block), block});
  return flatten(
      permute(blocks, order == BlockOrder::PixelFirst ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4}), 1,
      3);
}

VARP localResponseNorm(const VARP& x, int64_t size, double alpha, double beta, double bias) {
  spatialAxes(x);
  if (size < 1) fail<ShapeError>("a norm over ", size, " channels is not possible; it needs at least 1");
  const VARP squares = unsqueeze(flatten(square(x), 2), {1});
  const VARP means =
      averagePool(squares, {size, 1}, {.stride = {1}, .padding = {(size - 1) / 2, 0, size / 2, 0}});
  return x * pow(reshaped(means, {shapeOf(x)}) * alpha + bias, -beta);
}

Ints spatialAxes(const VARP& x) {
  if (x.rank() < 3) fail<ShapeError>(declaredType(x), " lacks a spatial axis after its first two");
  const Ints axes = allAxes(x.rank());
  return {axes.begin() + 2, axes.end()};
}

PaddingToSame::PaddingToSame(const VARP& x, const std::vector<WindowAxis>& axes, bool moreAtStart)
    : known_(2 * axes.size()) {
  SizeParts parts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const VARP last = axes[i].stride == 1 ? scalar(0) : remainder(sizeOf(x, 2 + i) - 1, axes[i].stride);
    parts.emplace_back(maximum(axes[i].extent() - 1 - last, 0));
  }
  const VARP totals = joined(parts);
  const std::optional<Ints> numbers = knownIntegers(totals);
  if (!numbers) {
    before_ = floorDivide(moreAtStart ? totals + 1 : totals, 2);
    after_ = totals - before_;
    return;
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    known_[i] = ((*numbers)[i] + (moreAtStart ? 1 : 0)) / 2;
    known_[axes.size() + i] = (*numbers)[i] - known_[i];
  }
}

VARP PaddingToSame::padded(const VARP& x, double value) const {
  return isKnown() ? x : padBy(x, before_, after_, PadMode::Constant, value);
}

}  // namespace lz
