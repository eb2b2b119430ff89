// Dot products of float32 rows with the rows of a narrow matrix, which are widened in registers.
#include "backend/narrow/dot_loops.hpp"

#include <algorithm>

#include "core/ops/narrow.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/narrow/dot_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lz::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats{});
constexpr int64_t kStep = 2 * kLanes;
// The weight's rows that share each loaded input.
constexpr int kTileOutputs = 4;
constexpr int64_t kCacheLine = 64;
// Past the next tile. Together they are about what main memory delivers while one request is under way.
constexpr int64_t kBytesAhead = 512;
// Finding a page takes several reads of main memory, so each is touched long before its turn.
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kPagesAhead = 4;

template <typename Code>
constexpr bool kHoldsNibbles = std::is_same_v<Code, uint8_t>;

/// What multiplies the two vectors of one step's inputs.
template <typename Code>
HWY_INLINE void loadStep(const Code* codes, Vector& first, Vector& second) {
  const Floats d;
  const hn::RebindToSigned<Floats> integers;
  const hn::Rebind<Code, Floats> stored;
  if constexpr (kHoldsNibbles<Code>) {
    const auto bytes = hn::PromoteTo(integers, hn::LoadU(stored, codes));
    first = hn::ConvertTo(d, hn::And(bytes, hn::Set(integers, 15)));
    second = hn::ConvertTo(d, bytes);
  } else if constexpr (std::is_same_v<Code, int8_t>) {
    first = hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(stored, codes)));
    second = hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(stored, codes + kLanes)));
  } else {
    first = hn::PromoteTo(d, hn::LoadU(stored, codes));
    second = hn::PromoteTo(d, hn::LoadU(stored, codes + kLanes));
  }
}

/// Spares the loop shifting and centring each nibble. A byte is `low + 16 high`, so `x low + y high` is
/// `(x - y / 16) low + (y / 16) byte`. After a row's factors comes, for each group, what the offset takes
/// away.
void prepareForNibbles(const NarrowDots& dots, float* prepared) {
  const Floats d;
  const int64_t depth = dots.weight.columns;
  const int64_t groupSize = depth / dots.weight.groups;
  for (int64_t row = 0; row < dots.rows; ++row, prepared += 2 * depth) {
    for (int64_t group = 0, k = 0; k < depth; ++group) {
      Vector sum = hn::Zero(d);
      for (const int64_t end = k + groupSize; k < end; k += kStep) {
        Vector x;
        Vector y;
        hn::LoadInterleaved2(d, dots.inputs + row * depth + k, x, y);
        const Vector ofByte = hn::Mul(y, hn::Set(d, 1.0F / 16));
        hn::StoreU(hn::Sub(x, ofByte), d, prepared + k);
        hn::StoreU(ofByte, d, prepared + k + kLanes);
        sum = hn::Add(sum, hn::Add(x, y));
      }
      hn::StoreU(hn::Mul(sum, hn::Set(d, -kNibbleOffset)), d, prepared + depth + group * kLanes);
    }
  }
}

