// The kernel table's rows for contractions, pooling, resampling and recurrences.
#include "backend/conv/conv.hpp"
#include "backend/decoding/cached_attention.hpp"
#include "backend/gemm/matmul.hpp"
#include "backend/resample/resample.hpp"
#include "backend/sequence/sequence.hpp"
#include "backend/window/pool.hpp"

namespace lz {

KernelRows networkKernels() {
  return {
      {Op::MatMul, makeMatMul},
      {Op::Conv, makeConv},
      {Op::ConvInputGradient, makeConv},
      {Op::ConvWeightGradient, makeConv},
      {Op::MaxPool, makePool},
      {Op::MaxPoolGradient, makePool},
      {Op::AveragePool, makePool},
      {Op::AveragePoolGradient, makePool},
      {Op::Resize, makeResize},
      {Op::ResizeGradient, makeResize},
      {Op::Blend, makeBlend},
      {Op::FusedAttention, makeAttention},
      {Op::AttentionGradient, makeAttention},
      {Op::CachedAttention, makeCachedAttention},
      {Op::FusedRecurrent, makeRecurrent},
      {Op::RecurrentGradient, makeRecurrentGradient},
  };
}

}  // namespace lz
