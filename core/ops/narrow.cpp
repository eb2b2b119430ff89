// Shape rules of the ops that read narrow weights.
#include "core/ops/narrow.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

/// Of the weights whose codes are operand `first`.
Shape weightShape(const Signature& in, size_t first) {
  using enum DType;
  const Type& codes = in[first];
  const bool scaled = codes.dtype == Int8 || codes.dtype == UInt8;
  if (!scaled && codes.dtype != BFloat16 && codes.dtype != Float16) {
    fail<TypeError>("the codes are ", codes, " but must be bfloat16, float16, int8 or uint8");
  }
  if (codes.shape.empty() || codes.shape.back() < 1)
    fail<ShapeError>("the codes ", codes, " have no columns");
  if (scaled != (in.size() == first + 2)) fail("integer codes come with scales, and no others do");
  Shape shape = codes.shape;
  shape.back() = narrowColumns(codes);
  if (!scaled) return shape;

  const Type& scales = in[first + 1];
  if (scales.dtype != Float32) fail<TypeError>("the scales are ", scales, " but must be float32");
  if (scales.rank() == 2 && codes.rank() > 2 && isFixed(codes.shape) && isFixed(scales.shape) &&
      codes.count() > 0 && scales.count() > 0 && codes.count() % scales.count() == 0) {
    shape = codes.shape;
    shape[1] *= codes.dtype == UInt8 ? 2 : 1;
    return shape;
  }
  if (scales.rank() != codes.rank() ||
      !std::equal(shape.begin(), shape.end() - 1, scales.shape.begin(),
                  [](int64_t a, int64_t b) { return mayEqual(a, b); }) ||
      scales.shape.back() < 1 || codes.shape.back() % scales.shape.back() != 0) {
    fail<ShapeError>("the scales ", scales, " do not divide the rows of the codes ", codes, " into groups");
  }
  return shape;
}

Shape matrixShape(const Signature& in, size_t first, bool transposed) {
  const Shape shape = weightShape(in, first);
  if (shape.size() != 2) fail<ShapeError>("the codes must be a matrix, not ", in[first]);
  return transposed ? Shape{shape[1], shape[0]} : shape;
}

Types unpackTypes(const Signature& in) {
  return {{DType::Float32, in.attributes.flag("transposed") ? matrixShape(in, 0, true) : weightShape(in, 0)}};
}

/// The first operand times the unpacked others.
Types packedMatMulTypes(const Signature& in) {
  const Shape right = matrixShape(in, 1, in.attributes.flag("transposed"));
  Type result = in[0];
  if (result.dtype != DType::Float32 || result.shape.empty() || !mayEqual(result.shape.back(), right[0])) {
    fail<ShapeError>("the left operand is ", result, " but must be float32 with ", right[0], " columns");
  }
  result.shape.back() = right[1];
  return {result};
}

}  // namespace

OpRows narrowOps() {
  return {{Op::UnpackWeight, "unpackWeight", OpClass::Kernel, 1, 2, unpackTypes},
          {Op::PackedMatMul, "packedMatmul", OpClass::Kernel, 2, 3, packedMatMulTypes}};
}

}  // namespace lz
