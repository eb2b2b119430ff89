// The parts of `arrayKernels()`, and what their kernels share.
#pragma once

#include <cstdint>

#include "backend/kernel.hpp"

namespace lz {

KernelRows movementKernels();
KernelRows lookupKernels();
KernelRows gatherKernels();
KernelRows argMaxKernels();
KernelRows sortKernels();
KernelRows scanKernels();
KernelRows randomKernels();
KernelRows ctcKernels();

/// A tensor seen as [outer, size, inner] around one of its axes.
struct AroundAxis {
  AroundAxis(const Attributes& attributes, const Type& type);

  int axis;
  int64_t outer;
  int64_t size;
  int64_t inner;
};

/// Makes `K<T>` for a dtype that `widened` gives.
template <template <typename> class K>
KernelPtr makeForWidened(const KernelRequest& request) {
  const DType dtype = request.inputs[0].dtype;
  if (dtype == DType::Float32) return makeKernelOf<K<float>>(request);
  if (dtype == DType::Float64) return makeKernelOf<K<double>>(request);
  if (dtype == DType::Int64) return makeKernelOf<K<int64_t>>(request);
  return makeKernelOf<K<uint64_t>>(request);
}

/// Calls `visit` with an unsigned integer of `bytes` bytes: all that moving an element needs.
template <typename Visitor>
decltype(auto) visitWord(size_t bytes, const Visitor& visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 4) return visit(uint32_t{});
  return visit(uint64_t{});
}

/// Integers are added and multiplied without a sign, so that they wrap.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

[[noreturn]] void failIndex(std::string_view role, int64_t index, int64_t size);

/// `index` counted from the front of an axis of `size`.
inline int64_t checkedIndex(int64_t index, int64_t size) {
  const int64_t position = index < 0 ? index + size : index;
  if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(size)) failIndex("index", index, size);
  return position;
}

}  // namespace lz
