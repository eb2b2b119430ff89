// A module's calls, modes, and the registering and finding of its members.
#include "lazulite/module.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/message.hpp"
#include "express/module/call_observer.hpp"
#include "express/module/tree.hpp"

namespace lz {
namespace {

VARP asSlot(const VARP& value, Kind kind) {
  if (!value || value.kind() == kind) return value;
  return kind == Kind::Parameter ? parameter(value.read()) : buffer(value.read());
}

/// Errors show a variable's name, so it follows the variable's path.
void nameVariables(const Module& module, std::string_view path) {
  const auto weights = ModuleTree::weights(module);
  // Backwards, so that a tied variable is left with its first name.
  for (size_t i = weights.size(); i-- > 0;) {
    weights[i].value->value.setName(message(path, ".", weights[i].name));
  }
}

void requireNoCycle(const Module& child, std::string_view path, const auto& isParent) {
  for (const auto& below : ModuleTree::modules(child, false)) {
    if (isParent(*below.value)) fail("the child \"", path, "\" would contain its own parent");
  }
}

class ParameterHolder : public Module {
 public:
  ParameterHolder() : Module("Empty") {}
  LZ_CLONABLE(ParameterHolder)

  VARPS onForward(const VARPS& /*inputs*/) override {
    fail("a module from createEmpty only holds parameters, and cannot be called");
  }
  void hold(std::string name, const VARP& value) { held_.emplace_back(addParameter(std::move(name), value)); }

