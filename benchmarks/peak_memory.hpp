// The most memory that this process has held.
#pragma once

#include <fstream>
#include <string>

/// Not `getrusage`, whose peak includes that of the process which started this one.
inline double peakMegabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}
