// Choosing parameters by a pattern over their names.
#include <fnmatch.h>

#include <algorithm>
#include <unordered_map>

#include "express/model.hpp"
#include "express/module/tree.hpp"
#include "lazulite/adapt.hpp"

namespace lz {

std::vector<ParameterNames> parameterNames(const Module& module) {
  std::vector<ParameterNames> found;
  std::unordered_map<const Node*, size_t> positions;
  for (const auto& [path, cell] : ModuleTree::weights(module)) {
    if (cell->kind != Kind::Parameter) continue;
    const auto [entry, isNew] = positions.emplace(cell->value.node().get(), found.size());
    if (isNew) found.push_back({.path = path, .value = cell->value});
    found[entry->second].names.push_back(path);
  }
  for (const ModelSlot& slot : slotsOf(module)) {
    const auto position = positions.find(slot.value.node().get());
    if (position == positions.end()) continue;
    std::vector<std::string>& names = found[position->second].names;
    names.insert(names.end(), slot.nodeNames.begin(), slot.nodeNames.end());
  }
  return found;
}

NamedVariables findParameters(const Module& module, const std::string& pattern) {
  const auto matches = [&](const std::string& name) {
    return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  };
  NamedVariables found;
  for (const auto& [path, value, names] : parameterNames(module)) {
    if (std::ranges::any_of(names, matches)) found.push_back({path, value});
  }
  return found;
}

}  // namespace lz
