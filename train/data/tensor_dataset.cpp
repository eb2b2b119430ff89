// A data set whose fields are tensors in memory.
#include <cstring>

#include "core/message.hpp"
#include "lazulite/data.hpp"
#include "train/data/sample_indices.hpp"

namespace lz {

TensorDataset::TensorDataset(std::vector<Tensor> fields) : fields_(std::move(fields)) {
  if (fields_.empty()) fail("TensorDataset: it needs at least one field");
  for (const Tensor& field : fields_) {
    if (!field || field.shape().empty() || field.shape()[0] != fields_[0].shape()[0]) {
      fail<ShapeError>("TensorDataset: the fields need first axes of one size, but have shapes ",
                       fields_[0].shape(), " and ", field.shape());
    }
  }
}

VARPS TensorDataset::batch(std::span<const int64_t> indices) const {
  requireSamples("TensorDataset", indices, size());
  VARPS batch;
  for (const Tensor& field : fields_) {
    Shape shape = field.shape();
    shape[0] = std::ssize(indices);
    Tensor rows(field.dtype(), shape);
    if (rows.bytes() > 0) {
      const size_t rowBytes = rows.bytes() / indices.size();
      const auto* from = static_cast<const std::byte*>(field.data());
      auto* to = static_cast<std::byte*>(rows.mutableData());
      for (size_t i = 0; i < indices.size(); ++i) {
        std::memcpy(to + i * rowBytes, from + indices[i] * rowBytes, rowBytes);
      }
    }
    batch.push_back(constant(std::move(rows)));
  }
  return batch;
}

}  // namespace lz
