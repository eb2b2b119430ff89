// One loop for each element-wise op and lane type.
#include <numbers>

#include "backend/tile/lane_kernels.hpp"
#include "core/math_functions.hpp"
#include "core/message.hpp"
#include "core/op_table.hpp"
#include "core/scalar_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/tile/map_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/tile/float_math-inl.hpp"
#include "backend/tile/map_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE::tile {

// The loop for an expression in the vectors a and b.
#define LZ_MAP(arity, ...) \
  map<T, arity, [](V a, [[maybe_unused]] V b, V, V, V, V) HWY_ATTR { return __VA_ARGS__; }>
#define LZ_CHEAP(op) \
  map<T, arityOf(op), [](V a, V b, V c, V, V low, V high) HWY_ATTR { return cheap<op>(a, b, c, low, high); }>
// The loop for an expression in the scalars x and y.
#define LZ_PER_LANE(arity, ...) \
  LZ_MAP(arity, math::perLane(D(), a, b, +[](T x, [[maybe_unused]] T y) -> T { return __VA_ARGS__; }))
// Highway's function for the lanes within [from, to], and the C library's for the others.
#define LZ_WITHIN(from, to, fast, exact) \
  LZ_MAP(1, within(a, from, to, fast(D(), a), +[](T x, T) -> T { return std::exact(x); }))

template <typename V, typename Exact>
HWY_INLINE V within(V x, float from, float to, V fast, Exact exact) {
  const hn::DFromV<V> d;
  const auto inside = hn::And(hn::Ge(x, hn::Set(d, from)), hn::Le(x, hn::Set(d, to)));
  return hn::AllTrue(d, inside) ? fast : hn::IfThenElse(inside, fast, math::perLane(d, x, x, exact));
}

/// The C library settles the signs of zeros and infinities.
template <typename V>
HWY_INLINE V angleOf(V y, V x) {
  const hn::DFromV<V> d;
  const V slope = hn::Abs(hn::Div(y, x));
  const auto ordinary = hn::And(hn::Gt(slope, hn::Zero(d)), hn::IsFinite(slope));
  const V acute = hn::CallAtan(d, slope);
  const V fast = hn::CopySign(
      hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Sub(hn::Set(d, std::numbers::pi_v<float>), acute), acute),
      y);
  if (hn::AllTrue(d, ordinary)) return fast;
  return hn::IfThenElse(ordinary, fast,
                        math::perLane(d, y, x, +[](float a, float b) { return std::atan2(a, b); }));
}

// clang-format off
template <typename T>
MapKernel forFloat32(Op op) {
  using D = Tag<T>;
  using V = hn::Vec<D>;
  switch (op) {
    case Op::Exp: return LZ_MAP(1, math::exp(D(), a));
    case Op::Tanh: return LZ_MAP(1, math::tanh(D(), a));
    case Op::Sigmoid: return LZ_MAP(1, math::sigmoid(D(), a));
    case Op::Erf: return LZ_MAP(1, math::erf(D(), a));
    case Op::Log: return LZ_WITHIN(1e-37F, 1e38F, hn::Log, log);
    case Op::Log1p: return LZ_WITHIN(-0.5F, 1e38F, hn::CallLog1p, log1p);
    case Op::Expm1: return LZ_WITHIN(-80, 80, hn::CallExpm1, expm1);
    case Op::Sin: return LZ_WITHIN(-1e4F, 1e4F, hn::CallSin, sin);
    case Op::Cos: return LZ_WITHIN(-1e4F, 1e4F, hn::CallCos, cos);
    case Op::Asin: return LZ_WITHIN(-1, 1, hn::CallAsin, asin);
    case Op::Acos: return LZ_WITHIN(-1, 1, hn::CallAcos, acos);
    case Op::Atan: return LZ_WITHIN(-1e38F, 1e38F, hn::CallAtan, atan);
    case Op::Sinh: return LZ_WITHIN(-80, 80, hn::CallSinh, sinh);
    case Op::Cosh: return LZ_WITHIN(-80, 80, math::cosh, cosh);
    case Op::Tan: return LZ_WITHIN(-100, 100, math::tan, tan);
    case Op::Asinh: return LZ_WITHIN(-1e18F, 1e18F, hn::CallAsinh, asinh);
    case Op::Acosh: return LZ_WITHIN(1, 1e18F, hn::CallAcosh, acosh);
    case Op::Atanh: return LZ_WITHIN(-0.9999F, 0.9999F, hn::CallAtanh, atanh);
    case Op::Atan2: return LZ_MAP(2, angleOf(a, b));
    default: return nullptr;
  }
}

template <typename T, size_t kRow = 0>
MapKernel fromTheCLibrary(Op op) {
  using D = Tag<T>;
  using V = hn::Vec<D>;
  if (op == kMathFunctions[kRow].op) return LZ_PER_LANE(1, static_cast<T>(kMathFunctions[kRow].exact(x)));
  if constexpr (kRow + 1 < kMathFunctions.size()) return fromTheCLibrary<T, kRow + 1>(op);
  return nullptr;
}

