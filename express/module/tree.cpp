// Walks over a module and everything below it.
#include "express/module/tree.hpp"

#include <unordered_set>

namespace lz {
namespace {

/// Names may hold dots themselves, as those of a loaded model do, so every child that fits is tried.
template <typename Cell>
Cell* findCell(const Module& root, std::string_view path, const auto& cellsOf, const auto& childrenOf) {
  std::vector<std::pair<const Module*, std::string_view>> pending{{&root, path}};
  while (!pending.empty()) {
    const auto [module, rest] = pending.back();
    pending.pop_back();
    for (const auto& cell : cellsOf(*module)) {
      if (cell->name == rest) return cell.get();
    }
    for (const auto& child : childrenOf(*module)) {
      const size_t length = child->name.size();
      if (child->value && rest.size() > length && rest[length] == '.' && rest.starts_with(child->name)) {
        pending.emplace_back(child->value.get(), rest.substr(length + 1));
      }
    }
  }
  return nullptr;
}

}  // namespace

std::vector<Named<const Module*>> ModuleTree::modules(const Module& root, bool everyPath) {
  std::vector<Named<const Module*>> found;
  std::vector<Named<const Module*>> pending{{"", &root}};
  std::unordered_set<const Module*> seen;
  while (!pending.empty()) {
    Named<const Module*> next = std::move(pending.back());
    pending.pop_back();
    if (!everyPath && !seen.insert(next.value).second) continue;
    const auto& children = next.value->children_;
    for (size_t i = children.size(); i-- > 0;) {
      const ChildCell& child = *children[i];
      if (child.value) pending.push_back({next.name + child.name + ".", child.value.get()});
    }
    found.push_back(std::move(next));
  }
  return found;
}

std::vector<Named<WeightCell*>> ModuleTree::weights(const Module& root, bool recurse) {
  std::vector<Named<WeightCell*>> found;
  const auto owners = recurse ? modules(root, true) : std::vector<Named<const Module*>>{{"", &root}};
  for (const auto& [prefix, module] : owners) {
    for (const Kind kind : {Kind::Parameter, Kind::Buffer}) {
      for (const auto& cell : module->variables_) {
        if (cell->kind == kind && cell->value) found.push_back({prefix + cell->name, cell.get()});
      }
    }
  }
  return found;
}

WeightCell* ModuleTree::findWeight(const Module& root, std::string_view path) {
  return findCell<WeightCell>(
      root, path, [](const Module& module) -> const auto& { return module.variables_; },
      [](const Module& module) -> const auto& { return module.children_; });
}

ChildCell* ModuleTree::findChild(const Module& root, std::string_view path) {
  const auto childrenOf = [](const Module& module) -> const auto& { return module.children_; };
  return findCell<ChildCell>(root, path, childrenOf, childrenOf);
}

}  // namespace lz
