// Tries formulas from the simplest to the most complex.
#include "express/tracing/size_formula.hpp"

#include <algorithm>
#include <numeric>

namespace lz {
namespace {

/// Numbers stay below this, so that the product of two cannot overflow.
constexpr int64_t kLargest = int64_t{1} << 31;
/// The largest `k` in a rounded `size / k`, which is usually a stride or a patch size.
constexpr int64_t kLargestDivisor = 64;

bool isSmall(int64_t number) { return number > -kLargest && number < kLargest; }

/// What the formula scales, in each trace. Empty if that is too large.
Ints termOf(const SizeFormula& formula) {
  Ints term(formula.factors[0]->sizes.size(), 1);
  for (size_t trace = 0; trace < term.size(); ++trace) {
    for (const Dimension* factor : formula.factors) {
      if (!isSmall(factor->sizes[trace]) || !isSmall(term[trace] *= factor->sizes[trace])) return {};
    }
    if (formula.addend) term[trace] += formula.sign * formula.addend->sizes[trace];
  }
  return std::all_of(term.begin(), term.end(), isSmall) ? term : Ints();
}

bool fitIdentity(SizeFormula& /*formula*/, const Ints& term, const Ints& wanted) { return term == wanted; }

bool fitLine(SizeFormula& formula, const Ints& term, const Ints& wanted) {
  const auto low = std::min_element(term.begin(), term.end()) - term.begin();
  const auto high = std::max_element(term.begin(), term.end()) - term.begin();
  const auto isBetween = [&](int64_t each) { return each > term[low] && each < term[high]; };
  if (std::none_of(term.begin(), term.end(), isBetween)) return false;

  const int64_t common = std::gcd(wanted[high] - wanted[low], term[high] - term[low]);
  formula.scale = (wanted[high] - wanted[low]) / common;
  formula.divisor = (term[high] - term[low]) / common;
  if (!isSmall(formula.scale) || !isSmall(formula.divisor)) return false;
  formula.offset = wanted[low] * formula.divisor - term[low] * formula.scale;
  for (size_t trace = 0; trace < term.size(); ++trace) {
    if (wanted[trace] * formula.divisor - term[trace] * formula.scale != formula.offset) return false;
  }
  return true;
}

/// (term + offset) / divisor, rounded down: only where the traces allow one such formula and no other.
bool fitRoundedQuotient(SizeFormula& formula, const Ints& term, const Ints& wanted) {
  int64_t fits = 0;
  for (int64_t divisor = 2; divisor <= kLargestDivisor; ++divisor) {
    int64_t least = INT64_MIN;
    int64_t most = INT64_MAX;
    for (size_t trace = 0; trace < term.size(); ++trace) {
      least = std::max(least, wanted[trace] * divisor - term[trace]);
      most = std::min(most, wanted[trace] * divisor - term[trace] + divisor - 1);
    }
    if (least > most) continue;
    fits += most - least + 1;
    formula.divisor = divisor;
    formula.offset = least;
  }
  return fits == 1;
}

/// Each dimension, each product of two, each sum and difference of two, then each product of three.
std::vector<SizeFormula> termsOver(const std::vector<Dimension>& dimensions) {
  // Products of three grow fast in number, and are in practice over the op's own operands, which come first.
  constexpr size_t kDimensionsInTriples = 8;
  std::vector<SizeFormula> terms;
  terms.reserve(dimensions.size());
  for (const Dimension& a : dimensions) terms.push_back({.factors = {&a}});
  for (size_t j = 0; j < dimensions.size(); ++j) {
    for (size_t i = 0; i <= j; ++i) terms.push_back({.factors = {&dimensions[i], &dimensions[j]}});
  }
  for (size_t j = 0; j < dimensions.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      terms.push_back({.factors = {&dimensions[i]}, .addend = &dimensions[j]});
      terms.push_back({.factors = {&dimensions[i]}, .addend = &dimensions[j], .sign = -1});
    }
  }
  for (size_t k = 0; k < std::min(dimensions.size(), kDimensionsInTriples); ++k) {
    for (size_t j = 0; j <= k; ++j) {
      for (size_t i = 0; i <= j; ++i) {
        terms.push_back({.factors = {&dimensions[i], &dimensions[j], &dimensions[k]}});
      }
    }
  }
  return terms;
}

}  // namespace

std::optional<SizeFormula> solveSize(const Ints& wanted, const std::vector<Dimension>& dimensions) {
  for (const Dimension& dimension : dimensions) {
    if (dimension.sizes == wanted) return SizeFormula{.factors = {&dimension}};
  }
  if (!std::all_of(wanted.begin(), wanted.end(), isSmall)) return std::nullopt;
  const std::vector<SizeFormula> terms = termsOver(dimensions);
  for (const auto fit : {fitIdentity, fitLine, fitRoundedQuotient}) {
    for (SizeFormula formula : terms) {
      const Ints term = termOf(formula);
      if (!term.empty() && fit(formula, term, wanted)) return formula;
    }
  }
  return std::nullopt;
}

}  // namespace lz
