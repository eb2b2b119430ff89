// Parses an Einstein sum's equation.
#include "core/einsum.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

constexpr int64_t kLetters = 128;
// The axes under "..." line up at their ends, and the last has the last index.
constexpr int64_t kIndices = kLetters + kMaxRank;

int64_t letterCount(std::string_view term) {
  return std::ssize(term) - (term.find("...") == std::string_view::npos ? 0 : 3);
}

Ints indicesOf(std::string_view term, int64_t ellipsisAxes) {
  const size_t ellipsis = term.find("...");
  Ints indices;
  for (size_t i = 0; i < term.size(); ++i) {
    const char c = term[i];
    if (i == ellipsis) {
      for (int64_t index = kIndices - ellipsisAxes; index < kIndices; ++index) indices.push_back(index);
      i += 2;
    } else if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      indices.push_back(c);
    } else {
      fail<ShapeError>("the term \"", term, R"(" may hold only letters and one "...")");
    }
  }
  return indices;
}

std::string nameOfIndex(int64_t index) {
  return index < kLetters ? std::string{'"', static_cast<char>(index), '"'} : "\"...\"";
}

void joinSizes(const Ints& indices, const Shape& shape, Ints& sizes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t own = shape[axis];
    int64_t& size = sizes[indices[axis]];
    // An axis of size 1 broadcasts against other operands, but not along a diagonal.
    const int64_t first = shape[std::ranges::find(indices, indices[axis]) - indices.begin()];
    if (!mayEqual(own, first) || (own != 1 && size != 1 && !mayEqual(own, size))) {
      fail<ShapeError>("the index ", nameOfIndex(indices[axis]), " has size ", own,
                       " in the operand of shape ", shape, " but size ", mayEqual(own, first) ? size : first,
                       " before");
    }
    if (size == 1 || (size == kFree && own != 1)) size = own;
  }
}

}  // namespace

EinsumEquation::EinsumEquation(std::string_view text, const std::vector<Shape>& shapes) : sizes(kIndices, 1) {
  std::string equation(text);
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(shapes)) {
    fail<ShapeError>("the equation \"", text, "\" needs one term for each of the ", shapes.size(),
                     " operands");
  }
  Ints uses(kIndices);
  int64_t ellipsisAxes = 0;
  for (const Shape& shape : shapes) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    const int64_t spare = std::max<int64_t>(0, std::ssize(shape) - letterCount(term));
    operands.push_back(indicesOf(term, spare));
    if (operands.back().size() != shape.size()) {
      fail<ShapeError>("the term \"", term, "\" does not fit the operand of shape ", shape);
    }
    ellipsisAxes = std::max(ellipsisAxes, spare);
    joinSizes(operands.back(), shape, sizes);
    for (const int64_t index : operands.back()) ++uses[index];
  }

  if (arrow == std::string::npos) {
    result = indicesOf("...", ellipsisAxes);
    for (int64_t index = 0; index < kLetters; ++index) {
      if (uses[index] == 1) result.push_back(index);
    }
    return;
  }
  result = indicesOf(std::string_view(equation).substr(arrow + 2), ellipsisAxes);
  for (const int64_t index : result) {
    if (uses[index] == 0 || std::ranges::count(result, index) > 1) {
      fail<ShapeError>("the index ", nameOfIndex(index),
                       " must occur in an operand, and only once in the result");
    }
  }
}

Shape EinsumEquation::shapeOf(const Ints& indices) const {
  Shape shape;
  for (const int64_t index : indices) shape.push_back(sizes[index]);
  return shape;
}

}  // namespace lz
