// Fills in the attributes that operands supply.
#pragma once

#include <functional>

#include "core/op_table.hpp"
#include "lazulite/tensor.hpp"

namespace lz {

/// `contentsOf` gives an operand's contents, or an empty tensor, for which the attribute holds `kUnknown`.
Attributes supplyAttributes(const Attributes& attributes, std::span<const Type* const> operands,
                            const std::function<Tensor(int operand)>& contentsOf);

}  // namespace lz
