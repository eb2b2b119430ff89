// Einstein sums, as a series of batched matrix products.
#include "core/einsum.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/ops/network.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reduction.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz {
namespace {

int64_t positionOf(const Ints& indices, int64_t index) {
  return std::ranges::find(indices, index) - indices.begin();
}
bool contains(const Ints& indices, int64_t index) { return positionOf(indices, index) < std::ssize(indices); }

Ints joined(Ints a, const Ints& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Ints within(Ints indices, const Ints& set) {
  std::erase_if(indices, [&](int64_t index) { return !contains(set, index); });
  return indices;
}

Ints without(Ints indices, const Ints& set) {
  std::erase_if(indices, [&](int64_t index) { return contains(set, index); });
  return indices;
}

// A variable with one distinct index for each axis.
struct Term {
  VARP x;
  Ints indices;

  Ints axesOf(Ints wanted) const {
    for (int64_t& index : wanted) index = positionOf(indices, index);
    return wanted;
  }
  VARP ordered(const Ints& order) const { return order == indices ? x : permute(x, axesOf(order)); }
  void sumAllBut(const Ints& kept) {
    const Ints summed = without(indices, kept);
    if (!summed.empty()) *this = {sum(x, axesOf(summed)), within(indices, kept)};
  }
};

// Takes diagonals, and drops the axes of size 1, which only broadcast.
Term termOf(const VARP& x, const Ints& indices) {
  Term term;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1) continue;
    shape.push_back(x.size(axis));
    term.indices.push_back(indices[axis]);
  }
  term.x = reshape(x, shape);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    const int64_t first = positionOf(term.indices, term.indices[axis]);
    if (first == axis) continue;
    const VARP square = flatten(moveAxis(term.x, axis, first + 1), first, first + 1);
    term.x = slice(square, first, 0, {}, shape[axis] + 1);
    term.indices.erase(term.indices.begin() + axis);
  }
  return term;
}

class Contraction {
 public:
  Contraction(const VARPS& inputs, EinsumEquation equation) : equation_(std::move(equation)) {
    for (size_t i = 0; i < inputs.size(); ++i) terms_.push_back(termOf(inputs[i], equation_.operands[i]));
  }

  VARP result() {
    for (size_t i = 0; i < terms_.size(); ++i) terms_[i].sumAllBut(neededBeside(i, i));
    while (terms_.size() > 1) {
      // The first term joins the one with which it gives the smallest result.
      size_t best = 1;
      for (size_t i = 2; i < terms_.size(); ++i) best = resultSize(i) < resultSize(best) ? i : best;
      terms_[0] = multiply(terms_[0], terms_[best], neededBeside(0, best));
      terms_.erase(terms_.begin() + static_cast<int64_t>(best));
    }
    return reshape(terms_[0].ordered(within(equation_.result, terms_[0].indices)),
                   equation_.shapeOf(equation_.result));
  }

 private:
  Ints neededBeside(size_t first, size_t second) const {
    Ints needed = equation_.result;
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (i != first && i != second) needed = joined(needed, without(terms_[i].indices, needed));
    }
    return needed;
  }

  double resultSize(size_t other) const {
    double size = 1;
    for (const int64_t index :
         within(neededBeside(0, other), joined(terms_[0].indices, terms_[other].indices))) {
      size *= static_cast<double>(equation_.sizes[index]);
    }
    return size;
  }

  int64_t countOf(const Ints& indices) const { return elementCount(equation_.shapeOf(indices)); }

  // A matmul absorbs a swap of rows and columns, so the term's last axis stays last where it can.
  VARP matrices(const Term& term, const Ints& batch, const Ints& rows, const Ints& columns) const {
    const bool swapped = !columns.empty() && contains(rows, term.indices.back());
    const Ints& first = swapped ? columns : rows;
    const Ints& second = swapped ? rows : columns;
    const VARP x = reshape(term.ordered(joined(joined(batch, first), second)),
                           {countOf(batch), countOf(first), countOf(second)});
    return swapped ? transpose(x) : x;
  }

  Term multiply(const Term& a, const Term& b, const Ints& needed) const {
    const Ints shared = within(a.indices, b.indices);
    const Ints batch = within(shared, needed);
    const Ints depth = without(shared, needed);
    const Ints rows = without(a.indices, shared);
    const Ints columns = without(b.indices, shared);
    const Ints indices = joined(joined(batch, rows), columns);
    const VARP left = matrices(a, batch, rows, depth);
    const VARP right = matrices(b, batch, depth, columns);
    return {reshape(depth.empty() ? left * right : matmul(left, right), equation_.shapeOf(indices)), indices};
  }

  EinsumEquation equation_;
  std::vector<Term> terms_;
};

VARPS decomposeEinsum(const VARPS& inputs, const Attributes& attributes) {
  std::vector<Shape> shapes;
  for (const VARP& input : inputs) shapes.push_back(input.shape());
  return {cast(Contraction(inputs, {attributes.text("equation"), shapes}).result(), inputs[0].dtype())};
}

}  // namespace

VARP einsum(std::string_view equation, const VARPS& operands) {
  if (operands.empty()) fail<ShapeError>("einsum: there must be at least one operand");
  DType dtype = operands[0].dtype();
  for (const VARP& operand : operands) dtype = promote(dtype, operand.dtype());
  VARPS wide;
  for (const VARP& operand : operands)
    wide.push_back(cast(operand, isFloating(dtype) ? widened(dtype) : DType::Int64));
  return cast(apply(Op::Einsum, wide, {{"equation", std::string(equation)}}), dtype);
}

RuleRows einsumRules() { return {{Op::Einsum, nullptr, decomposeEinsum}}; }

}  // namespace lz
