// Listing, loading, freezing and converting a module's parameters and buffers.
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "core/message.hpp"
#include "express/module/tree.hpp"
#include "lazulite/adapt.hpp"

namespace lz {
namespace {

const Node* identity(const VARP& slot) { return slot.node().get(); }

NamedVariables distinctVariables(const Module& module, Kind kind, bool recurse) {
  NamedVariables found;
  std::unordered_set<const Node*> seen;
  for (auto& [path, cell] : ModuleTree::weights(module, recurse)) {
    if (cell->kind == kind && seen.insert(identity(cell->value)).second) {
      found.push_back({std::move(path), cell->value});
    }
  }
  return found;
}

/// Checks every tensor before it writes the first.
class PendingLoad {
 public:
  void add(const std::string& name, const VARP& slot, const Tensor& given) {
    if (!given) fail("loadParameters: the tensor for \"", name, "\" is empty");
    const Type type = slot.type();
    if (given.shape() != type.shape) {
      fail<ShapeError>("loadParameters: \"", name, "\" has shape ", type.shape, " but the given tensor has ",
                       given.shape());
    }
    if (given.dtype() != type.dtype && !(isFloating(given.dtype()) && isFloating(type.dtype))) {
      fail<TypeError>("loadParameters: \"", name, "\" is ", type.dtype, " but the given tensor is ",
                      given.dtype());
    }
    const Tensor contents = given.to(type.dtype);
    const auto [entry, isNew] = writes_.try_emplace(identity(slot), Write{name, slot, contents});
    const Tensor& first = entry->second.contents;
    if (!isNew && first.data() != contents.data() &&
        std::memcmp(first.data(), contents.data(), contents.bytes()) != 0) {
      fail("loadParameters: \"", entry->second.name, "\" and \"", name,
           "\" are tied, but the given tensors differ");
    }
  }
  bool covers(const VARP& slot) const { return writes_.contains(identity(slot)); }
  void commit() const {
    for (const auto& [node, write] : writes_) write.slot.write(write.contents);
  }

 private:
  struct Write {
    std::string name;
    VARP slot;
    Tensor contents;
  };
  std::unordered_map<const Node*, Write> writes_;
};

std::string listNames(std::string_view label, const std::vector<std::string>& names) {
  constexpr size_t kShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    text += message(i == 0 ? label : ", ", "\"", names[i], "\"");
  }
  if (names.size() > kShown) text += message(" and ", names.size() - kShown, " more");
  return text;
}

void setTrainable(const Module& module, const std::string& pattern, bool trainable) {
  const NamedVariables matched = findParameters(module, pattern);
  for (const Named<VARP>& parameter : matched) parameter.value.setRequiresGrad(trainable);
  if (matched.empty() && pattern != "*") {
    fail("no parameter of ", module.type(), " matches \"", pattern, "\"; a whole child is \"name.*\"");
  }
}

}  // namespace

NamedVariables Module::namedParameters(bool recurse) const {
  return distinctVariables(*this, Kind::Parameter, recurse);
}

NamedVariables Module::namedBuffers(bool recurse) const {
  return distinctVariables(*this, Kind::Buffer, recurse);
}

VARPS Module::parameters() const {
  VARPS found;
  for (auto& named : namedParameters()) found.push_back(std::move(named.value));
  return found;
}

NamedVariables Module::namedState() const {
  NamedVariables found;
  for (auto& [path, cell] : ModuleTree::weights(*this)) {
    if (cell->persistent) found.push_back({std::move(path), cell->value});
  }
  return found;
}

TensorMap Module::stateDict() const {
  TensorMap state;
  for (const auto& [path, slot] : namedState()) state.emplace(path, slot.read());
  return state;
}

ModuleInfo Module::info() const {
  ModuleInfo info;
  for (const VARP& slot : parameters()) {
    info.parameterCount += slot.count();
    if (slot.requiresGrad()) info.trainableCount += slot.count();
    info.bytes += static_cast<int64_t>(slot.type().bytes());
  }
  for (const auto& named : namedBuffers()) info.bytes += static_cast<int64_t>(named.value.type().bytes());
  return info;
}

void Module::loadParameters(const VARPS& values) {
  const NamedVariables slots = namedParameters();
  if (values.size() != slots.size()) {
    fail("loadParameters: ", type_, " has ", slots.size(), " parameters, but ", values.size(), " were given");
  }
  PendingLoad load;
  for (size_t i = 0; i < slots.size(); ++i) {
    load.add(slots[i].name, slots[i].value, values[i] ? values[i].read() : Tensor());
  }
  load.commit();
}

LoadReport Module::loadParameters(const TensorMap& values, bool strict) {
  const NamedVariables slots = namedState();
  PendingLoad load;
  std::unordered_set<std::string_view> known;
  for (const auto& [path, slot] : slots) {
    known.insert(path);
    if (const auto given = values.find(path); given != values.end()) load.add(path, slot, given->second);
  }
  LoadReport report;
  for (const auto& [path, slot] : slots) {
    if (!load.covers(slot)) report.missing.push_back(path);
  }
  for (const auto& [path, tensor] : values) {
    // PyTorch's batch norms store a counter that no computation with a momentum reads.
    if (!known.contains(path) && !path.ends_with("num_batches_tracked")) report.unexpected.push_back(path);
  }
  if (strict && !(report.missing.empty() && report.unexpected.empty())) {
    fail("loadParameters: the names do not match those of ", type_, listNames("; missing: ", report.missing),
         listNames("; unexpected: ", report.unexpected), ". Turn strict off to load the rest");
  }
  load.commit();
  return report;
}

void Module::freeze(const std::string& pattern) { setTrainable(*this, pattern, false); }

void Module::unfreeze(const std::string& pattern) { setTrainable(*this, pattern, true); }

void Module::convertTo(DType dtype) {
  if (!isFloating(dtype)) fail<TypeError>("convertTo: ", dtype, " is not a floating dtype");
  std::unordered_map<std::shared_ptr<Node>, VARP> converted;
  for (const auto& [path, cell] : ModuleTree::weights(*this)) {
    const VARP old = cell->value;
    if (!isFloating(old.dtype()) || old.dtype() == dtype) continue;
    VARP& slot = converted[old.node()];
    if (!slot) slot = slotLike(old, old.read().to(dtype));
    cell->assign(slot);
  }
}

}  // namespace lz
