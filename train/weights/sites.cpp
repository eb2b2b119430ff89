#include "train/weights/sites.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/node.hpp"
#include "express/import/stored_tensors.hpp"
#include "lazulite/nn/layers.hpp"
#include "train/weights/edit.hpp"
#include "train/weights/layer_weights.hpp"

namespace lz {
namespace {

std::string_view withoutSuffix(std::string_view name, std::string_view suffix) {
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name;
}

bool isLayerWeight(const std::string& name) { return name == "weight" || name.ends_with(".weight"); }

std::optional<WeightUse> useIn(const Module& layer) {
  if (dynamic_cast<const Linear*>(&layer)) return WeightUse::Dense;
  if (dynamic_cast<const Embedding*>(&layer)) return WeightUse::Table;
  const auto* convolution = dynamic_cast<const Conv*>(&layer);
  if (!convolution) return std::nullopt;
  return convolution->options().groups == 1 ? WeightUse::Convolution : WeightUse::GroupedConvolution;
}

void addLayerSite(Module& layer, const std::string& prefix, WeightUse use, WeightSites& sites) {
  const VARP weight = layer.findVariable("weight").value_or(VARP());
  const VARP stored = weight ? weight : layer.findVariable(message("weight", kCodesSuffix)).value_or(VARP());
  if (stored)
    sites.push_back({&layer, prefix, "", "weight", {}, stored, use, layerWeight(layer, weight).shape()});
}

/// `turn` counts the ways in which the weight was used before, of `turns` in all.
std::optional<WeightSite> graphSite(const ModelSlot& slot, const UsedWeight& used, size_t turn,
                                    size_t turns) {
  const std::string_view suffix = slot.value.kind() == Kind::Parameter ? "" : kCodesSuffix;
  std::vector<std::string> names{std::string(withoutSuffix(slot.name, suffix))};
  for (const std::string& alias : slot.aliases) names.emplace_back(withoutSuffix(alias, suffix));
  WeightSite site{
      .name = names[0], .stored = slot.value, .use = used.use, .shape = used.shape, .hasOtherUse = turns > 1};
  // A table that is tied to a head has a name for each, in the order of their use.
  if (turns > 1 && names.size() > 1) {
    if (turn >= names.size()) return std::nullopt;
    names = {names[turn]};
  } else if (turn > 0) {
    return std::nullopt;
  } else {
    names.insert(names.end(), slot.nodeNames.begin(), slot.nodeNames.end());
  }
  const auto named = std::ranges::find_if(names, isLayerWeight);
  site.layerPrefix = named == names.end() ? names[0] + "." : withoutSuffix(*named, "weight");
  site.otherNames = std::move(names);
  return site;
}

/// The parameters of two or more axes that meet the data as weights, in whatever way.
VARPS multipliedParameters(const Model& model) {
  const std::vector<Uses> uses = usesOfInputs(model.eval.program, model.eval.inputCount());
  VARPS found;
  for (size_t i = 0; i < model.eval.slots.size(); ++i) {
    const VARP& slot = model.slots[model.eval.slots[i]].value;
    const auto axes = std::ranges::count_if(slot.shape(), [](int64_t size) { return size > 1; });
    if (slot.kind() == Kind::Parameter && uses[model.eval.inputCount() + i].weight && axes > 1)
      found.push_back(slot);
  }
  return found;
}

void addGraphSites(PipelineModule& graph, const std::string& prefix, bool all, WeightSites& sites) {
  const ModuleEdit edit(graph);
  std::vector<UsedWeight> found;
  std::map<const Node*, std::vector<WeightUse>> uses;
  std::vector<UsedWeight> others;
  edit.inspect([&](const VARP& result) {
    if (result.node()->op == Op::UnpackWeight && result.expr().input(0).kind() == Kind::Buffer)
      others.push_back({result.expr().input(0), WeightUse::Other, declaredType(result).shape});
    const UsedWeight used = weightUsedBy(result);
    if (!used.stored || (!all && used.use == WeightUse::GroupedConvolution)) return;
    std::vector<WeightUse>& known = uses[used.stored.node().get()];
    if (std::ranges::count(known, used.use) > 0) return;
    known.push_back(used.use);
    found.push_back(used);
  });
  if (all) {
    for (const VARP& weight : multipliedParameters(graph.model()))
      others.push_back({weight, WeightUse::Other, weight.shape()});
    for (const UsedWeight& other : others) {
      if (uses.try_emplace(other.stored.node().get(), 1, other.use).second) found.push_back(other);
    }
  }
  std::map<const Node*, const ModelSlot*> slots;
  for (const ModelSlot& slot : edit.graphSlots()) slots[slot.value.node().get()] = &slot;
  for (const UsedWeight& used : found) {
    const ModelSlot& slot = *slots.at(used.stored.node().get());
    const std::vector<WeightUse>& ways = uses.at(used.stored.node().get());
    std::optional<WeightSite> site =
        graphSite(slot, used, std::ranges::find(ways, used.use) - ways.begin(), ways.size());
    if (!site || isLoraFactor(slot.name)) continue;
    site->owner = &graph;
    site->ownerPrefix = prefix;
    sites.push_back(std::move(*site));
  }
}

std::string someLayerNames(const WeightSites& sites) {
  constexpr size_t kShown = 20;
  std::set<std::string> seen;
  std::string text;
  for (const WeightSite& site : sites) {
    const std::string path = site.path();
    const std::string end = path.substr(path.rfind('.') + 1);
    if (seen.size() < kShown && seen.insert(end).second)
      text += message(text.empty() ? "\"" : ", \"", end, "\"");
  }
  return text.empty() ? "the model has none" : "the model's layers end in " + text;
}

}  // namespace

bool matchesEnd(const std::string& pattern, const std::string& path) {
  return fnmatch(pattern.c_str(), path.c_str(), 0) == 0 ||
         fnmatch(("*." + pattern).c_str(), path.c_str(), 0) == 0;
}

std::string WeightSite::path() const { return std::string(withoutSuffix(ownerPrefix + layerPrefix, ".")); }

bool WeightSite::matches(const std::string& pattern) const {
  const auto matchesName = [&](const std::string& own) {
    const std::string whole = ownerPrefix + own;
    return matchesEnd(pattern, whole) || matchesEnd(pattern, std::string(withoutSuffix(whole, ".weight")));
  };
  return otherNames.empty() ? matchesName(name) : std::ranges::any_of(otherNames, matchesName);
}

WeightSites weightSites(Module& root, bool all) {
  WeightSites sites;
  const auto visit = [&](Module& module, const std::string& prefix) {
    if (auto* graph = dynamic_cast<PipelineModule*>(&module)) addGraphSites(*graph, prefix, all, sites);
    const std::optional<WeightUse> use = useIn(module);
    if (use && (all || use != WeightUse::GroupedConvolution)) addLayerSite(module, prefix, *use, sites);
  };
  visit(root, "");
  for (const auto& [path, module] : root.namedModules()) visit(*module, path + ".");
  return sites;
}

WeightSites sitesMatching(const WeightSites& sites, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(sites, [&](const WeightSite& site) { return site.matches(pattern); })) continue;
    fail("\"", pattern, "\" matches no layer that can be chosen; ", someLayerNames(sites),
         ". To reach a weight that a module uses directly, trace the module");
  }
  WeightSites chosen;
  for (const WeightSite& site : sites) {
    if (std::ranges::any_of(patterns, [&](const std::string& pattern) { return site.matches(pattern); }))
      chosen.push_back(site);
  }
  return chosen;
}

}  // namespace lz
