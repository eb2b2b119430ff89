// The families of rules that make up `networkRules`, and what their op functions share.
#pragma once

#include "express/apply.hpp"
#include "express/op_rules.hpp"

namespace lz {

RuleRows linalgRules();
RuleRows convRules();
RuleRows poolRules();

/// The dtype in which kernels work on `dtype`: 16-bit floats are widened.
constexpr DType widened(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16 ? DType::Float32 : dtype;
}

}  // namespace lz
