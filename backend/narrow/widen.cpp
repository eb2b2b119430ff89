// Turns a block of a narrow matrix into floats.
#include "backend/narrow/widen.hpp"

#include "core/ops/narrow.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/narrow/widen.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

template <typename Code>
constexpr int64_t kWeightsPerCode = std::is_same_v<Code, uint8_t> ? 2 : 1;

template <typename D, typename Code>
HWY_INLINE hn::Vec<D> loadWidened(D d, const Code* codes) {
  const hn::RebindToSigned<D> integers;
  if constexpr (std::is_same_v<Code, uint8_t>) {
    const hn::Rebind<uint8_t, D> bytes;
    const auto pairs = hn::ResizeBitCast(bytes, hn::LoadU(hn::Half<decltype(bytes)>{}, codes));
    const auto nibbles =
        hn::InterleaveLower(bytes, hn::And(pairs, hn::Set(bytes, 15)), hn::ShiftRight<4>(pairs));
    return hn::ConvertTo(d, hn::Sub(hn::PromoteTo(integers, nibbles), hn::Set(integers, kNibbleOffset)));
  } else if constexpr (std::is_same_v<Code, int8_t>) {
    return hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<Code, D>{}, codes)));
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Code, D>{}, codes));
  }
}

// Columns that lie within one group. They take the widest vector that fits, and the last one overlaps.
template <typename Code, typename D>
HWY_INLINE void widenWithinGroup(D d, const NarrowMatrix m, const Block block, int64_t group, float* to,
                                 int64_t toStride) {
  constexpr int64_t kLanes = hn::MaxLanes(D{});
  constexpr int64_t kPerCode = kWeightsPerCode<Code>;
  if constexpr (kLanes > kPerCode) {
    if (block.columns < kLanes) return widenWithinGroup<Code>(hn::Half<D>{}, m, block, group, to, toStride);
  }
  const int64_t last = block.columns - kLanes;
  for (int64_t row = block.firstRow; row < block.firstRow + block.rows; ++row, to += toStride) {
    const Code* from = static_cast<const Code*>(m.codes) + (row * m.columns + block.firstColumn) / kPerCode;
    const auto scale = hn::Set(d, sizeof(Code) == 1 ? m.scales[row * m.groups + group] : 1.0F);
    for (int64_t i = 0; i < last; i += kLanes)
      hn::StoreU(hn::Mul(loadWidened(d, from + i / kPerCode), scale), d, to + i);
    hn::StoreU(hn::Mul(loadWidened(d, from + last / kPerCode), scale), d, to + last);
  }
}

template <typename Code>
void widenCodes(const NarrowMatrix& matrix, const Block& block, float* to, int64_t toStride) {
  const int64_t groupSize = matrix.columns / matrix.groups;
  const int64_t end = block.firstColumn + block.columns;
  for (int64_t column = block.firstColumn, group = column / groupSize; column < end; ++group) {
    const int64_t next = std::min(end, (group + 1) * groupSize);
    widenWithinGroup<Code>(hn::ScalableTag<float>{}, matrix,
                           {block.firstRow, block.rows, column, next - column}, group,
                           to + (column - block.firstColumn), toStride);
    column = next;
  }
}

void widenAnyCodes(const NarrowMatrix& matrix, const Block& block, float* to, int64_t toStride) {
  switch (matrix.dtype) {
    case DType::BFloat16:
      return widenCodes<hwy::bfloat16_t>(matrix, block, to, toStride);
    case DType::Float16:
      return widenCodes<hwy::float16_t>(matrix, block, to, toStride);
    case DType::Int8:
      return widenCodes<int8_t>(matrix, block, to, toStride);
    default:
      return widenCodes<uint8_t>(matrix, block, to, toStride);
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(widenAnyCodes);

void widenBlock(const NarrowMatrix& matrix, const Block& block, float* to, int64_t toStride) {
  HWY_DYNAMIC_DISPATCH(widenAnyCodes)(matrix, block, to, toStride);
}

}  // namespace lz
#endif
