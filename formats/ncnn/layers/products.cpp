// Converters of matrix products and lookup tables.
#include "core/shape_math.hpp"
#include "formats/ncnn/layer.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/linalg.hpp"

namespace lz::ncnn_reader {
namespace {

VARP innerProduct(Layer& l) {
  const int64_t outputs = l.positive(0);
  const int64_t features = sizeWithin(l.positive(2), {outputs});
  const Tensor contents = l.read({outputs, features}, Coding::Tagged);
  const Tensor offsets = l.flag(1) ? l.read({outputs}, Coding::Plain) : Tensor();
  const Tensor scales = l.flag(8) ? l.read({outputs}, Coding::Plain) : Tensor();
  // The input's scale is passed over.
  if (scales) l.read({1}, Coding::Plain);
  const VARP weight = l.weight("weight", contents, scales);
  const VARP& x = l.input();
  const bool takesRows = dimsOf(x) == 1 || (dimsOf(x) == 2 && mayEqual(extentOf(x, -1), features));
  const VARP rows = takesRows ? x : reshaped(x, {sizeOf(x, 0), features});
  return fusedActivation(l, linear(rows, weight, offsets ? l.weight("bias", offsets) : VARP()));
}

VARP embedded(Layer& l) {
  const Shape shape = {l.positive(1), l.positive(0)};
  if (l.integer(3) != elementCount(shape)) fail<FileError>("its count of weights does not fit ", shape);
  const Tensor contents = l.read(shape, Coding::Tagged);
  const Tensor offsets = l.flag(2) ? l.read({shape[1]}, Coding::Plain) : Tensor();
  const VARP table =
      l.weight("weight", contents, l.choice(18, 3) != 0 ? l.read({1}, Coding::Plain) : Tensor());
  const VARP rows = embedding(cast(flatten(l.input(), 1), DType::Int64), table);
  return offsets ? rows + l.weight("bias", offsets) : rows;
}

/// A Gemm also takes a matrix whose rows are channels.
VARP asMatrix(const VARP& x) { return dimsOf(x) == 3 ? flatten(x, 2) : withDims(x, 2); }

/// The shape of a Gemm's stored addend, if it has one.
std::optional<Shape> addendShape(Layer& l, int64_t rows, int64_t columns) {
  const Shape shapes[] = {{1}, {rows, 1}, {rows, 1}, {rows, columns}, {columns}};
  return l.integer(10) == -1 || !l.flag(6) ? std::nullopt : std::optional(shapes[l.choice(10, 5)]);
}

VARP gemm(Layer& l) {
  l.skip({6, 12, 13, 20, 21, 22});
  const int64_t rows = l.integer(7);
  const int64_t columns = l.integer(8);
  const int64_t depth = l.integer(9);
  const bool flipsA = l.flag(2);
  const bool flipsB = l.flag(3);
  const bool hasScales = l.choice(18, 4) != 0;
  const auto stored = [&](int id, const Shape& shape) {
    return l.flag(id) ? l.read(shape, Coding::Tagged) : Tensor();
  };
  const Tensor storedA = stored(4, flipsA ? Shape{depth, rows} : Shape{rows, depth});
  const Tensor storedB = stored(5, flipsB ? Shape{columns, depth} : Shape{depth, columns});
  const std::optional<Shape> shapeOfC = addendShape(l, rows, columns);
  const Tensor storedC = shapeOfC ? stored(6, *shapeOfC) : Tensor();
  if (hasScales && storedA && flipsA) fail<FileError>("a transposed int8 left operand is not supported");

  size_t next = 0;
  const auto operand = [&](const Tensor& contents, std::string_view role, int64_t scaleCount) {
    if (!contents) return asMatrix(l.input(next++));
    return l.weight(role, contents, hasScales ? l.read({scaleCount}, Coding::Plain) : Tensor());
  };
  const VARP a = operand(storedA, storedB ? "left" : "weight", rows);
  const VARP b = operand(storedB, "weight", 1);
  VARP y = withDims(matmul(flipsA ? transpose(a) : a, flipsB ? transpose(b) : b), 2);
  VARP c = storedC ? l.weight("bias", storedC) : next < l.inputs().size() ? l.input(next) : VARP();
  if (c && !storedC && dimsOf(c) == 1)
    c = mayEqual(extentOf(c, 1), extentOf(y, 2)) ? withDims(c, 2) : withTrailingAxes(c, 1);
  const double beta = l.real(1, 1);
  if (c) y = y + (beta == 1 ? c : c * beta);
  if (l.real(0, 1) != 1) y = y * l.real(0);
  if (l.flag(14)) y = transpose(y);
  return l.flag(11) ? unsqueeze(y, {2}) : y;
}

VARP matrixProduct(Layer& l) {
  const VARP& a = l.input(0);
  const VARP& b = l.input(1);
  const int dims = std::max({dimsOf(a), dimsOf(b), 2});
  const bool flips = l.flag(0) || dimsOf(b) == 1;
  const VARP y = matmul(withDims(a, dims), flips ? transpose(withDims(b, dims)) : withDims(b, dims));
  // A vector leaves no axis behind.
  if (dimsOf(a) == 1) return squeeze(y, {-2});
  return dimsOf(b) == 1 ? squeeze(y, {-1}) : y;
}

VARP contracted(Layer& l) {
  std::string equation = "...";
  for (const int64_t code : l.ints(0)) {
    equation += static_cast<char>(code);
    if (code == ',' || code == '>') equation += "...";
  }
  return withDims(einsum(equation, l.inputs()), 1);
}

}  // namespace

LayerRows productLayers() {
  return {
      {"Einsum", contracted},
      {"Embed", embedded, "an index outside the table is an error"},
      {"Gemm", gemm, "not with weights quantised in blocks"},
      {"InnerProduct", innerProduct},
      {"MatMul", matrixProduct},
  };
}

}  // namespace lz::ncnn_reader
