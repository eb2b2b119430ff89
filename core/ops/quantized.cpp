#include "core/ops/quantized.hpp"

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz {
namespace {

Types dequantizeTypes(const Signature& in) {
  requireFloating(in[0], "the operand");
  requireSameDType(in[0], in[1]);
  requireSameDType(in[0], in[2]);
  return {{in[0].dtype, broadcastShapes(broadcastShapes(in[0].shape, in[1].shape), in[2].shape)}};
}

Types quantizeTypes(const Signature& in) {
  const double low = in.attributes.real("low");
  const double high = in.attributes.real("high");
  if (!(low <= high)) fail("the lowest code ", low, " must not be above the highest, ", high);
  return dequantizeTypes(in);
}

}  // namespace

OpRows quantizedOps() {
  using enum OpClass;
  return {{Op::Quantize, "quantize", Elementwise, 3, 3, quantizeTypes},
          {Op::Dequantize, "dequantize", Elementwise, 3, 3, dequantizeTypes},
          {Op::IntegerConv, "integerConv", Internal, 6, 8, nullptr, {0b1, 0b1}},
          {Op::IntegerMatMul, "integerMatmul", Internal, 6, 8, nullptr},
          {Op::ByteMaxPool, "byteMaxPool", Internal, 1, 1, nullptr, {0b1, 0b1}}};
}

}  // namespace lz
