// What each row of the op tests is put through.
#pragma once

#include <string>
#include <vector>

#include "tests/ops/op_case.hpp"

namespace lz::test {

/// Returns what is wrong, one line each. It compares
/// - the results with the reference: as values, as formulas over a free axis, and in float64;
/// - the gradients with finite differences of the reference, and nested ones with those of the gradients;
/// - the optimised plan on three threads with the plan in which every op is its own kernel, on one.
std::vector<std::string> faultsOf(const OpCase& row);

/// Prints how long each row whose name contains `filter` takes, alone and with its gradients.
void printTimes(const std::string& filter);

}  // namespace lz::test
