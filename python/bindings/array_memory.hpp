// The memory of an array, held through the buffer protocol.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "lazulite/shape.hpp"

namespace lz::python {

/// False unless the object offers row-major elements of a known type. Made and destroyed with the GIL.
class ArrayMemory {
 public:
  enum class Access : uint8_t { Read, Write };

  ArrayMemory(pybind11::handle object, Access access) {
    const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (access == Access::Write ? PyBUF_WRITABLE : 0);
    isHeld_ = PyObject_GetBuffer(object.ptr(), &view_, flags) == 0;
    if (!isHeld_) {
      PyErr_Clear();
    } else if (const std::optional<DType> dtype = dtypeOfFormat(view_.format, view_.itemsize)) {
      type_ = {*dtype, Shape(view_.shape, view_.shape + view_.ndim)};
      isKnown_ = true;
    }
  }
  ~ArrayMemory() {
    if (isHeld_) PyBuffer_Release(&view_);
  }
  ArrayMemory(const ArrayMemory&) = delete;
  ArrayMemory& operator=(const ArrayMemory&) = delete;

  explicit operator bool() const { return isKnown_; }
  const Type& type() const { return type_; }
  void* data() const { return view_.buf; }

 private:
  /// From a format of the `struct` module, in the machine's byte order.
  static std::optional<DType> dtypeOfFormat(std::string_view format, size_t size) {
    using enum DType;
    static constexpr std::pair<DType, std::string_view> kCodes[] = {
        {Float32, "f"}, {Float64, "d"}, {Float16, "e"}, {Int64, "lq"}, {Int32, "il"}, {Int16, "h"},
        {Int8, "b"},    {UInt64, "LQ"}, {UInt32, "IL"}, {UInt16, "H"}, {UInt8, "B"},  {Bool, "?"},
    };
    if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<'))
      format.remove_prefix(1);
    for (const auto& [dtype, codes] : kCodes) {
      if (format.size() == 1 && codes.find(format) != std::string_view::npos && byteSize(dtype) == size)
        return dtype;
    }
    return std::nullopt;
  }

  Py_buffer view_{};
  Type type_;
  bool isHeld_ = false;
  bool isKnown_ = false;
};

}  // namespace lz::python
