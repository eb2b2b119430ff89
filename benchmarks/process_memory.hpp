// How much memory this process holds, and has held.
#pragma once

#include <fstream>
#include <string>

/// Not `getrusage`, whose peak includes that of the process which started this one.
inline double megabytesOf(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != field;) continue;
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

inline double peakMegabytes() { return megabytesOf("VmHWM:"); }
inline double residentMegabytes() { return megabytesOf("VmRSS:"); }
