// Converters of matrix products and other contractions.
#include <algorithm>

#include "formats/torch/converter_table.hpp"
#include "lazulite/ops/linalg.hpp"

namespace lz::torch_reader {
namespace {

/// `beta` times the first argument plus `alpha` times the product.
VARP addedTo(const Call& n, VARP product) {
  if (n.real("alpha", 1) != 1) product = product * n.as("alpha", product.dtype());
  if (n.real("beta", 1) == 0) return product;
  return product + (n.real("beta", 1) == 1 ? n.self() : n.self() * n.as("beta", product.dtype()));
}

VARP outerProduct(const VARP& a, const VARP& b) { return unsqueeze(a, {1}) * b; }

VARP contractedAlong(const Call& n) {
  const VARP a = n.self();
  const VARP b = n.tensor(1);
  const Ints ofFirst = normalizeAxes(n.ints(2), a.rank());
  const Ints ofSecond = normalizeAxes(n.ints(3), b.rank());
  const std::string first = std::string("abcdefghijklmnop").substr(0, a.rank());
  std::string second = std::string("ABCDEFGHIJKLMNOP").substr(0, b.rank());
  for (size_t i = 0; i < ofFirst.size(); ++i) second[ofSecond.at(i)] = first[ofFirst[i]];
  const std::string both = first + second;
  std::string result = both;
  std::erase_if(result, [&](char letter) { return std::ranges::count(both, letter) > 1; });
  return einsum(message(first, ",", second, "->", result), {a, b});
}

VARP bilinearForm(const Call& n) {
  const VARP product = einsum("...i,oij,...j->...o", {n.self(), n.tensor(2), n.tensor(1)});
  return n.has(3) ? product + n.tensor(3) : product;
}

VARP tripleProduct(const Call& n) {
  const auto factor = [&](int i) { return unsqueeze(n.tensor(i), n.ints(3 + i)); };
  return sum(factor(0) * factor(1) * factor(2), n.ints(6));
}

VARP crossProduct(const Call& n) {
  const Shape shape = declaredType(n.self()).shape;
  const bool isLast = n.node->op == "aten::linalg_cross";
  const int64_t axis = n.integer("dim", isLast ? -1 : std::ranges::find(shape, 3) - shape.begin());
  const auto turned = [&](int operand, int64_t steps) { return roll(n.tensor(operand), {-steps}, {axis}); };
  return turned(0, 1) * turned(1, 2) - turned(0, 2) * turned(1, 1);
}

VARP allDistances(const Call& n) {
  return vectorNorm(unsqueeze(n.self(), {-2}) - unsqueeze(n.tensor(1), {-3}), n.real("p", 2), {-1});
}

}  // namespace

ConverterRows productConverters() {
  return {
      {"matmul linalg_matmul mm bmm mv dot vdot",
       [](const Call& n) { return matmul(n.self(), n.tensor(1)); }},
      {"linear", [](const Call& n) { return linear(n.self(), n.tensor(1), n.optional("bias")); }},
      {"addmm baddbmm addmv", [](const Call& n) { return addedTo(n, matmul(n.tensor(1), n.tensor(2))); }},
      {"addbmm", [](const Call& n) { return addedTo(n, sum(matmul(n.tensor(1), n.tensor(2)), {0})); }},
      {"addr", [](const Call& n) { return addedTo(n, outerProduct(n.tensor(1), n.tensor(2))); }},
      {"outer ger", [](const Call& n) { return outerProduct(n.self(), n.tensor(1)); }},
      {"linalg_vecdot", [](const Call& n) { return sum(n.self() * n.tensor(1), {n.integer("dim", -1)}); }},
      {"einsum", [](const Call& n) { return einsum(n.text(0), n.tensors(1)); }},
      {"tensordot", contractedAlong},
      {"bilinear", bilinearForm},
      {"_trilinear", tripleProduct},
      {"cross linalg_cross", crossProduct},
      {"cdist _cdist_forward", allDistances},
      {"pairwise_distance",
       [](const Call& n) {
         return vectorNorm(n.self() - n.tensor(1) + n.real("eps", 1e-6), n.real("p", 2), {-1},
                           n.flag("keepdim"));
       }},
  };
}

}  // namespace lz::torch_reader
