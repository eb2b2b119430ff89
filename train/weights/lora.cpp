// Adds, merges and removes adapters.
#include "lazulite/lora.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "express/graph/node.hpp"
#include "lazulite/adapt.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/random.hpp"
#include "train/weights/adapters.hpp"
#include "train/weights/edit.hpp"
#include "train/weights/narrowing.hpp"

namespace lz {
namespace {

std::optional<Adapter> adapterAt(const WeightSite& site) {
  return Adapter::find(*site.owner, site.layerPrefix, site.use);
}

WeightSites adaptedSites(Module& model, std::optional<bool> merged = {}) {
  WeightSites sites = weightSites(model);
  std::erase_if(sites, [&](const WeightSite& site) {
    const std::optional<Adapter> adapter = adapterAt(site);
    return !adapter || (merged && adapter->merged != *merged);
  });
  return sites;
}

using AdaptersByUse = std::map<std::pair<const Node*, WeightUse>, Adapter>;

GraphRule addingShares(AdaptersByUse adapters) {
  return [adapters = std::move(adapters)](const VARP& result, bool training) {
    const UsedWeight used = weightUsedBy(result);
    const auto found = adapters.find({used.stored.node().get(), used.use});
    if (found == adapters.end()) return result;
    const Expr node = result.expr();
    return found->second.addTo(result, used.input, training, [&](const VARP& input, const VARP& factor) {
      const VARP weight = cast(factor, result.dtype());
      return apply(node.node()->op,
                   used.use == WeightUse::Table ? VARPS{weight, input} : VARPS{input, weight},
                   node.attributes());
    });
  };
}

/// A share is the product with a second factor, perhaps cast, and is added to the layer's output.
GraphRule droppingShares(const WeightSites& sites) {
  std::set<const Node*> secondFactors;
  for (const WeightSite& site : sites) secondFactors.insert(adapterAt(site)->up.node().get());
  return [secondFactors = std::move(secondFactors)](const VARP& result, bool /*training*/) {
    if (result.node()->op != Op::Add) return result;
    VARP share = result.expr().input(1);
    while (share.node()->op == Op::Cast || share.node()->op == Op::Squeeze) share = share.expr().input(0);
    const bool isShare =
        share.kind() == Kind::Formula && secondFactors.contains(weightUsedBy(share).stored.node().get());
    return isShare ? result.expr().input(0) : result;
  };
}

/// As in PEFT, one factor is zero, and the other is drawn as a layer of its kind would be.
Adapter freshAdapter(const WeightSite& site, const LoraOptions& options) {
  const auto [down, up] = factorShapes(site, options.rank);
  const DType dtype = factorType(site);
  const double bound = 1 / std::sqrt(std::max<int64_t>(1, elementCount(down) / options.rank));
  const bool isTable = site.use == WeightUse::Table;
  return {
      site.use,
      parameter(isTable ? Tensor::zeros({dtype, down}) : randomUniform(down, -bound, bound).read().to(dtype)),
      parameter(isTable ? randomNormal(up).read().to(dtype) : Tensor::zeros({dtype, up})), options.alpha,
      options.dropout};
}

VARPS parametersMatching(const Module& model, const std::vector<std::string>& patterns) {
  VARPS found;
  const std::vector<ParameterNames> all =
      patterns.empty() ? std::vector<ParameterNames>() : parameterNames(model);
  for (const std::string& pattern : patterns) {
    const size_t before = found.size();
    const auto matches = [&](const std::string& name) {
      return matchesEnd(pattern, name) || matchesEnd(pattern + ".*", name);
    };
    for (const ParameterNames& each : all) {
      if (std::ranges::any_of(each.names, matches)) found.push_back(each.value);
    }
    if (found.size() == before) fail("\"", pattern, "\" matches no parameter to train in full");
  }
  return found;
}

void setMerged(const WeightSites& sites, bool merged) {
  const NoGrad noGrad;
  editOwners(sites, [&](ModuleEdit&, const WeightSites& own) {
    if (merged) return droppingShares(own);
    AdaptersByUse adapters;
    for (const WeightSite& site : own) adapters[{site.stored.node().get(), site.use}] = *adapterAt(site);
    return addingShares(std::move(adapters));
  });
  for (const WeightSite& site : sites) {
    Adapter adapter = *adapterAt(site);
    site.stored.write(
        cast(site.stored + adapter.weightChange(site.shape) * (merged ? 1 : -1), site.stored.dtype()).read());
    adapter.merged = merged;
    site.owner->variable(LoraNames(site.layerPrefix, site.use).settings).write(adapter.settings());
  }
}

/// Makes the weights under the adapters in that state floats, and returns their sites.
WeightSites writableSites(Module& model, bool merged, std::string_view caller) {
  const WeightSites all = weightSites(model);
  WeightSites narrow;
  for (const WeightSite& site : adaptedSites(model, merged)) {
    const auto sharesIt = [&](const WeightSite& other) {
      return other.owner != site.owner && other.stored.isSame(site.stored);
    };
    if (site.hasOtherUse || std::ranges::any_of(all, sharesIt)) {
      fail(caller, ": the weight of \"", site.path(), "\" is tied to another layer, which would change too");
    }
    if (site.isNarrow()) narrow.push_back(site);
  }
  widenSites(narrow);
  return adaptedSites(model, merged);
}

}  // namespace

std::pair<Shape, Shape> factorShapes(const WeightSite& site, int64_t rank) {
  const bool byInput = site.use == WeightUse::DenseByInput || site.use == WeightUse::Table;
  if (byInput) return {{rank, site.shape[0]}, {site.shape[1], rank}};
  Shape down = site.shape;
  Shape up(site.shape.size(), 1);
  up[0] = down[0];
  down[0] = up[1] = rank;
  return {down, up};
}

void requireLoraSettings(int64_t rank, double alpha, double dropout) {
  if (rank < 1) fail("the rank must be at least 1, not ", rank);
  if (!std::isfinite(alpha)) fail("alpha must be finite, not ", alpha);
  if (!(dropout >= 0 && dropout < 1)) fail("the dropout must be at least 0 and below 1, not ", dropout);
}

void attachAdapters(const WeightSites& sites, const std::function<Adapter(const WeightSite&)>& adapterOf) {
  for (const WeightSite& site : sites) {
    // A model that went through ONNX has the factors, but not the settings by which an adapter is known.
    const LoraNames names(site.layerPrefix, site.use);
    if (site.owner->findVariable(names.down) || site.owner->findVariable(names.up))
      fail("\"", site.path(), "\" already has an adapter");
  }
  editOwners(sites, [&](ModuleEdit& edit, const WeightSites& own) {
    AdaptersByUse adapters;
    for (const WeightSite& site : own) {
      const Adapter& adapter = adapters[{site.stored.node().get(), site.use}] = adapterOf(site);
      const LoraNames names(site.layerPrefix, site.use);
      edit.add(names.down, adapter.down.setName(site.ownerPrefix + names.down));
      edit.add(names.up, adapter.up.setName(site.ownerPrefix + names.up));
      edit.add(names.settings, buffer(adapter.settings()), /*persistent=*/false);
    }
    return addingShares(std::move(adapters));
  });
}

void trainOnlyAdapters(Module& model, const VARPS& others) {
  for (const auto& [path, value] : model.namedParameters()) value.setRequiresGrad(isLoraFactor(path));
  for (const VARP& value : others) value.setRequiresGrad(true);
}

std::vector<LoraLayer> addLora(Module& model, const LoraOptions& options) {
  try {
    requireLoraSettings(options.rank, options.alpha, options.dropout);
    VARPS trained = parametersMatching(model, options.alsoTrain);
    WeightSites sites = weightSites(model);
    if (std::ranges::any_of(sites, [](const WeightSite& site) { return adapterAt(site).has_value(); })) {
      std::ranges::copy_if(model.parameters(), std::back_inserter(trained), &VARP::requiresGrad);
    }
    if (!options.targets.empty()) sites = sitesMatching(sites, options.targets);
    std::erase_if(sites, [&](const WeightSite& site) {
      const bool trainsInFull =
          std::ranges::any_of(trained, [&](const VARP& each) { return each.isSame(site.stored); });
      return trainsInFull || (options.targets.empty() && (!site.isDense() || site.matches("lm_head")));
    });
    if (sites.empty()) fail("the model has no layer to adapt");
    std::set<std::string> paths;
    for (const WeightSite& site : sites) {
      if (!paths.insert(site.path()).second)
        fail("two weights belong to a layer \"", site.path(), "\"; choose one by its own name");
    }
    attachAdapters(sites, [&](const WeightSite& site) { return freshAdapter(site, options); });
    trainOnlyAdapters(model, trained);
  } catch (const Error&) {
    rethrowWithContext("addLora: ");
  }
  return loraLayers(model);
}

std::vector<LoraLayer> loraLayers(Module& model) {
  std::vector<LoraLayer> layers;
  for (const WeightSite& site : adaptedSites(model)) {
    const Adapter adapter = *adapterAt(site);
    layers.push_back({site.path(), adapter.down, adapter.up, adapter.alpha, adapter.dropout,
                      site.use == WeightUse::Table, adapter.merged});
  }
  return layers;
}

void mergeLora(Module& model) { setMerged(writableSites(model, false, "mergeLora"), true); }

void unmergeLora(Module& model) { setMerged(writableSites(model, true, "unmergeLora"), false); }

void removeLora(Module& model) {
  editOwners(adaptedSites(model), [](ModuleEdit& edit, const WeightSites& own) {
    GraphRule rule = droppingShares(own);
    for (const WeightSite& site : own) {
      const LoraNames names(site.layerPrefix, site.use);
      for (const std::string& name : {names.down, names.up, names.settings}) edit.remove(name);
    }
    return rule;
  });
}

}  // namespace lz
