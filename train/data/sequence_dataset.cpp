// A data set of samples of different lengths, padded batch by batch.
#include <cstring>

#include "core/shape_math.hpp"
#include "lazulite/data.hpp"
#include "train/data/sample_indices.hpp"

namespace lz {
namespace {

int64_t lengthOf(const Tensor& sample) { return sample.shape().empty() ? 1 : sample.shape()[0]; }

Tensor padded(const std::vector<Tensor>& field, std::span<const int64_t> indices, int64_t multiple,
              Scalar value) {
  Shape shape = field[0].shape();
  if (!shape.empty()) {
    int64_t longest = 0;
    for (const int64_t index : indices) longest = std::max(longest, lengthOf(field[index]));
    shape[0] = roundUp(longest, multiple);
  }
  const size_t width = byteSize(field[0].dtype());
  const size_t rowBytes = elementCount(shape) * width;
  shape.insert(shape.begin(), std::ssize(indices));
  Tensor rows(field[0].dtype(), shape);
  const Tensor filler = Tensor::scalar(value, rows.dtype());
  auto* row = static_cast<std::byte*>(rows.mutableData());
  for (const int64_t index : indices) {
    const Tensor& sample = field[index];
    std::copy_n(static_cast<const std::byte*>(sample.data()), sample.bytes(), row);
    for (size_t at = sample.bytes(); at < rowBytes; at += width) std::memcpy(row + at, filler.data(), width);
    row += rowBytes;
  }
  return rows;
}

Tensor maskOf(const std::vector<Tensor>& field, std::span<const int64_t> indices, int64_t length) {
  Tensor mask = Tensor::zeros({DType::Int64, {std::ssize(indices), length}});
  int64_t* rows = mask.mutableValues<int64_t>().data();
  for (size_t i = 0; i < indices.size(); ++i) std::fill_n(rows + i * length, lengthOf(field[indices[i]]), 1);
  return mask;
}

}  // namespace

SequenceDataset::SequenceDataset(std::vector<std::vector<Tensor>> fields, Padding padding)
    : fields_(std::move(fields)), padding_(std::move(padding)) {
  if (fields_.empty() || fields_[0].empty())
    fail("SequenceDataset: it needs at least one field and one sample");
  if (fields_[0][0].shape().empty()) fail<ShapeError>("SequenceDataset: the first field must hold sequences");
  if (padding_.multiple < 1)
    fail("SequenceDataset: the multiple must be at least 1, not ", padding_.multiple);
  if (padding_.values.size() > fields_.size()) {
    fail("SequenceDataset: ", padding_.values.size(), " padding values were given for ", fields_.size(),
         " fields");
  }
  padding_.values.resize(fields_.size(), 0);
  for (size_t f = 0; f < fields_.size(); ++f) {
    const std::vector<Tensor>& field = fields_[f];
    if (field.size() != fields_[0].size()) {
      fail<ShapeError>("SequenceDataset: field ", f, " has ", field.size(), " samples, but field 0 has ",
                       fields_[0].size());
    }
    Type expected = field[0].type();
    if (expected.rank() > 0) expected.shape[0] = kFree;
    for (size_t i = 0; i < field.size(); ++i) {
      if (field[i] && expected.accepts(field[i].type())) continue;
      fail<ShapeError>("SequenceDataset: sample ", i, " of field ", f, " is ", field[i].type(),
                       ", but the first is ", expected);
    }
  }
}

VARPS SequenceDataset::batch(std::span<const int64_t> indices) const {
  requireSamples("SequenceDataset", indices, size());
  VARPS batch;
  for (size_t f = 0; f < fields_.size(); ++f) {
    batch.push_back(constant(padded(fields_[f], indices, padding_.multiple, padding_.values[f])));
    if (f == 0 && padding_.mask) batch.push_back(constant(maskOf(fields_[0], indices, batch[0].size(1))));
  }
  return batch;
}

Ints SequenceDataset::lengths() const {
  Ints lengths;
  for (const Tensor& sample : fields_[0]) lengths.push_back(lengthOf(sample));
  return lengths;
}

}  // namespace lz