 private:
  std::vector<Weight> held_;
};

}  // namespace

VARPS Module::forward(const VARPS& inputs) {
  std::optional<ExecutorScope> scope;
  if (executor_) scope.emplace(executor_);
  VARPS outputs = onForward(inputs);
  CallObserver::report(*this, outputs);
  return outputs;
}

VARP Module::forward(const VARP& input) {
  VARPS outputs = forward(VARPS{input});
  if (outputs.size() != 1) {
    fail(type_, " has ", outputs.size(), " outputs: pass forward a list of inputs to get a list of outputs");
  }
  return std::move(outputs[0]);
}

void Module::requireInputs(const VARPS& inputs, size_t least, size_t most) const {
  if (inputs.size() < least || inputs.size() > most) {
    fail(type_, " takes ", least, least == most ? "" : message(" to ", most),
         most == 1 ? " input" : " inputs", ", but got ", inputs.size());
  }
  for (size_t i = 0; i < least; ++i) {
    if (!inputs[i]) fail(type_, ": input ", i, " is an empty variable");
  }
}

void Module::requireFreeName(const std::string& name) const {
  if (name.empty()) fail(type_, ": a parameter, buffer or child needs a name");
  if (ModuleTree::findWeight(*this, name) || ModuleTree::findChild(*this, name)) {
    fail(type_, " already has a member named \"", name, "\": use setParameter or replaceChild to replace it");
  }
}

WeightRegistration Module::addVariable(std::string name, const VARP& value, Kind kind, bool persistent) {
  requireFreeName(name);
  return {variables_.emplace_back(makeWeightCell(std::move(name), value, kind, persistent))};
}

std::shared_ptr<WeightCell> makeWeightCell(std::string name, const VARP& value, Kind kind, bool persistent) {
  const VARP slot = asSlot(value, kind);
  if (slot && slot.name().empty()) slot.setName(name);
  return std::make_shared<WeightCell>(std::move(name), slot, kind, persistent);
}

void ModuleTree::replaceWeights(Module& module, const std::vector<std::string>& oldNames,
                                const std::vector<std::shared_ptr<WeightCell>>& cells) {
  const std::unordered_set<std::string_view> old(oldNames.begin(), oldNames.end());
  std::unordered_set<std::string_view> taken;
  for (const auto& cell : module.variables_) {
    if (old.contains(cell->name)) {
      cell->assign({});
    } else {
      taken.insert(cell->name);
    }
  }
  std::erase_if(module.variables_, [&](const auto& cell) { return old.contains(cell->name); });
  for (const auto& cell : cells) {
    if (cell->name.empty() || !taken.insert(cell->name).second || !module.children_.empty())
      module.requireFreeName(cell->name);
    module.variables_.push_back(cell);
  }
}

WeightRegistration Module::addParameter(std::string name, const VARP& value) {
  return addVariable(std::move(name), value, Kind::Parameter, true);
}

WeightRegistration Module::addBuffer(std::string name, const VARP& value, bool persistent) {
  return addVariable(std::move(name), value, Kind::Buffer, persistent);
}

std::shared_ptr<ChildCell> Module::addChild(std::string name, ModulePtr child) {
  requireFreeName(name);
  if (child) {
    requireNoCycle(*child, name, [&](const Module& below) { return &below == this; });
    nameVariables(*child, name);
    if (child->name_.empty()) child->name_ = name;
  }
  return children_.emplace_back(std::make_shared<ChildCell>(ChildCell{std::move(name), std::move(child)}));
}

void Module::setParameter(std::string_view path, const VARP& value) {
  WeightCell* cell = ModuleTree::findWeight(*this, path);
  if (!cell) fail(type_, " has no parameter or buffer named \"", path, "\"");
  const VARP slot = asSlot(value, cell->kind);
  if (slot && slot.name().empty()) slot.setName(std::string(path));
  cell->assign(slot);
}

void Module::replaceChild(std::string_view path, ModulePtr replacement) {
  ChildCell* cell = ModuleTree::findChild(*this, path);
  if (!cell) fail(type_, " has no child named \"", path, "\"");
  if (replacement) {
    if (cell->accepts && !cell->accepts(replacement.get())) {
      fail<TypeError>("the child \"", path, "\" cannot be a ", replacement->type_,
                      ": its parent keeps it in a member of another class. A Child<> takes any module");
    }
    requireNoCycle(*replacement, path, [&](const Module& below) {
      return std::ranges::any_of(below.children_, [&](const auto& own) { return own.get() == cell; });
    });
    nameVariables(*replacement, path);
    if (replacement->name_.empty()) replacement->name_ = cell->name;
  }
  cell->value = std::move(replacement);
}

bool Module::unregister(std::string_view name) {
  const auto named = [&](const auto& cell) { return cell->name == name; };
  if (const auto found = std::ranges::find_if(variables_, named); found != variables_.end()) {
    (*found)->assign({});
    variables_.erase(found);
    return true;
  }
  if (const auto found = std::ranges::find_if(children_, named); found != children_.end()) {
    (*found)->value = nullptr;
    children_.erase(found);
    return true;
  }
  return false;
}

std::optional<VARP> Module::findVariable(std::string_view path) const {
  const WeightCell* cell = ModuleTree::findWeight(*this, path);
  return cell ? std::optional(cell->value) : std::nullopt;
}

std::optional<ModulePtr> Module::findChild(std::string_view path) const {
  const ChildCell* cell = ModuleTree::findChild(*this, path);
  return cell ? std::optional(cell->value) : std::nullopt;
}

VARP Module::variable(std::string_view path) const {
  VARP found = findVariable(path).value_or(VARP());
  if (!found) fail(type_, " has no parameter or buffer named \"", path, "\"");
  return found;
}

ModulePtr Module::child(std::string_view path) const {
  ModulePtr found = findChild(path).value_or(nullptr);
  if (!found) fail(type_, " has no child named \"", path, "\"");
  return found;
}

std::vector<Named<ModulePtr>> Module::children() const {
  std::vector<Named<ModulePtr>> found;
  for (const auto& cell : children_) {
    if (cell->value) found.push_back({cell->name, cell->value});
  }
  return found;
}

std::vector<Named<ModulePtr>> Module::namedModules() const {
  std::vector<Named<ModulePtr>> found;
  std::unordered_map<const Module*, ModulePtr> owners;
  for (auto& [path, module] : ModuleTree::modules(*this, false)) {
    for (const auto& cell : module->children_) owners.emplace(cell->value.get(), cell->value);
    if (module == this) continue;
    path.pop_back();
    found.push_back({path, owners.at(module)});
  }
  return found;
}

void Module::setIsTraining(bool isTraining, bool recurse) {
  isTraining_ = isTraining;
  if (!recurse) return;
  for (const auto& below : namedModules()) below.value->isTraining_ = isTraining;
}

void Module::clearCache() {
  onClearCache();
  for (const auto& below : namedModules()) below.value->onClearCache();
}

ModulePtr Module::createEmpty(const VARPS& parameters) {
  auto holder = std::make_shared<ParameterHolder>();
  for (size_t i = 0; i < parameters.size(); ++i) {
    std::string name = parameters[i] ? parameters[i].name() : "";
    if (name.empty()) name = std::to_string(i);
    while (holder->findVariable(name)) name += message("_", i);
    holder->hold(std::move(name), parameters[i]);
  }
  return holder;
}

}  // namespace lz