/// `Rows` inputs from `row` on, with `Outputs` rows of the weight from `output` on.
template <typename Code, int Rows, int Outputs>
HWY_INLINE void multiplyTile(const NarrowDots& dots, int64_t row, int64_t output) {
  constexpr int64_t kPerCode = kHoldsNibbles<Code> ? 2 : 1;
  constexpr int64_t kBytesPerStep = Outputs * kStep / kPerCode * sizeof(Code);
  // One row has too few sums to hide the latency of a multiply-add, unless short groups overlap.
  constexpr int kSets = Rows == 1 && !kHoldsNibbles<Code> ? 2 : 1;
  constexpr int kSums = Rows * Outputs;
  const Floats d;
  const NarrowMatrix& weight = dots.weight;
  const int64_t depth = weight.columns;
  const int64_t groupSize = depth / weight.groups;
  const int64_t inputStride = kPerCode * depth;
  const int64_t codeStride = depth / kPerCode;
  const float* inputs = dots.inputs + row * inputStride;
  const Code* codes = static_cast<const Code*>(weight.codes) + output * codeStride;
  // Rows that are read side by side hide from the processor that the weight is read from start to end.
  const char* ahead = reinterpret_cast<const char*>(codes + Outputs * codeStride) + kBytesAhead;

  Vector totals[kSums];
  HWY_UNROLL(8)
  for (Vector& total : totals) total = hn::Zero(d);
  for (int64_t group = 0, k = 0; k < depth; ++group) {
    Vector sums[kSets][kSums];
    HWY_UNROLL(8)
    for (int i = 0; i < kSets * kSums; ++i) {
      sums[i / kSums][i % kSums] =
          kHoldsNibbles<Code> ? hn::LoadU(d, inputs + i / Outputs * inputStride + depth + group * kLanes)
                              : hn::Zero(d);
    }
    for (const int64_t end = k + groupSize; k < end; k += kStep, codes += kStep / kPerCode) {
      HWY_UNROLL(4)
      for (int64_t line = 0; line < kBytesPerStep; line += kCacheLine) hwy::Prefetch(ahead + line);
      ahead += kBytesPerStep;
      HWY_UNROLL(4)
      for (int o = 0; o < Outputs; ++o) {
        Vector first;
        Vector second;
        loadStep(codes + o * codeStride, first, second);
        HWY_UNROLL(2)
        for (int r = 0; r < Rows; ++r) {
          const float* x = inputs + r * inputStride + k;
          const int i = r * Outputs + o;
          sums[0][i] = hn::MulAdd(first, hn::LoadU(d, x), sums[0][i]);
          sums[kSets - 1][i] = hn::MulAdd(second, hn::LoadU(d, x + kLanes), sums[kSets - 1][i]);
        }
      }
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kSums; ++i) {
      const Vector sum = kSets == 1 ? sums[0][i] : hn::Add(sums[0][i], sums[kSets - 1][i]);
      const float scale =
          sizeof(Code) == 1 ? weight.scales[(output + i % Outputs) * weight.groups + group] : 1;
      totals[i] = hn::MulAdd(sum, hn::Set(d, scale), totals[i]);
    }
  }
  HWY_UNROLL(8)
  for (int i = 0; i < kSums; ++i)
    dots.results[(row + i / Outputs) * dots.outputs + output + i % Outputs] = hn::ReduceSum(d, totals[i]);
}

template <typename Code>
void multiplyCodes(const NarrowDots dots, Range outputs) {
  const int64_t rowBytes = dots.weight.columns * sizeof(Code) / (kHoldsNibbles<Code> ? 2 : 1);
  int64_t touched = outputs.begin * rowBytes;
  int64_t output = outputs.begin;
  for (; output + kTileOutputs <= outputs.end; output += kTileOutputs) {
    const int64_t horizon = (output + 2 * kTileOutputs) * rowBytes + kPagesAhead * kPageBytes;
    for (; touched < std::min(horizon, outputs.end * rowBytes); touched += kPageBytes)
      hwy::Prefetch(static_cast<const char*>(dots.weight.codes) + touched);
    int64_t row = 0;
    for (; row + 2 <= dots.rows; row += 2) multiplyTile<Code, 2, kTileOutputs>(dots, row, output);
    if (row < dots.rows) multiplyTile<Code, 1, kTileOutputs>(dots, row, output);
  }
  for (; output < outputs.end; ++output) {
    for (int64_t row = 0; row < dots.rows; ++row) multiplyTile<Code, 1, 1>(dots, row, output);
  }
}

void multiplyAnyCodes(NarrowDots dots, Range outputs, float* workspace) {
  switch (dots.weight.dtype) {
    case DType::BFloat16:
      return multiplyCodes<hwy::bfloat16_t>(dots, outputs);
    case DType::Float16:
      return multiplyCodes<hwy::float16_t>(dots, outputs);
    case DType::Int8:
      return multiplyCodes<int8_t>(dots, outputs);
    default:
      prepareForNibbles(dots, workspace);
      dots.inputs = workspace;
      return multiplyCodes<uint8_t>(dots, outputs);
  }
}

int64_t stepOfDots() { return kStep; }

}  // namespace
}  // namespace lz::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lz {

HWY_EXPORT(multiplyAnyCodes);
HWY_EXPORT(stepOfDots);

int64_t dotStep() { return HWY_DYNAMIC_DISPATCH(stepOfDots)(); }

void multiplyNarrowRows(const NarrowDots& dots, Range outputs, float* workspace) {
  HWY_DYNAMIC_DISPATCH(multiplyAnyCodes)(dots, outputs, workspace);
}

}  // namespace lz
#endif
