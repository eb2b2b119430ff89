// Every op. Files store an op by its name in the op table, so a new one goes among its kind. The element-wise
// ones are also taken as ranges, which say what they cost.
#pragma once

#include <cstdint>

namespace lz {

// clang-format off
enum class Op : uint16_t {
  // The graph's own structure
  Slot, Version, Literal, Placeholder, Call, Grad, StopGradient, Pause, Fused, Chunked, Banded, LiveRows,
  // Control flow and user ops
  If, While, Scan, CustomGradient, CustomKernel,
  // Element-wise
  Cast, Negative, Abs, Sign, Floor, Ceil, Round, Trunc, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin, Acos,
  Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Erfc, Sigmoid, Clamp, Gate,
  Add, Subtract, Multiply, Divide, FloorDivide, Remainder, Fmod, Pow, Atan2, Maximum, Minimum,
  Equal, NotEqual, Less, LessEqual, BitwiseAnd, BitwiseOr, BitwiseXor, ShiftLeft, ShiftRight, Where, MulAdd,
  // Reshaping
  ShapeOf, Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Expand, Iota,
  // Reductions
  Sum, Prod, Max, Min, Mean, Variance, Softmax, LogSoftmax,
  // Normalisation
  BatchNorm, Standardize, GroupNorm,
  // Contractions
  MatMul, Conv, ConvInputGradient, ConvWeightGradient, Einsum, Attention, FusedAttention, AttentionGradient, Rotary,
  // Pooling and resampling
  MaxPool, MaxPoolGradient, AveragePool, AveragePoolGradient, Resize, ResizeGradient, GridSample,
  GridSampleGradient, Blend,
  // Movement
  Slice, SliceGradient, PutSlice, Pad, Concat, Stack, Split, Unbind, Tile, Roll, Triangle,
  // Indexing and ordering
  CheckIndex, Take, TakeGradient, Put, Gather, Scatter, Index, IndexPut, ArgMax, ArgSort, Cumulative, LinearScan,
  // Shapes that depend on data
  NonZero, Unique, NonMaxSuppression,
  // Random
  RandomUniform, RandomNormal, RandomPermutation, Dropout,
  // Activations, losses and recurrences
  Activation, CrossEntropy, Ctc, Recurrent, FusedRecurrent, RecurrentGradient,
  // Weights stored in fewer bits
  UnpackWeight, PackedMatMul,
  // Checks and reinterpretation in loaded graphs
  Require, BitCast,
  // Attention over a key-value cache
  CachedAttention,
  // Quantised tensors
  Quantize, Dequantize, IntegerConv, IntegerMatMul, ByteMaxPool,
  Count,
};
// clang-format on

}  // namespace lz
