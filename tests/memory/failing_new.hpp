// Makes `operator new` fail in this program, on every thread.
#pragma once

#include <cstdint>
#include <functional>

namespace lz::test {

/// Calls `work` while all allocations after the first `granted` fail. Returns whether it threw `bad_alloc`.
bool runsOutAfter(int64_t granted, const std::function<void()>& work);

}  // namespace lz::test
