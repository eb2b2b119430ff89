// Transcendental functions on float32 vectors that are right for every input, NaN and infinities too.
// Highway includes this file once for each target.
#if defined(LAZULITE_FLOAT_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LAZULITE_FLOAT_MATH_INL
#undef LAZULITE_FLOAT_MATH_INL
#else
#define LAZULITE_FLOAT_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>
#include <array>
#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE::math {
namespace hn = hwy::HWY_NAMESPACE;

/// Applies a scalar function to each lane.
template <typename D, typename Function>
HWY_NOINLINE hn::Vec<D> perLane(D d, hn::Vec<D> a, hn::Vec<D> b, Function function) {
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> as{};
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> bs{};
  hn::StoreU(a, d, as.data());
  hn::StoreU(b, d, bs.data());
  for (size_t i = 0; i < hn::Lanes(d); ++i) as[i] = function(as[i], bs[i]);
  return hn::LoadU(d, as.data());
}

template <typename D, typename V, typename... Coefficients>
HWY_INLINE V polynomial(D d, V x, float lowest, Coefficients... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return hn::Set(d, lowest);
  } else {
    return hn::MulAdd(polynomial(d, x, higher...), x, hn::Set(d, lowest));
  }
}

/// e^x = 2^n e^r, with r within ln(2)/2 of 0, where the series needs seven terms. Denormal results are 0.
template <typename D, typename V>
HWY_INLINE V exp(D d, V x) {
  const hn::RebindToSigned<D> di;
  const V n = hn::Round(hn::Mul(x, hn::Set(d, 1.44269504F)));
  // ln(2) in two parts, of which the first times n is exact.
  const V r = hn::NegMulAdd(n, hn::Set(d, 3.19461833e-5F), hn::NegMulAdd(n, hn::Set(d, 0.693115234375F), x));
  const V power =
      polynomial(d, r, 1.0F, 1.0F, 1 / 2.0F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F, 1 / 5040.0F);
  const auto scaled = hn::Add(hn::BitCast(di, power), hn::ShiftLeft<23>(hn::ConvertInRangeTo(di, n)));
  // Adding infinity keeps a NaN.
  const V result =
      hn::IfThenElse(hn::Le(x, hn::Set(d, 88.72283F)), hn::BitCast(d, scaled), hn::Add(x, hn::Inf(d)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(d, -87.3365F)), result);
}

template <typename D, typename V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1);
  return hn::Div(one, hn::Add(one, exp(d, hn::Neg(x))));
}

template <typename D, typename V>
HWY_INLINE V tanh(D d, V x) {
  const V one = hn::Set(d, 1);
  const V decay = exp(d, hn::Mul(hn::Abs(x), hn::Set(d, -2)));
  const V far = hn::CopySignToAbs(hn::Div(hn::Sub(one, decay), hn::Add(one, decay)), x);
  // Near 0 that difference cancels, and the series takes over.
  const V near =
      hn::Mul(x, polynomial(d, hn::Mul(x, x), 1.0F, -1 / 3.0F, 2 / 15.0F, -17 / 315.0F, 62 / 2835.0F));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(d, 0.25F)), near, far);
}

/// A rational fit whose relative error is under 4e-7. Past the limit, float32 cannot tell the result from 1.
template <typename D, typename V>
HWY_INLINE V erf(D d, V x) {
  const V square = hn::Mul(x, x);
  const V above = polynomial(d, square, 1.12837911F, 0.190594986F, 0.0527694635F, 0.00377260405F,
                             0.000284844922F, 2.04602043e-6F);
  const V below =
      polynomial(d, square, 1.0F, 0.502243161F, 0.114183232F, 0.0149833057F, 0.00116387114F, 3.80477759e-5F);
  const V magnitude = hn::Div(hn::Mul(hn::Abs(x), above), below);
  const V one = hn::Set(d, 1);
  const auto saturates = hn::Or(hn::Ge(square, hn::Set(d, 3.925F * 3.925F)), hn::Gt(magnitude, one));
  return hn::CopySignToAbs(hn::IfThenElse(saturates, one, magnitude), x);
}

template <typename D, typename V>
HWY_INLINE V cosh(D d, V x) {
  const V half = hn::Set(d, 0.5F);
  const V power = exp(d, x);
  return hn::MulAdd(power, half, hn::Div(half, power));
}

template <typename D, typename V>
HWY_INLINE V tan(D d, V x) {
  return hn::Div(hn::CallSin(d, x), hn::CallCos(d, x));
}

}  // namespace lz::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
