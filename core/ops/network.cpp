// The op table's rows for contractions, pooling, resampling and recurrences.
#include "core/ops/network.hpp"

#include "core/message.hpp"

namespace lz {

void requireWideFloat(const Type& type, std::string_view role) {
  requireFloating(type, role);
  if (type.dtype != DType::Float32 && type.dtype != DType::Float64) {
    fail<TypeError>(role, " must be float32 or float64, but is ", type.dtype);
  }
}

void requireType(const Type& type, const Type& expected, std::string_view role) {
  if (type.dtype != expected.dtype)
    fail<TypeError>(role, " must be ", expected.dtype, ", but is ", type.dtype);
  if (!expected.accepts(type)) {
    fail<ShapeError>(role, " must have shape ", expected.shape, ", but has shape ", type.shape);
  }
}

OpRows networkOps() {
  OpRows rows;
  for (const auto family : {linalgOps, convOps, poolOps, resampleOps, attentionOps, recurrentOps}) {
    for (const OpInfo& row : family()) rows.push_back(row);
  }
  return rows;
}

}  // namespace lz
