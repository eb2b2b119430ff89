// Calls a module that no longer changes. A recorded one goes straight to its plan, without building a graph.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/hash.hpp"
#include "lazulite/buffers.hpp"
#include "lazulite/module.hpp"

namespace lz {

/// Any number of threads may call it at once.
class RepeatedCall {
 public:
  explicit RepeatedCall(ModulePtr module) : module_(std::move(module)) {}

  std::vector<Tensor> run(const VARPS& inputs) const;
  void run(const std::vector<InputBuffer>& inputs, const std::vector<OutputBuffer>& outputs) const;

 private:
  struct Shortcut;
  using ShortcutPtr = std::shared_ptr<const Shortcut>;

  /// With `outputs` the inputs are the caller's memory, and nothing is returned.
  std::vector<Tensor> call(const std::vector<Tensor>& inputs, const std::vector<OutputBuffer>* outputs) const;
  /// Null if each call has to build its graph.
  ShortcutPtr shortcutFor(const std::vector<Tensor>& inputs, Precision precision) const;

  ModulePtr module_;
  /// By the inputs' types and the precision. Guarded by the plans lock.
  mutable std::unordered_map<Digest, ShortcutPtr, DigestHash> shortcuts_;
};

}  // namespace lz
