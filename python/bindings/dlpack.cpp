// Exchanges tensors with other libraries through DLPack.
#include <dlpack/dlpack.h>

#include <cstring>

#include "arrays.hpp"

namespace lz::python {
namespace {

constexpr const char* kCapsuleName = "dltensor";

DLDataType dlpackType(DType dtype) {
  DLDataTypeCode code = isUnsigned(dtype) ? kDLUInt : kDLInt;
  if (isFloating(dtype)) code = dtype == DType::BFloat16 ? kDLBfloat : kDLFloat;
  if (dtype == DType::Bool) code = kDLBool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byteSize(dtype)), 1};
}

DType dtypeOfDlpack(DLDataType given) {
  for (int i = 0; i <= static_cast<int>(DType::Bool); ++i) {
    const DLDataType known = dlpackType(static_cast<DType>(i));
    if (known.code == given.code && known.bits == given.bits && given.lanes == 1)
      return static_cast<DType>(i);
  }
  throw TypeError("the DLPack tensor's dtype is not supported: its elements must be real numbers");
}

/// Copies the longest runs that are contiguous, stepping through the axes before them like an odometer.
void copyStrided(const DLTensor& source, Tensor& target) {
  const auto elementBytes = static_cast<int64_t>(byteSize(target.dtype()));
  int outerRank = source.ndim;
  int64_t run = 1;
  while (outerRank > 0 && (!source.strides || source.strides[outerRank - 1] == run))
    run *= source.shape[--outerRank];

  const char* from = static_cast<const char*>(source.data) + source.byte_offset;
  char* to = static_cast<char*>(target.mutableData());
  Ints position(outerRank);
  for (const char* end = to + target.bytes(); to < end; to += run * elementBytes) {
    int64_t offset = 0;
    for (int axis = 0; axis < outerRank; ++axis) offset += position[axis] * source.strides[axis];
    std::memcpy(to, from + offset * elementBytes, run * elementBytes);
    for (int axis = outerRank - 1; axis >= 0 && ++position[axis] == source.shape[axis]; --axis)
      position[axis] = 0;
  }
}

struct Export {
  Tensor tensor;
  Shape shape;
  Ints strides;
  DLManagedTensor managed;
};

/// A consumer renames the capsule, and then calls the deleter itself.
void deleteIfUnused(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kCapsuleName)) return;
  auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  managed->deleter(managed);
}

}  // namespace

Tensor fromDlpack(py::handle producer) {
  // The capsule keeps its name, so it frees the producer's tensor when it goes.
  const py::object capsule = producer.attr("__dlpack__")();
  const auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  if (!managed) throw py::error_already_set();
  const DLTensor& source = managed->dl_tensor;
  if (source.device.device_type != kDLCPU) throw TypeError("the DLPack tensor is not in the CPU's memory");
  Tensor tensor(dtypeOfDlpack(source.dtype), Shape(source.shape, source.shape + source.ndim));
  copyStrided(source, tensor);
  return tensor;
}

py::capsule toDlpack(Tensor tensor) {
  auto owner = std::make_unique<Export>();
  owner->tensor = std::move(tensor);
  owner->shape = owner->tensor.shape();
  owner->strides.assign(owner->shape.size(), 1);
  for (size_t axis = owner->shape.size(); axis-- > 1;) {
    owner->strides[axis - 1] = owner->strides[axis] * owner->shape[axis];
  }
  // Consumers may write, so they get memory that the variable does not share.
  owner->managed = {.dl_tensor = {owner->tensor.mutableData(),
                                  {kDLCPU, 0},
                                  static_cast<int32_t>(owner->shape.size()),
                                  dlpackType(owner->tensor.dtype()),
                                  owner->shape.data(),
                                  owner->strides.data(),
                                  0},
                    .manager_ctx = owner.get(),
                    .deleter = [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  return py::capsule(&owner.release()->managed, kCapsuleName, deleteIfUnused);
}

}  // namespace lz::python
