// The named places of a module, shared between it and the members that refer to them.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

struct WeightCell {
  WeightCell(std::string name, VARP value, Kind kind, bool persistent)
      : name(std::move(name)), value(std::move(value)), kind(kind), persistent(persistent) {}

  /// Sets `value` and every member that follows it.
  void assign(const VARP& variable);

  std::string name;
  VARP value;
  Kind kind;
  bool persistent;
  /// Threads that share a module may each copy a member.
  std::mutex followersMutex;
  std::vector<VARP*> followers;
};

struct ChildCell {
  std::string name;
  ModulePtr value;
  /// Whether a module is of the class that the member expects. Null if no member refers to the cell.
  bool (*accepts)(const Module*) = nullptr;
};

/// `value` becomes a slot of that kind if it is none, and takes the name if it has none.
std::shared_ptr<WeightCell> makeWeightCell(std::string name, const VARP& value, Kind kind, bool persistent);

/// A new slot with the kind, name and trainability of `original`.
VARP slotLike(const VARP& original, Tensor contents);

/// While `clone` runs on this thread, the cell that stands for `cell` in the clone. Otherwise `cell`.
std::shared_ptr<WeightCell> counterpart(const std::shared_ptr<WeightCell>& cell);
std::shared_ptr<ChildCell> counterpart(const std::shared_ptr<ChildCell>& cell);

}  // namespace lz
