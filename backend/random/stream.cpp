// Hashes counters a vector at a time: two rounds of MurmurHash3's finaliser, each behind half of the key.
#include "backend/random/stream.hpp"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/random/stream.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<uint32_t>;
using Words = hn::Vec<Tag>;

/// SplitMix64's finaliser.
uint64_t scrambled(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

HWY_INLINE Words scrambled(Words x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(Tag(), 0x85EBCA6B));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(Tag(), 0xC2B2AE35));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

/// Calls `store(words, offset, count)` until `count` words are delivered.
template <typename Store>
HWY_INLINE void generate(uint64_t key, int64_t first, int64_t count, const Store& store) {
  // The hash is one-to-one, so a stretch is kept short enough for the lack of repeats not to show.
  constexpr int64_t kStretch = int64_t{1} << 14;
  const Tag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (int64_t done = 0; done < count;) {
    const int64_t position = (first + done) % kStretch;
    const int64_t end = std::min(count, done + kStretch - position);
    const uint64_t secret = scrambled(scrambled(key + 0x9E3779B97F4A7C15) + (first + done) / kStretch);
    const Words inner = hn::Set(tag, static_cast<uint32_t>(secret));
    const Words outer = hn::Set(tag, static_cast<uint32_t>(secret >> 32));
    Words counters = hn::Add(hn::Iota(tag, position), inner);
    for (; done + lanes <= end; done += lanes, counters = hn::Add(counters, hn::Set(tag, lanes))) {
      store(scrambled(hn::Xor(scrambled(counters), outer)), done, lanes);
    }
    if (done < end) store(scrambled(hn::Xor(scrambled(counters), outer)), done, end - done);
    done = end;
  }
}

/// As many bits as a float32 holds exactly.
HWY_INLINE auto leadingBits(Words words) {
  return hn::BitCast(hn::RebindToSigned<Tag>(), hn::ShiftRight<8>(words));
}

void fillWords(uint64_t key, int64_t first, int64_t count, uint32_t* out) {
  generate(key, first, count, [out](Words words, int64_t offset, int64_t size) HWY_ATTR {
    hn::StoreN(words, Tag(), out + offset, size);
  });
}

void fillFloats(uint64_t key, int64_t first, int64_t count, float* out) {
  generate(key, first, count, [out](Words words, int64_t offset, int64_t size) HWY_ATTR {
    const hn::RebindToFloat<Tag> reals;
    const auto fractions = hn::Mul(hn::ConvertTo(reals, leadingBits(words)), hn::Set(reals, 0x1p-24F));
    if (size == static_cast<int64_t>(hn::Lanes(reals))) return hn::StoreU(fractions, reals, out + offset);
    hn::StoreN(fractions, reals, out + offset, size);
  });
}

void fillMask(uint64_t key, int64_t first, int64_t count, int32_t limit, uint8_t* out) {
  generate(key, first, count, [out, limit](Words words, int64_t offset, int64_t size) HWY_ATTR {
    const hn::RebindToSigned<Tag> integers;
    const hn::Rebind<uint8_t, Tag> bytes;
    const auto difference = hn::BitCast(Tag(), hn::Sub(leadingBits(words), hn::Set(integers, limit)));
    const auto isBelow = hn::U8FromU32(hn::ShiftRight<31>(difference));
    if (size == static_cast<int64_t>(hn::Lanes(bytes))) return hn::StoreU(isBelow, bytes, out + offset);
    hn::StoreN(isBelow, bytes, out + offset, size);
  });
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(fillWords);
HWY_EXPORT(fillFloats);
HWY_EXPORT(fillMask);

void randomWords(uint64_t key, int64_t first, int64_t count, uint32_t* out) {
  HWY_DYNAMIC_DISPATCH(fillWords)(key, first, count, out);
}

void randomFloats(uint64_t key, int64_t first, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(fillFloats)(key, first, count, out);
}

void randomMask(uint64_t key, int64_t first, int64_t count, double probability, bool* out) {
  const auto limit = static_cast<int32_t>(std::ceil(probability * 0x1p24));
  HWY_DYNAMIC_DISPATCH(fillMask)(key, first, count, limit, reinterpret_cast<uint8_t*>(out));
}

}  // namespace lz
#endif
