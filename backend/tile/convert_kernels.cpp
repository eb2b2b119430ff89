// Conversion between float32 and the 16-bit floats or bytes.
#include "backend/tile/lane_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/tile/convert_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <typename From, typename To, DType kFrom, DType kTo>
void convertHalves(const void* source, void* target, int64_t count) {
  const hn::Rebind<From, hn::ScalableTag<float>> from;
  const hn::Rebind<To, hn::ScalableTag<float>> to;
  const auto lanes = static_cast<int64_t>(hn::Lanes(to));
  const auto* in = static_cast<const From*>(source);
  auto* out = static_cast<To*>(target);
  // Without a native instruction, Highway's float16 has no infinities.
  constexpr bool kIsExact =
      (kFrom != DType::Float16 && kTo != DType::Float16) || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);
  int64_t i = 0;
  for (; kIsExact && i + lanes <= count; i += lanes) {
    if constexpr (kTo == DType::Float32) {
      hn::StoreU(hn::PromoteTo(to, hn::LoadU(from, in + i)), to, out + i);
    } else {
      hn::StoreU(hn::DemoteTo(to, hn::LoadU(from, in + i)), to, out + i);
    }
  }
  if (i < count) converter(kFrom, kTo)(in + i, out + i, count - i);
}

void bytesToFloats(const void* source, void* target, int64_t count) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> integers;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto* in = static_cast<const uint8_t*>(source);
  auto* out = static_cast<float*>(target);
  int64_t i = 0;
  HWY_UNROLL(4)
  for (; i + lanes <= count; i += lanes) {
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), in + i);
    hn::StoreU(hn::ConvertTo(d, hn::PromoteTo(integers, bytes)), d, out + i);
  }
  for (; i < count; ++i) out[i] = in[i];
}

void floatsToBytes(const void* source, void* target, int64_t count) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> integers;
  const hn::Repartition<int16_t, decltype(d)> words;
  const hn::Rebind<uint8_t, decltype(words)> bytes;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto* in = static_cast<const float*>(source);
  auto* out = static_cast<uint8_t*>(target);
  auto seen = hn::Zero(words);
  int64_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    const auto both = hn::OrderedDemote2To(words, hn::ConvertInRangeTo(integers, hn::LoadU(d, in + i)),
                                           hn::ConvertInRangeTo(integers, hn::LoadU(d, in + i + lanes)));
    seen = hn::Or(seen, both);
    hn::StoreU(hn::DemoteTo(bytes, both), bytes, out + i);
  }
  // Numbers that are no bytes wrap, where these instructions saturate.
  if (!hn::AllTrue(words, hn::Eq(hn::ShiftRight<8>(seen), hn::Zero(words)))) i = 0;
  if (i < count) converter(DType::Float32, DType::UInt8)(in + i, out + i, count - i);
}

Converter findTileConverter(DType from, DType to) {
  using enum DType;
  if (from == UInt8 && to == Float32) return bytesToFloats;
  if (from == Float32 && to == UInt8) return floatsToBytes;
  if (from == Float32 && to == BFloat16) return convertHalves<float, hwy::bfloat16_t, Float32, BFloat16>;
  if (from == BFloat16 && to == Float32) return convertHalves<hwy::bfloat16_t, float, BFloat16, Float32>;
  if (from == Float32 && to == Float16) return convertHalves<float, hwy::float16_t, Float32, Float16>;
  if (from == Float16 && to == Float32) return convertHalves<hwy::float16_t, float, Float16, Float32>;
  return converter(from, to);
}

}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(findTileConverter);

Converter tileConverter(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(findTileConverter)(from, to); }

}  // namespace lz
#endif
