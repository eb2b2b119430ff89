// Matmuls and convolutions that run on oneDNN.
#pragma once

#include "backend/kernel.hpp"

namespace lz {

struct ConvShape;

/// Whether this CPU has bfloat16 instructions that oneDNN uses, and whether they are those of a matrix unit.
bool oneDnnHasBFloat16();
bool oneDnnHasBFloat16Tiles();

/// Both take float32 operands, and give null where oneDNN has no optimised kernel. The matmul always rounds
/// them to bfloat16.
KernelPtr makeOneDnnMatMul(const KernelRequest& request);
KernelPtr makeOneDnnConv(const KernelRequest& request, const ConvShape& shape,
                         Precision precision = Precision::Float32);

}  // namespace lz
