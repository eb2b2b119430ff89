// Softmax and dropout on a row of attention scores, and their gradient.
#include "backend/sequence/attention_rows.hpp"

#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/sequence/attention_rows.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/tile/float_math-inl.hpp"
#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats{});
constexpr float kNever = -std::numeric_limits<float>::infinity();

HWY_INLINE Vector dropped(Vector x, const bool* keeps, int64_t first) {
  if (keeps == nullptr) return x;
  const hn::RebindToSigned<Floats> words;
  const auto flags =
      hn::LoadU(hn::Rebind<uint8_t, Floats>{}, reinterpret_cast<const uint8_t*>(keeps) + first);
  return hn::IfThenZeroElse(hn::RebindMask(Floats{}, hn::Eq(hn::PromoteTo(words, flags), hn::Zero(words))),
                            x);
}

/// e^x for x up to 0, with a relative error under 2e-7 and in half the steps that any x takes.
HWY_INLINE Vector decay(Vector x) {
  const Floats d;
  const Vector log2e = hn::Set(d, std::numbers::log2e_v<float>);
  // Adding it rounds to an integer n, and leaves the exponent field of 2^n in the lowest bits.
  const Vector rounder = hn::Set(d, 12582912.0F + 127);
  const Vector rounded = hn::MulAdd(x, log2e, rounder);
  const Vector fraction = hn::MulAdd(x, log2e, hn::Sub(rounder, rounded));
  const Vector power = math::polynomial(d, fraction, 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F,
                                        0.00967151299F, 0.00132647273F);
  const Vector whole =
      hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87)), hn::Mul(power, whole));
}

float exponentiateRow(const ScoreRow& given) {
  const ScoreRow row = given;
  const Floats d;
  Vector tops = hn::Set(d, kNever);
  forEachVector<float>(row.seen, [&](auto access, int64_t i) HWY_ATTR {
    Vector score = hn::Load(d, row.weights + i);
    if (row.mask) score = hn::Add(score, access.load(row.mask + i));
    if constexpr (std::is_same_v<decltype(access), PartialVector>) {
      score = hn::IfThenElse(hn::FirstN(d, access.count), score, hn::Set(d, kNever));
    }
    hn::Store(score, d, row.weights + i);
    tops = hn::Max(tops, score);
  });
  const float top = hn::ReduceMax(d, tops);
  const Vector shift = hn::Set(d, top == kNever ? 0 : top);
  Vector sums = hn::Zero(d);
  int64_t i = 0;
  for (; i < row.seen; i += kLanes) {
    const Vector power = decay(hn::Sub(hn::Load(d, row.weights + i), shift));
    hn::Store(dropped(power, row.keeps, i), d, row.weights + i);
    sums = hn::Add(sums, power);
  }
  for (; i < row.count; i += kLanes) hn::Store(hn::Zero(d), d, row.weights + i);
  const float sum = hn::ReduceSum(d, sums);
  return sum == 0 ? 0 : 1 / sum;
}

void differentiateRow(const ScoreRow& given, float factor, float* gradients) {
  const ScoreRow row = given;
  const Floats d;
  Vector sums = hn::Zero(d);
  forEachVector<float>(row.seen, [&](auto access, int64_t i) HWY_ATTR {
    const Vector gradient = dropped(access.load(gradients + i), row.keeps, i);
    hn::Store(gradient, d, gradients + i);
    sums = hn::MulAdd(hn::Load(d, row.weights + i), gradient, sums);
  });
  const Vector mean = hn::Mul(hn::SumOfLanes(d, sums), hn::Set(d, factor));
  int64_t i = 0;
  for (; i < row.seen; i += kLanes) {
    const Vector weight = hn::Load(d, row.weights + i);
    hn::Store(hn::Mul(weight, hn::Sub(hn::Load(d, gradients + i), mean)), d, gradients + i);
    if (row.keeps) hn::Store(dropped(weight, row.keeps, i), d, row.weights + i);
  }
  for (; i < row.count; i += kLanes) hn::Store(hn::Zero(d), d, gradients + i);
}

void scaleEachRow(const Strided<float>& matrix, float common, const float* factors) {
  const Strided<float> m = matrix;
  for (int64_t row = 0; row < m.rows; ++row) {
    const Vector factor = hn::Set(Floats{}, factors ? common * factors[row] : common);
    forEachVector<float>(m.columns, [&](auto access, int64_t i) HWY_ATTR {
      access.store(hn::Mul(access.load(m.from + row * m.fromStride + i), factor),
                   m.to + row * m.toStride + i);
    });
  }
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(exponentiateRow);
HWY_EXPORT(differentiateRow);
HWY_EXPORT(scaleEachRow);

float exponentiate(const ScoreRow& row) { return HWY_DYNAMIC_DISPATCH(exponentiateRow)(row); }

void differentiateScores(const ScoreRow& row, float factor, float* gradients) {
  HWY_DYNAMIC_DISPATCH(differentiateRow)(row, factor, gradients);
}

void scaleRows(const Strided<float>& matrix, float common, const float* factors) {
  HWY_DYNAMIC_DISPATCH(scaleEachRow)(matrix, common, factors);
}

}  // namespace lz
#endif
