// Fills in the attributes that operands supply.
#pragma once

#include <functional>

#include "core/op_table.hpp"
#include "lazulite/tensor.hpp"

namespace lz {

/// `contentsOf` gives an operand's contents, or an empty tensor, for which the attribute holds `kUnknown`.
Attributes supplyAttributes(const Attributes& attributes, std::span<const Type* const> operands,
                            const std::function<Tensor(int operand)>& contentsOf);

/// Whether an operand has yet to supply this number. A real one is then the integer `kUnknown` too.
bool isUnknown(const Attributes& attributes, std::string_view name);

/// The name of an attribute that may stand beside a list from an operand. It has those entries that are known
/// beforehand and `kUnknown` for the rest, and serves shape rules until the operand can be read.
std::string knownPartOf(std::string_view name);

}  // namespace lz
