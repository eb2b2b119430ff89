#include "express/import/size_algebra.hpp"

#include <algorithm>
#include <iterator>

#include "core/ops/slicing.hpp"
#include "core/scalar_math.hpp"

namespace lz {
namespace {

constexpr size_t kMostUnknowns = 16;

/// For the ops that have no rule for unknowns. A division by 0 is left to the run.
std::optional<int64_t> resultOfNumbers(Op op, int64_t a, int64_t b) {
  if (op == Op::Equal) return a == b ? 1 : 0;
  if (op == Op::Less) return a < b ? 1 : 0;
  if (op == Op::Maximum) return std::max(a, b);
  if (b <= 0) return {};
  if (op == Op::Divide) return a / b;
  if (op == Op::FloorDivide) return scalar_math::floorDivide(a, b);
  if (op == Op::Remainder) return scalar_math::remainder(a, b);
  return {};
}

}  // namespace

Sizes knownSizes(const Ints& numbers) {
  Sizes sizes;
  for (const int64_t number : numbers) sizes.push_back({number});
  return sizes;
}

Ints numbersOf(const Sizes& sizes, int64_t inPlaceOfUnknown) {
  Ints numbers;
  for (const Size& size : sizes) numbers.push_back(size.isKnown() ? size.factor : inPlaceOfUnknown);
  return numbers;
}

std::optional<Size> exactQuotient(const Size& a, const Size& b) {
  if (b.factor <= 0 || a.factor % b.factor != 0 || !std::ranges::includes(a.unknowns, b.unknowns)) return {};
  Size quotient{a.factor / b.factor};
  std::ranges::set_difference(a.unknowns, b.unknowns, std::back_inserter(quotient.unknowns));
  return quotient;
}

bool holdsSizes(const Type& type, int64_t longest) {
  return (type.dtype == DType::Int64 || type.dtype == DType::Int32 || type.dtype == DType::Bool) &&
         type.rank() <= 1 && isFixed(type.shape) && type.count() <= longest;
}

Size SizeAlgebra::unknown(bool isDimension) {
  dimensions_.push_back(isDimension);
  return {1, {static_cast<int>(dimensions_.size() - 1)}};
}

Sizes SizeAlgebra::sizesOf(const Ints& numbers, int64_t inPlaceOfUnknown) {
  Sizes sizes = knownSizes(numbers);
  for (Size& size : sizes) {
    if (size.factor == inPlaceOfUnknown) size = unknown(inPlaceOfUnknown == kFree);
  }
  return sizes;
}

Size SizeAlgebra::unknownResult(Op op, const Size& a, const Size& b, bool isDimension) {
  const auto [entry, isNew] = results_.try_emplace({op, a, b});
  if (isNew) entry->second = unknown(isDimension);
  return entry->second;
}

bool SizeAlgebra::isDimension(const Size& size) const {
  return size.factor >= 0 && std::ranges::all_of(size.unknowns, [&](int each) { return dimensions_[each]; });
}

Size SizeAlgebra::plus(const Size& a, const Size& b) {
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  Size sum = a;
  if (a.unknowns == b.unknowns && !__builtin_add_overflow(a.factor, b.factor, &sum.factor)) {
    return sum.factor == 0 ? Size{0} : sum;
  }
  return unknownResult(Op::Add, std::min(a, b), std::max(a, b), isDimension(a) && isDimension(b));
}

Size SizeAlgebra::product(const Sizes& sizes) {
  Size result;
  for (const Size& size : sizes) {
    if (size.is(0)) return {0};
    for (const int each : size.unknowns) result.unknowns.push_back(each);
    if (__builtin_mul_overflow(result.factor, size.factor, &result.factor) ||
        result.unknowns.size() > kMostUnknowns) {
      return unknown(false);
    }
  }
  std::ranges::sort(result.unknowns);
  return result;
}

Size SizeAlgebra::broadcast(const Size& a, const Size& b) {
  if (a == b || b.is(1) || (a.isKnown() && !a.is(1))) return a;
  if (a.is(1) || b.isKnown()) return b;
  const auto sources = [&](const Size& size) {
    const auto found = broadcastFrom_.find(size);
    return found == broadcastFrom_.end() ? std::set{size} : found->second;
  };
  std::set<Size> all = sources(a);
  if (std::ranges::includes(all, sources(b))) return a;
  if (std::ranges::includes(sources(b), all)) return b;
  all.merge(sources(b));
  Size result = unknownResult(Op::Expand, std::min(a, b), std::max(a, b), true);
  if (all.size() <= kMostUnknowns) broadcastFrom_[result] = std::move(all);
  return result;
}

Sizes SizeAlgebra::broadcast(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  for (int64_t i = 1; i <= std::ssize(b); ++i) a.end()[-i] = broadcast(a.end()[-i], b.end()[-i]);
  return a;
}

Size SizeAlgebra::converted(const Size& size, DType dtype) {
  if (dtype == DType::Bool) return size.isKnown() ? Size{size.factor != 0 ? 1 : 0} : unknown(true);
  if (dtype == DType::Int64) return size;
  if (size.isKnown()) return {static_cast<int32_t>(size.factor)};
  // A model that keeps its dimensions in int32 takes them to fit.
  return isDimension(size) ? size : unknown(false);
}

Size SizeAlgebra::elementOf(Op op, const Sizes& operands, DType result) {
  const Size& a = operands.front();
  const Size& b = operands.back();
  if (op == Op::Expand) return a;
  if (op == Op::Cast) return converted(a, result);
  if (op == Op::Where) {
    if (a.isKnown()) return a.factor != 0 ? operands[1] : b;
    return operands[1] == b ? b : unknown(isDimension(operands[1]) && isDimension(b));
  }
  if (a.isKnown() && b.isKnown()) {
    if (const std::optional<int64_t> number = resultOfNumbers(op, a.factor, b.factor)) return {*number};
  }
  if (op == Op::Equal) {
    const auto isNegative = [](const Size& size) { return size.isKnown() && size.factor < 0; };
    if ((isDimension(a) && isNegative(b)) || (isDimension(b) && isNegative(a))) return {0};
    return a == b ? Size{1} : unknownResult(op, a, b, true);
  }
  // Narrower integers wrap.
  if (result != DType::Int64) return unknown(result == DType::Bool);
  if (op == Op::Add) return plus(a, b);
  if (op == Op::Subtract) return plus(a, product({b, Size{-1}}));
  if (op == Op::Multiply) return product(operands);
  if (op != Op::Divide && op != Op::FloorDivide) return unknown(false);
  const std::optional<Size> exact = b.isKnown() ? exactQuotient(a, b) : std::nullopt;
  return exact ? *exact : unknownResult(op, a, b, isDimension(a) && isDimension(b));
}

std::optional<Sizes> SizeAlgebra::resultOf(Op op, const Attributes& attributes,
                                           const std::vector<Sizes>& operands, const Type& result) {
  if (operands.empty()) return {};
  const Sizes& first = operands[0];
  const int64_t length = std::ssize(first);
  const int64_t count = result.count();
  Sizes elements;
  if (infoOf(op).opClass == OpClass::View) {
    elements = first;
  } else if (op == Op::Prod && result.dtype == DType::Int64) {
    elements = {product(first)};
  } else if (op == Op::Concat || op == Op::Stack) {
    for (const Sizes& part : operands) elements.insert(elements.end(), part.begin(), part.end());
  } else if (op == Op::Take) {
    const int64_t lowest = attributes.flag("no_wrap") ? 0 : -length;
    for (const Size& index : operands[1]) {
      const bool isInside = index.isKnown() && index.factor >= lowest && index.factor < length;
      elements.push_back(isInside ? first[(index.factor + length) % length] : unknown(false));
    }
  } else if (op == Op::Slice && result.rank() == 1) {
    const Progression kept = resolveSlices(attributes, {length})[0];
    for (int64_t i = 0; i < kept.count; ++i) elements.push_back(first[kept.first + i * kept.step]);
  } else if (infoOf(op).opClass == OpClass::Elementwise) {
    for (int64_t i = 0; i < count; ++i) {
      Sizes column;
      for (const Sizes& operand : operands) {
        if (operand.size() != 1 && std::ssize(operand) != count) return {};
        column.push_back(operand[operand.size() == 1 ? 0 : i]);
      }
      elements.push_back(elementOf(op, column, result.dtype));
    }
  }
  return std::ssize(elements) == count ? std::optional(std::move(elements)) : std::nullopt;
}

}  // namespace lz
