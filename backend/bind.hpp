// From a Program that has been through the passes to a Plan.
#pragma once

#include "backend/plan.hpp"

namespace lz {

struct HoistedPlan {
  ValueId value = kNoValue;
  ValueIds sources;
  PlanPtr plan;
  uint64_t recipe = 0;
};

PlanPtr bindKernels(Program program, const std::vector<HoistedPlan>& hoisted, const PlanOptions& options);

}  // namespace lz
