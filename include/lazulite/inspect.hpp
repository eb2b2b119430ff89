// Seeing inside: where the time goes, what a graph looks like, and where a NaN comes from.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lazulite/varp.hpp"

namespace lz {

struct ProfileRow {
  /// Ops that run as one kernel are joined by "+".
  std::string op;
  int64_t calls = 0;
  double seconds = 0;
};

/// Times every kernel that runs in the process, from its construction until `stop` or its end.
class Profiler {
 public:
  /// `byShape` gives an op one row for each of its shapes, as they lie in memory.
  explicit Profiler(bool byShape = false);
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  void stop();
  /// The slowest first.
  std::vector<ProfileRow> rows() const;
  std::string table() const;

  struct Records;

 private:
  std::unique_ptr<Records> records_;
};

/// For its lifetime every op in the process runs unfused, and the first whose result has a NaN throws an
/// `Error` that names it. A step that is stopped in its backward pass may have updated some parameters.
class NanCheck {
 public:
  explicit NanCheck(bool enabled = true);
  ~NanCheck();
  NanCheck(const NanCheck&) = delete;
  NanCheck& operator=(const NanCheck&) = delete;

 private:
  bool previous_;
};

/// The graph under `outputs` in Graphviz's DOT language.
std::string toDot(const VARPS& outputs);

/// `check` is called every few milliseconds, between two kernels or ops, on each thread that computes,
/// differentiates or loads. If it returns true, that call throws `Interrupted`. A step that has begun to
/// write runs to its end.
void setInterruptCheck(std::function<bool()> check);

}  // namespace lz
