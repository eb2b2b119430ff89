// The clock of the C++ benchmarks, and the median of their times.
#pragma once

#include <chrono>
#include <vector>

inline double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double medianOfSorted(const std::vector<double>& times) {
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}
