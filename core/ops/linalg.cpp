// Shape rules of matrix products and Einstein sums.
#include "core/einsum.hpp"
#include "core/message.hpp"
#include "core/ops/network.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

// Choosing the order of the products takes cubic time.
constexpr int kMostEinsumOperands = 128;

Types matMulTypes(const Signature& in) {
  const Shape& a = in[0].shape;
  const Shape& b = in[1].shape;
  if (a.size() < 2 || b.size() < 2) {
    fail<ShapeError>("the operands must be matrices or vectors, but have shapes ", a, " and ", b);
  }
  requireSameDType(in[0], in[1]);
  if (in[0].dtype != DType::Int64) requireWideFloat(in[0], "the left operand");
  const bool transposeA = in.attributes.flag("transpose_a");
  const bool transposeB = in.attributes.flag("transpose_b");
  const int64_t left = a.end()[transposeA ? -2 : -1];
  const int64_t right = b.end()[transposeB ? -1 : -2];
  if (!mayEqual(left, right)) {
    fail<ShapeError>("the left operand has ", left, " columns (shape ", a, transposeA ? ", transposed" : "",
                     ") but the right one has ", right, " rows (shape ", b, transposeB ? ", transposed" : "",
                     ")");
  }
  Shape shape = broadcastShapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  shape.push_back(a.end()[transposeA ? -1 : -2]);
  shape.push_back(b.end()[transposeB ? -2 : -1]);
  return {{in[0].dtype, std::move(shape)}};
}

Types einsumTypes(const Signature& in) {
  if (in[0].dtype != DType::Int64) requireWideFloat(in[0], "the first operand");
  std::vector<Shape> shapes;
  for (const Type* type : in.inputs) {
    requireSameDType(in[0], *type);
    shapes.push_back(type->shape);
  }
  const EinsumEquation equation(in.attributes.text("equation"), shapes);
  return {{in[0].dtype, equation.shapeOf(equation.result)}};
}

}  // namespace

OpRows linalgOps() {
  return {
      {Op::MatMul, "matmul", OpClass::Kernel, 2, 2, matMulTypes},
      {Op::Einsum, "einsum", OpClass::Composite, 1, kMostEinsumOperands, einsumTypes},
  };
}

}  // namespace lz