template <typename T>
MapKernel forFloats(Op op) {
  using D = Tag<T>;
  using V = hn::Vec<D>;
  switch (op) {
    case Op::Floor: return LZ_MAP(1, hn::Floor(a));
    case Op::Ceil: return LZ_MAP(1, hn::Ceil(a));
    case Op::Round: return LZ_MAP(1, hn::Round(a));
    case Op::Trunc: return LZ_MAP(1, hn::Trunc(a));
    case Op::Sqrt: return LZ_MAP(1, hn::Sqrt(a));
    case Op::Divide: return LZ_MAP(2, hn::Div(a, b));
    case Op::MulAdd: return LZ_CHEAP(Op::MulAdd);
    case Op::Clamp: return LZ_CHEAP(Op::Clamp);
    case Op::Gate: return LZ_CHEAP(Op::Gate);
    case Op::Quantize: return map<T, 3, [](V a, V b, V c, V, V low, V high) HWY_ATTR { return hn::IfThenElse(hn::IsNaN(a), a, hn::Clamp(hn::Add(hn::Round(hn::Div(a, b)), c), low, high)); }>;
    case Op::Dequantize: return map<T, 3, [](V a, V b, V c, V, V, V) HWY_ATTR { return hn::Mul(hn::Sub(a, c), b); }>;
    default: return fromTheCLibrary<T>(op);
  }
}

template <typename T>
MapKernel forFloat64(Op op) {
  using D = Tag<T>;
  using V = hn::Vec<D>;
  switch (op) {
    case Op::Sigmoid: return LZ_PER_LANE(1, 1 / (1 + std::exp(-x)));
    case Op::Atan2: return LZ_PER_LANE(2, std::atan2(x, y));
    default: return forFloats<T>(op);
  }
}

template <typename T>
MapKernel forIntegers(Op op) {
  using D = Tag<T>;
  using V = hn::Vec<D>;
  switch (op) {
    case Op::Divide: return LZ_PER_LANE(2, scalar_math::divide(x, y));
    case Op::ShiftLeft: return LZ_PER_LANE(2, scalar_math::shiftLeft(x, y));
    case Op::ShiftRight: return LZ_PER_LANE(2, scalar_math::shiftRight(x, y));
    default: return nullptr;
  }
}

template <typename T>
MapKernel forLane(Op op) {
  using D = Tag<T>;
  using V = hn::Vec<D>;
  switch (op) {
    case Op::Expand: return LZ_MAP(1, a);
    case Op::Negative: return LZ_MAP(1, negated(a));
    case Op::Abs: return LZ_MAP(1, magnitude(a));
    case Op::Sign: return LZ_MAP(1, hn::Sub(truth<V>(hn::Gt(a, hn::Zero(D()))), truth<V>(hn::Lt(a, hn::Zero(D())))));
    case Op::Add: return LZ_CHEAP(Op::Add);
    case Op::Subtract: return LZ_CHEAP(Op::Subtract);
    case Op::Multiply: return LZ_CHEAP(Op::Multiply);
    case Op::Maximum: return LZ_CHEAP(Op::Maximum);
    case Op::Minimum: return LZ_MAP(2, minimum(a, b));
    case Op::Equal: return LZ_MAP(2, truth<V>(hn::Eq(a, b)));
    case Op::NotEqual: return LZ_MAP(2, truth<V>(hn::Not(hn::Eq(a, b))));
    case Op::Less: return LZ_CHEAP(Op::Less);
    case Op::LessEqual: return LZ_MAP(2, truth<V>(hn::Le(a, b)));
    case Op::BitwiseAnd: return LZ_MAP(2, hn::And(a, b));
    case Op::BitwiseOr: return LZ_MAP(2, hn::Or(a, b));
    case Op::BitwiseXor: return LZ_MAP(2, hn::Xor(a, b));
    case Op::Where: return LZ_CHEAP(Op::Where);
    case Op::FloorDivide: return LZ_PER_LANE(2, scalar_math::floorDivide(x, y));
    case Op::Remainder: return LZ_PER_LANE(2, scalar_math::remainder(x, y));
    case Op::Fmod: return LZ_PER_LANE(2, scalar_math::fmod(x, y));
    case Op::Pow: return LZ_PER_LANE(2, scalar_math::pow(x, y));
    default: break;
  }
  if constexpr (std::is_same_v<T, float>) {
    const MapKernel kernel = forFloat32<T>(op);
    return kernel != nullptr ? kernel : forFloats<T>(op);
  } else if constexpr (std::is_same_v<T, double>) {
    return forFloat64<T>(op);
  } else {
    return forIntegers<T>(op);
  }
}
// clang-format on

#undef LZ_MAP
#undef LZ_CHEAP
#undef LZ_PER_LANE
#undef LZ_WITHIN

}  // namespace lz::HWY_NAMESPACE::tile

namespace lz::HWY_NAMESPACE {
MapKernel findMapKernel(Op op, DType lane) {
  return visitLane(lane, [&]<typename T>(T) { return tile::forLane<T>(op); });
}
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(findMapKernel);

MapKernel mapKernel(Op op, DType lane) {
  const MapKernel kernel = HWY_DYNAMIC_DISPATCH(findMapKernel)(op, lane);
  if (kernel == nullptr) fail<TypeError>(infoOf(op).name, " has no kernel for ", lane);
  return kernel;
}

}  // namespace lz
#endif
