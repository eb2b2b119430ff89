// The loop of an element-wise step, and the ops that are cheap enough to share one with a neighbour.
// Highway includes this file once for each target.
#if defined(LAZULITE_MAP_LOOP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LAZULITE_MAP_LOOP_INL
#undef LAZULITE_MAP_LOOP_INL
#else
#define LAZULITE_MAP_LOOP_INL
#endif

#include "backend/tile/vector_ops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE::tile {

template <typename V, typename Mask>
HWY_INLINE V truth(Mask mask) {
  return hn::IfThenElseZero(mask, hn::Set(hn::DFromV<V>(), 1));
}

template <Op kOp, typename V>
HWY_INLINE V cheap(V a, V b, V c, V low, V high) {
  if constexpr (kOp == Op::Add) return hn::Add(a, b);
  if constexpr (kOp == Op::Subtract) return hn::Sub(a, b);
  if constexpr (kOp == Op::Multiply) return hn::Mul(a, b);
  if constexpr (kOp == Op::MulAdd) return hn::MulAdd(a, b, c);
  if constexpr (kOp == Op::Maximum) return maximum(a, b);
  if constexpr (kOp == Op::Less) return truth<V>(hn::Lt(a, b));
  if constexpr (kOp == Op::Clamp)
    return hn::IfThenElse(hn::Le(a, low), low, hn::IfThenElse(hn::Gt(a, high), high, a));
  if constexpr (kOp == Op::Gate) return hn::IfThenZeroElse(hn::Or(hn::Le(b, low), hn::Ge(b, high)), a);
  if constexpr (kOp == Op::Where) return hn::IfThenElse(hn::Eq(a, hn::Zero(hn::DFromV<V>())), c, b);
}

/// Runs `Function(a, b, c, d, low, high)`, of which the first `kArity` vectors are loaded.
template <typename T, int kArity, auto Function>
void map(const MapArguments& arguments) {
  const Tag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const auto low = hn::Set(tag, static_cast<T>(arguments.low));
  const auto high = hn::Set(tag, static_cast<T>(arguments.high));
  const std::array<TileOperand, kMostMapOperands> operands = arguments.operands;
  const int64_t count = arguments.count;
  auto* result = static_cast<T*>(arguments.result);
  std::array<int64_t, kMostMapOperands> positions{};
  const auto compute = [&](int64_t offset, auto load) HWY_ATTR {
    const auto operand = [&](int index) HWY_ATTR {
      return index < kArity ? load(static_cast<const T*>(operands[index].data) + positions[index] + offset)
                            : low;
    };
    return Function(operand(0), operand(1), operand(2), operand(3), low, high);
  };

  const int64_t stride = 4 * lanes;
  int64_t i = 0;
  const auto* upcoming = static_cast<const T*>(arguments.upcoming);
  for (; i + stride <= count; i += stride) {
    for (int64_t line = 0; line < stride; line += 64 / sizeof(T))
      __builtin_prefetch(upcoming + i + line, 0, 2);
    // Only float32 is hot enough to repay the code.
    constexpr int64_t kAtOnce = std::is_same_v<T, float> ? 4 : 1;
    for (int64_t k = 0; k < 4; k += kAtOnce) {
      HWY_UNROLL(4)
      for (int64_t offset = k; offset < k + kAtOnce; ++offset) {
        const auto y = compute(offset * lanes, [&](const T* at) HWY_ATTR { return hn::LoadU(tag, at); });
        hn::StoreU(y, tag, result + i + offset * lanes);
      }
    }
    HWY_UNROLL(4)
    for (int index = 0; index < kArity; ++index) {
      positions[index] = positions[index] + stride < operands[index].period ? positions[index] + stride : 0;
    }
  }
  for (int64_t offset = 0; i + offset < count; offset += lanes) {
    const auto left = static_cast<size_t>(count - i - offset);
    const auto y = compute(offset, [&](const T* at) HWY_ATTR { return hn::LoadN(tag, at, left); });
    if (arguments.resultIsRegister) {
      hn::StoreU(y, tag, result + i + offset);
    } else {
      hn::StoreN(y, tag, result + i + offset, left);
    }
  }
}

}  // namespace lz::HWY_NAMESPACE::tile
HWY_AFTER_NAMESPACE();

#endif
