// The code behind an opaque op that a user defined.
#pragma once

#include <functional>

#include "core/op_table.hpp"
#include "lazulite/tensor.hpp"

namespace lz {

struct CustomKernelCode : Extension {
  std::string name;
  std::function<Types(const Types& inputs)> resultTypes;
  std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)> compute;
};

const CustomKernelCode& customKernelOf(const Attributes& attributes);

}  // namespace lz
