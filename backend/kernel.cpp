// The kernel table, and the two kernels that belong to no family.
#include "backend/kernel.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "backend/inner/kernels.hpp"
#include "backend/integer/kernels.hpp"
#include "backend/narrow/kernels.hpp"
#include "core/message.hpp"
#include "core/ops/custom.hpp"

namespace lz {
namespace {

class IotaKernel : public Kernel {
 public:
  explicit IotaKernel(const KernelRequest& request) : count_(request.outputs[0].count()) {}
  void run(const Buffers& buffers) const override {
    std::iota(buffers.output<int64_t>(), buffers.output<int64_t>() + count_, int64_t{0});
  }

 private:
  int64_t count_;
};

/// A user's function gets copies, since it may keep them while the arena is used again.
class UserKernel : public Kernel {
 public:
  explicit UserKernel(KernelRequest request) : request_(std::move(request)) {}

  void run(const Buffers& buffers) const override {
    const CustomKernelCode& code = customKernelOf(request_.attributes);
    std::vector<Tensor> inputs;
    for (const Type& type : request_.inputs)
      inputs.push_back(Tensor::copyOf(type, buffers.inputs[inputs.size()]));
    const std::vector<Tensor> results = code.compute(inputs);
    if (results.size() != request_.outputs.size()) {
      fail(code.name, ": the kernel gave ", results.size(), " results, but its shape rule ",
           request_.outputs.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].type() != request_.outputs[i]) {
        fail<ShapeError>(code.name, ": result ", i, " is ", results[i].type(), ", but its shape rule gave ",
                         request_.outputs[i]);
      }
      std::copy_n(static_cast<const std::byte*>(results[i].data()), results[i].bytes(),
                  buffers.output<std::byte>(static_cast<int>(i)));
    }
  }

 private:
  KernelRequest request_;
};

KernelRows ownKernels() {
  return {{Op::Iota, makeKernelOf<IotaKernel>}, {Op::CustomKernel, makeKernelOf<UserKernel>}};
}

KernelRows innerPlanKernels() {
  return {
      {Op::Chunked, makeChunkedKernel}, {Op::Banded, makeBandedKernel}, {Op::LiveRows, makeLiveRowsKernel}};
}

}  // namespace

KernelPtr makeKernel(const KernelRequest& request) {
  static const auto table = [] {
    std::array<KernelRow, static_cast<size_t>(Op::Count)> rows{};
    for (const auto family : {ownKernels, innerPlanKernels, tileKernels, networkKernels, arrayKernels,
                              narrowKernels, integerKernels}) {
      for (const KernelRow& row : family()) rows[static_cast<size_t>(row.op)] = row;
    }
    return rows;
  }();
  const auto make = table[static_cast<size_t>(request.op)].make;
  if (make == nullptr) fail(infoOf(request.op).name, " has no kernel");
  return make(request);
}

}  // namespace lz
