#include "backend/mixed_precision.hpp"

#include <cstdlib>
#include <string_view>

#include "backend/gemm/bfloat16.hpp"
#include "backend/onednn/primitives.hpp"

namespace lz {

BFloat16Unit bfloat16UnitFor(const KernelRequest& request, int64_t channels) {
  // Narrower products wait for memory, and rounding their operands is one more pass over it.
  constexpr int64_t kLeastChannels = 48;
  if (request.precision != Precision::BFloat16 || request.outputs[0].dtype != DType::Float32 ||
      channels < kLeastChannels) {
    return BFloat16Unit::None;
  }
  const char* emulates = std::getenv("LAZULITE_EMULATE_BF16");
  if (emulates != nullptr && std::string_view(emulates) == "1") return BFloat16Unit::Ours;
  if (oneDnnHasBFloat16Tiles()) return BFloat16Unit::OneDnnTiles;
  if (hasBFloat16DotProduct()) return BFloat16Unit::Ours;
  return oneDnnHasBFloat16() ? BFloat16Unit::OneDnnVectors : BFloat16Unit::None;
}

}  // namespace lz
