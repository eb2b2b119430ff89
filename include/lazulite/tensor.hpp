// Computed data: a dense row-major array with value semantics.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "lazulite/shape.hpp"

namespace lz {

class Storage;

/// Copies are cheap and share memory until one of them is written.
class Tensor {
 public:
  Tensor() = default;
  /// The elements are uninitialised.
  explicit Tensor(Type type);
  Tensor(DType dtype, Shape shape) : Tensor(Type{dtype, std::move(shape)}) {}
  Tensor(Type type, std::shared_ptr<Storage> storage);

  static Tensor zeros(Type type);
  static Tensor scalar(Scalar value, DType dtype);
  static Tensor copyOf(Type type, const void* data);
  /// Reads `data` where it lies, for as long as `owner` lives. The data must never change.
  static Tensor borrow(Type type, const void* data, std::shared_ptr<const void> owner);
  template <typename T>
  static Tensor from(const std::vector<T>& values, Shape shape) {
    Tensor tensor(dtypeOf<T>(), {static_cast<int64_t>(values.size())});
    std::copy(values.begin(), values.end(), tensor.mutableValues<T>().begin());
    return tensor.reshaped(std::move(shape));
  }

  explicit operator bool() const { return storage_ != nullptr; }
  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t count() const { return type_.count(); }
  size_t bytes() const { return type_.bytes(); }

  const void* data() const;
  /// Takes a private copy first if the memory is shared. Valid until this tensor is next copied.
  void* mutableData();
  /// `T` must be the tensor's own element type.
  template <typename T>
  std::span<const T> values() const {
    requireDType(dtypeOf<T>());
    return {static_cast<const T*>(data()), static_cast<size_t>(count())};
  }
  template <typename T>
  std::span<T> mutableValues() {
    requireDType(dtypeOf<T>());
    return {static_cast<T*>(mutableData()), static_cast<size_t>(count())};
  }
  /// The elements, converted to `T`.
  template <typename T>
  std::vector<T> toVector() const {
    const Tensor converted = to(dtypeOf<T>());
    const std::span<const T> all = converted.values<T>();
    return {all.begin(), all.end()};
  }
  /// The only element, converted to `T`.
  template <typename T>
  T item() const {
    requireOneElement();
    return to(dtypeOf<T>()).template values<T>()[0];
  }

  Tensor to(DType dtype) const;
  Tensor reshaped(Shape shape) const;
  const std::shared_ptr<Storage>& storage() const { return storage_; }

 private:
  void requireDType(DType dtype) const;
  void requireOneElement() const;

  Type type_;
  std::shared_ptr<Storage> storage_;
};

}  // namespace lz
