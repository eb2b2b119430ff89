#include "core/passes/row_sets.hpp"

#include <algorithm>
#include <cmath>

#include "core/passes/rewrite.hpp"
#include "core/passes/tensor_part.hpp"

namespace lz {
namespace {

constexpr size_t kMostRowSources = 64;
// A key whose mask is this far under another's gets no weight beside it.
constexpr double kHidingGap = 1e9;

constexpr uint64_t sourceBit(size_t index) { return uint64_t{1} << index; }

}  // namespace

RowSet RowSets::setOf(const Source& source) {
  const size_t index = std::ranges::find(sources_, source) - sources_.begin();
  if (index == kMostRowSources) return {};
  if (index == sources_.size()) sources_.push_back(source);
  const bool readsData = source.mask != kNoValue && !program_.values[source.mask].constant;
  if (readsData || dependsOnData(source.inner)) fromData_ |= sourceBit(index);
  return {source.rows, sourceBit(index)};
}

RowSet RowSets::whereNonzero(ValueId mask) {
  return setOf({Source::Kind::Nonzero, program_.typeOf(mask).count(), mask});
}

RowSet RowSets::whereZero(ValueId mask) {
  return setOf({Source::Kind::Zero, program_.typeOf(mask).count(), mask});
}

RowSet RowSets::sliced(int64_t rows, const Stretch& stretch, const RowSet& within) {
  const bool fits = within.rows == rows / stretch.size * stretch.count;
  return setOf({Source::Kind::Slice, rows, kNoValue, stretch, fits ? within : RowSet{}});
}

RowSet RowSets::seenKeys(int64_t sequences, int64_t keys, ValueId mask, bool causal, RowSet queries) {
  if (!causal || queries.rows != sequences * keys) queries = {};
  if (mask == kNoValue && !queries.isPartial()) return {};
  Source source{causal ? Source::Kind::CausalKeys : Source::Kind::Keys, sequences * keys, mask, {keys}};
  // The keys that some queries see, see no others in the layer before. So all layers share one source.
  for (size_t index = sources_.size(); index-- > 0;) {
    source.inner = sources_[index].inner;
    if (sources_[index] == source && source.inner.isPartial() && queries.contains(source.inner))
      queries.sources &= ~sourceBit(index);
  }
  source.inner = queries;
  return setOf(source);
}

uint64_t RowSets::closureOf(const RowSet& set) const {
  uint64_t all = set.sources;
  for (size_t index = sources_.size(); index-- > 0;) {
    if ((all & sourceBit(index)) != 0) all |= sources_[index].inner.sources;
  }
  return all;
}

ValueIds RowSets::masksOf(const RowSet& set) const {
  const uint64_t all = closureOf(set);
  ValueIds masks;
  for (size_t index = 0; index < sources_.size(); ++index) {
    if ((all & sourceBit(index)) != 0 && sources_[index].mask != kNoValue)
      masks.push_back(sources_[index].mask);
  }
  return masks;
}

ValueId RowSets::append(const RowSet& set) {
  const uint64_t all = closureOf(set);
  for (size_t index = 0; index < sources_.size(); ++index) {
    if ((all & sourceBit(index)) == 0 || appended_.contains(sourceBit(index))) continue;
    const Source& source = sources_[index];
    appended_[sourceBit(index)] = appendReshape(program_, appendSource(source), {source.rows});
  }
  return joined(set);
}

ValueId RowSets::joined(const RowSet& set) {
  if (const auto found = appended_.find(set.sources); found != appended_.end()) return found->second;
  ValueId result = kNoValue;
  for (size_t index = 0; index < sources_.size(); ++index) {
    if ((set.sources & sourceBit(index)) == 0) continue;
    const ValueId own = appended_.at(sourceBit(index));
    result = result == kNoValue ? own : appendOp(Op::BitwiseOr, {result, own}, {DType::Bool, {set.rows}});
  }
  return appended_[set.sources] = result;
}

ValueId RowSets::appendOp(Op op, ValueIds operands, Type type) {
  return program_.appendTyped(op, {}, std::move(operands), std::move(type));
}

ValueId RowSets::appendSource(const Source& source) {
  if (source.kind == Source::Kind::Keys || source.kind == Source::Kind::CausalKeys) return appendKeys(source);
  if (source.kind == Source::Kind::Slice) {
    const auto& [size, first, count] = source.stretch;
    const ValueId within = source.inner.isPartial()
                               ? joined(source.inner)
                               : appendOp(Op::Expand, {program_.addConstant(Tensor::scalar(1, DType::Bool))},
                                          {DType::Bool, {source.rows / size * count}});
    return appendZerosAround(program_, within, {0, size, 1, first, count}, {DType::Bool, {source.rows}});
  }
  const Type mask = program_.typeOf(source.mask);
  return appendOp(source.kind == Source::Kind::Zero ? Op::Equal : Op::NotEqual,
                  {source.mask, program_.addConstant(Tensor::scalar(0, mask.dtype))},
                  {DType::Bool, mask.shape});
}

ValueId RowSets::appendKeys(const Source& source) {
  const auto number = [&](double value, DType dtype) {
    return program_.addConstant(Tensor::scalar(value, dtype));
  };
  const int64_t keys = source.stretch.size;
  const int64_t sequences = source.rows / keys;
  const Type flags{DType::Bool, {sequences, 1, keys}};
  ValueId seen = kNoValue;
  if (source.mask != kNoValue) {
    const Shape shape{sequences, program_.typeOf(source.mask).count() / source.rows, keys};
    const ValueId mask = appendReshape(program_, source.mask, shape);
    ValueId hidden = appendOp(Op::Equal, {mask, number(-HUGE_VAL, DType::Float32)}, {DType::Bool, shape});
    // A causal mask may hide the key that the others are far under.
    if (source.kind == Source::Kind::Keys) {
      const Type perQuery{DType::Float32, {sequences, shape[1], 1}};
      const ValueId limit = appendOp(
          Op::Subtract, {appendOp(Op::Max, {mask}, perQuery), number(kHidingGap, DType::Float32)}, perQuery);
      hidden = appendOp(Op::BitwiseOr, {hidden, appendOp(Op::Less, {mask, limit}, {DType::Bool, shape})},
                        {DType::Bool, shape});
    }
    if (shape[1] > 1) hidden = appendOp(Op::Min, {hidden}, flags);
    seen = appendOp(Op::Equal, {hidden, number(0, DType::Bool)}, flags);
  }
  if (!source.inner.isPartial()) return seen;

  const ValueId positions = appendOp(Op::Iota, {}, {DType::Int64, {keys}});
  const ValueId queries = appendReshape(program_, joined(source.inner), flags.shape);
  const ValueId counted =
      appendOp(Op::Where, {queries, positions, number(-1, DType::Int64)}, {DType::Int64, flags.shape});
  const ValueId last = appendOp(Op::Max, {counted}, {DType::Int64, {sequences, 1, 1}});
  const ValueId before = appendOp(Op::LessEqual, {positions, last}, flags);
  return seen == kNoValue ? before : appendOp(Op::BitwiseAnd, {seen, before}, flags);
}

}  // namespace lz
