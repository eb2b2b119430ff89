// Checks a tensor's strides against its storage, and gathers its elements.
#include "formats/torch/strided_tensors.hpp"

#include <cstring>

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz::torch_reader {
namespace {

/// How many elements lie between the first and the last one, with both.
int64_t spanOf(const StridedPlace& place, int64_t stored) {
  const Shape& shape = place.type.shape;
  int64_t left = place.offset < 0 ? -1 : stored - 1 - place.offset;
  for (size_t axis = 0; axis < shape.size() && left >= 0; ++axis) {
    const int64_t stride = place.strides[axis];
    if (shape[axis] > 1)
      left = stride < 0 || stride > left / (shape[axis] - 1) ? -1 : left - stride * (shape[axis] - 1);
  }
  if (left < 0) fail<FileError>("its elements lie outside its data, which is truncated or damaged");
  return stored - left - place.offset;
}

bool isRowMajor(const StridedPlace& place) {
  const Ints strides = stridesOf(place.type.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (place.type.shape[axis] > 1 && strides[axis] != place.strides[axis]) return false;
  }
  return true;
}

Tensor gathered(const StridedPlace& place, const Tensor& span) {
  Tensor result(place.type);
  const Shape& shape = place.type.shape;
  const size_t size = byteSize(place.type.dtype);
  const auto* from = static_cast<const std::byte*>(span.data());
  auto* to = static_cast<std::byte*>(result.mutableData());
  Ints position(shape.size());
  for (int64_t left = result.count(), at = 0; left > 0; --left, to += size) {
    std::memcpy(to, from + at * size, size);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) {
        at += place.strides[axis];
        break;
      }
      at -= place.strides[axis] * (shape[axis] - 1);
      position[axis] = 0;
    }
  }
  return result;
}

}  // namespace

Tensor StridedTensors::read(const StridedPlace& place) {
  const Type& type = place.type;
  validateShape(type.shape, /*allowFree=*/false);
  if (place.strides.size() != type.shape.size()) fail<FileError>("it needs one stride for each axis");
  if (type.count() == 0) return Tensor(type);
  FileContents& storage = unpacked_[place.entry];
  if (!storage.owner) {
    storage = zip_.read(place.entry);
    bytesLeftToCopy_ += storage.bytes.size();
  }
  const size_t size = byteSize(type.dtype);
  const int64_t count = spanOf(place, static_cast<int64_t>(storage.bytes.size() / size));
  if (isRowMajor(place)) return storage.tensorAt(place.offset * size, type);
  if (type.bytes() > bytesLeftToCopy_)
    fail<FileError>("it repeats its elements far past the size of the file");
  bytesLeftToCopy_ -= type.bytes();
  return gathered(place, storage.tensorAt(place.offset * size, {type.dtype, {count}}));
}

}  // namespace lz::torch_reader
