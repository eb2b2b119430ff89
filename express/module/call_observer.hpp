// Watches the module calls of one thread.
#pragma once

#include <functional>
#include <utility>

#include "lazulite/module.hpp"

namespace lz {

/// For its lifetime, `observe` gets the outputs of every `forward` on this thread.
class CallObserver {
 public:
  explicit CallObserver(std::function<void(const Module&, const VARPS&)> observe)
      : observe_(std::move(observe)), outer_(std::exchange(current, this)) {}
  ~CallObserver() { current = outer_; }
  CallObserver(const CallObserver&) = delete;
  CallObserver& operator=(const CallObserver&) = delete;

  static void report(const Module& module, const VARPS& outputs) {
    if (current) current->observe_(module, outputs);
  }

 private:
  static inline thread_local CallObserver* current = nullptr;
  std::function<void(const Module&, const VARPS&)> observe_;
  CallObserver* outer_;
};

}  // namespace lz
