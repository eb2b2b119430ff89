#include "lazulite/tensor.hpp"

#include <cstring>

#include "core/element_types.hpp"
#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "core/storage.hpp"

namespace lz {
namespace {

[[noreturn]] void failAsEmpty() { fail("the tensor is empty: it was never given a type"); }

}  // namespace

Tensor::Tensor(Type type) : type_(std::move(type)) {
  validateShape(type_.shape, false);
  storage_ = std::make_shared<Storage>(type_.bytes());
}

Tensor::Tensor(Type type, std::shared_ptr<Storage> storage)
    : type_(std::move(type)), storage_(std::move(storage)) {}

Tensor Tensor::zeros(Type type) {
  Tensor tensor(std::move(type));
  std::memset(tensor.storage_->data(), 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::scalar(Scalar value, DType dtype) {
  Tensor tensor(dtype, {});
  const double real = value.real();
  const int64_t integer = value.integer();
  if (isFloating(value.dtype()) || isFloating(dtype)) {
    converter(DType::Float64, dtype)(&real, tensor.storage_->data(), 1);
  } else {
    converter(DType::Int64, dtype)(&integer, tensor.storage_->data(), 1);
  }
  return tensor;
}

Tensor Tensor::copyOf(Type type, const void* data) {
  Tensor tensor(std::move(type));
  if (tensor.bytes() > 0) std::memcpy(tensor.storage_->data(), data, tensor.bytes());
  return tensor;
}

Tensor Tensor::borrow(Type type, const void* data, std::shared_ptr<const void> owner) {
  validateShape(type.shape, false);
  return {std::move(type), std::make_shared<Storage>(data, std::move(owner))};
}

const void* Tensor::data() const {
  if (!storage_) failAsEmpty();
  return storage_->data();
}

void* Tensor::mutableData() {
  if (storage_.use_count() != 1 || !storage_->isWritable()) {
    if (!storage_) failAsEmpty();
    Tensor copy(type_);
    storage_->copyTo(copy.storage_->data(), bytes());
    *this = std::move(copy);
  }
  storage_->willWrite();
  return storage_->data();
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == type_.dtype) return *this;
  Tensor result(dtype, type_.shape);
  converter(type_.dtype, dtype)(data(), result.storage_->data(), count());
  return result;
}

Tensor Tensor::reshaped(Shape shape) const {
  validateShape(shape, false);
  if (elementCount(shape) != count()) {
    fail<ShapeError>(count(), " elements do not fill the shape ", shape, ", which has ", elementCount(shape));
  }
  return {Type{type_.dtype, std::move(shape)}, storage_};
}

void Tensor::requireDType(DType dtype) const {
  if (dtype != type_.dtype) fail<TypeError>("the tensor holds ", type_.dtype, ", not ", dtype);
}

void Tensor::requireOneElement() const {
  if (count() != 1) fail<ShapeError>("item: the shape ", type_.shape, " has ", count(), " elements, not one");
}

}  // namespace lz
