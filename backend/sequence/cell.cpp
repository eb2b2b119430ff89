// The element-wise part of each recurrent cell.
#include "backend/sequence/cell.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/sequence/cell.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "backend/tile/float_math-inl.hpp"
#include "backend/vector_loop-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Vector logistic(Vector x) { return math::sigmoid(Floats{}, x); }
HWY_INLINE Vector hyperbolicTangent(Vector x) { return math::tanh(Floats{}, x); }

// The slopes of the two activations, from their results.
HWY_INLINE Vector logisticSlope(Vector y) { return hn::NegMulAdd(y, y, y); }
HWY_INLINE Vector tangentSlope(Vector y) { return hn::NegMulAdd(y, y, hn::Set(Floats{}, 1)); }

void stepForward(RecurrentCell cell, const CellStep& step, int64_t size, int64_t units) {
  const CellStep s = step;
  forEachVector<float>(units, [&](auto access, int64_t i) HWY_ATTR {
    const auto fromInput = [&](int gate) HWY_ATTR { return access.load(s.fromInput + gate * size + i); };
    const auto fromHidden = [&](int gate) HWY_ATTR {
      return access.load(s.fromHidden + gate * size + i) + access.load(s.bias + gate * size + i);
    };
    const auto save = [&](int slot, Vector x) HWY_ATTR {
      access.store(x, s.saved + slot * size + i);
      return x;
    };
    const Vector first = fromInput(0) + fromHidden(0);
    Vector hidden;
    if (cell == RecurrentCell::Lstm) {
      const Vector input = save(0, logistic(first));
      const Vector forget = save(1, logistic(fromInput(1) + fromHidden(1)));
      const Vector fresh = save(2, hyperbolicTangent(fromInput(2) + fromHidden(2)));
      const Vector output = save(3, logistic(fromInput(3) + fromHidden(3)));
      const Vector memory = hn::MulAdd(forget, save(4, access.load(s.cell + i)), input * fresh);
      access.store(memory, s.cell + i);
      hidden = output * save(5, hyperbolicTangent(memory));
    } else if (cell == RecurrentCell::Gru) {
      const Vector reset = save(0, logistic(first));
      const Vector update = save(1, logistic(fromInput(1) + fromHidden(1)));
      const Vector fresh =
          save(2, hyperbolicTangent(hn::MulAdd(reset, save(3, fromHidden(2)), fromInput(2))));
      hidden = hn::MulAdd(update, access.load(s.hidden + i) - fresh, fresh);
    } else {
      hidden =
          save(0, cell == RecurrentCell::Tanh ? hyperbolicTangent(first)
                                              : hn::IfThenZeroElse(hn::Lt(first, hn::Zero(Floats{})), first));
    }
    access.store(hidden, s.hidden + i);
  });
}

void stepBackward(RecurrentCell cell, const CellStepGradient& step, int64_t size) {
  const CellStepGradient s = step;
  forEachVector<float>(size, [&](auto access, int64_t i) HWY_ATTR {
    const auto saved = [&](int slot) HWY_ATTR { return access.load(s.saved + slot * size + i); };
    const auto setGate = [&](int gate, Vector x) HWY_ATTR {
      access.store(x, s.dFromInput + gate * size + i);
      if (cell == RecurrentCell::Gru)
        access.store(gate == 2 ? x * saved(0) : x, s.dFromHidden + gate * size + i);
    };
    const Vector dHidden = access.load(s.dHidden + i) + access.load(s.dOutput + i);
    Vector direct = hn::Zero(Floats{});
    if (cell == RecurrentCell::Lstm) {
      const Vector dMemory = hn::MulAdd(dHidden * saved(3), tangentSlope(saved(5)), access.load(s.dCell + i));
      setGate(0, dMemory * saved(2) * logisticSlope(saved(0)));
      setGate(1, dMemory * saved(4) * logisticSlope(saved(1)));
      setGate(2, dMemory * saved(0) * tangentSlope(saved(2)));
      setGate(3, dHidden * saved(5) * logisticSlope(saved(3)));
      access.store(dMemory * saved(1), s.dCell + i);
    } else if (cell == RecurrentCell::Gru) {
      direct = dHidden * saved(1);
      const Vector dFresh = (dHidden - direct) * tangentSlope(saved(2));
      setGate(0, dFresh * saved(3) * logisticSlope(saved(0)));
      setGate(1, dHidden * (access.load(s.previousHidden + i) - saved(2)) * logisticSlope(saved(1)));
      setGate(2, dFresh);
    } else {
      setGate(0, cell == RecurrentCell::Tanh ? dHidden * tangentSlope(saved(0))
                                             : hn::IfThenZeroElse(hn::Le(saved(0), direct), dHidden));
    }
    access.store(direct, s.dHidden + i);
  });
}

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(stepForward);
HWY_EXPORT(stepBackward);

void stepCell(RecurrentCell cell, const CellStep& step, int64_t size, int64_t units) {
  HWY_DYNAMIC_DISPATCH(stepForward)(cell, step, size, units);
}

void stepCellBack(RecurrentCell cell, const CellStepGradient& step, int64_t size) {
  HWY_DYNAMIC_DISPATCH(stepBackward)(cell, step, size);
}

}  // namespace lz
#endif
