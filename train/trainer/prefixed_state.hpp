// Keeps several states apart in one map of tensors, by the starts of their names.
#pragma once

#include "lazulite/module.hpp"

namespace lz {

inline void addUnder(const std::string& prefix, const TensorMap& part, TensorMap& whole) {
  for (const auto& [name, tensor] : part) whole[prefix + name] = tensor;
}

inline TensorMap partUnder(const std::string& prefix, const TensorMap& whole) {
  TensorMap part;
  for (auto at = whole.lower_bound(prefix); at != whole.end() && at->first.starts_with(prefix); ++at) {
    part[at->first.substr(prefix.size())] = at->second;
  }
  return part;
}

/// The module's buffers and trainable parameters: all that training changes.
inline TensorMap changingStateOf(const Module& model) {
  TensorMap state;
  for (const auto& [name, slot] : model.namedState()) {
    if (slot.kind() != Kind::Parameter || slot.requiresGrad()) state[name] = slot.read();
  }
  return state;
}

}  // namespace lz
