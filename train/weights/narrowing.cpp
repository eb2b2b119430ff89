// Chooses the weights that become narrow, and puts their codes in their place.
#include "train/weights/narrowing.hpp"

#include <algorithm>
#include <set>

#include "core/memory_pool.hpp"
#include "core/message.hpp"
#include "express/files/file_contents.hpp"
#include "express/graph/node.hpp"
#include "express/ops/narrow.hpp"
#include "train/weights/edit.hpp"
#include "train/weights/layer_weights.hpp"

namespace lz {
namespace {

const Node* identity(const VARP& slot) { return slot.node().get(); }

/// Nothing for whole rows.
std::optional<int64_t> groupSizeOf(const NarrowOptions& options) {
  const bool scaled = options.format == WeightFormat::Int8 || options.format == WeightFormat::Int4;
  const int64_t size = options.groupSize.value_or(options.format == WeightFormat::Int4 ? 32 : 0);
  if (size != 0 && !scaled) fail("only int8 and int4 weights have groups");
  if (size < 0 || size % 2 != 0) fail("the group size must be even, or 0 for whole channels, not ", size);
  return size == 0 ? std::nullopt : std::optional(size);
}

struct Packed {
  NarrowWeight weight;
  /// Whether the codes are those of the transpose, so that each scale serves one output.
  bool transposed = true;
};

int64_t narrowFrom(WeightSites sites, const NarrowOptions& options, TensorMap* stored) {
  const std::optional<int64_t> groupSize = groupSizeOf(options);
  if (stored)
    std::erase_if(sites,
                  [&](const WeightSite& site) { return !stored->contains(site.ownerPrefix + site.name); });
  std::map<const Node*, Packed> packed;
  for (const WeightSite& site : sites)
    packed[identity(site.stored)].transposed &= site.use == WeightUse::DenseByInput;
  for (const WeightSite& site : sites) {
    auto& [weight, transposed] = packed.at(identity(site.stored));
    if (weight.codes) continue;
    try {
      const Tensor contents =
          stored ? stored->extract(site.ownerPrefix + site.name).mapped() : site.stored.read();
      // A recurrent layer's matrices lie behind an axis of one or two directions.
      const bool byRows = site.use == WeightUse::Other && site.shape.size() == 3 && site.shape[0] <= 2;
      weight = packWeight(contents, transposed, options.format, groupSize, byRows);
      dropResidentPages(contents);
    } catch (const Error&) {
      rethrowWithContext(message("the weight \"", site.ownerPrefix, site.name, "\": "));
    }
  }
  editOwners(sites, [&](ModuleEdit& edit, const WeightSites& own) {
    std::set<std::string> done;
    for (const WeightSite& site : own) {
      if (!done.insert(site.name).second) continue;
      const Packed& next = packed.at(identity(site.stored));
      edit.addBeside(site.name, "", kCodesSuffix, next.weight.codes);
      if (next.weight.scales) edit.addBeside(site.name, "", kScalesSuffix, next.weight.scales);
      edit.remove(site.name);
      edit.substitute(site.stored, [&next] { return unpackWeight(next.weight, next.transposed); });
    }
    return GraphRule();
  });
  return std::ssize(packed);
}

int64_t narrowAndRelease(Module& model, const NarrowOptions& options, TensorMap* stored) {
  try {
    const int64_t count = narrowFrom(sitesToNarrow(model, options), options, stored);
    releaseIdleMemory();
    return count;
  } catch (const Error&) {
    rethrowWithContext("narrowWeights: ");
  }
}

}  // namespace

WeightFormat weightFormatNamed(std::string_view name) {
  if (name == "bfloat16" || name == "bf16") return WeightFormat::BFloat16;
  if (name == "float16" || name == "f16") return WeightFormat::Float16;
  if (name == "int8") return WeightFormat::Int8;
  if (name == "int4") return WeightFormat::Int4;
  fail("there is no weight format \"", name, "\"; there are bfloat16, float16, int8 and int4");
}

WeightSites sitesToNarrow(Module& model, const NarrowOptions& options) {
  WeightSites sites = weightSites(model, true);
  const NamedVariables state = model.namedState();
  const bool adapted = std::ranges::any_of(state, [](const auto& each) { return isLoraFactor(each.name); });

  std::erase_if(sites, [&](const WeightSite& site) {
    return site.isNarrow() || site.stored.dtype() != DType::Float32 || site.stored.count() == 0 ||
           (adapted && site.stored.requiresGrad());
  });
  std::set<const Node*> leftAlone;
  for (const WeightSite& site : sitesMatching(sites, options.exclude))
    leftAlone.insert(identity(site.stored));

  std::set<const Node*> chosen;
  for (const WeightSite& site : options.targets.empty() ? sites : sitesMatching(sites, options.targets)) {
    if (!leftAlone.contains(identity(site.stored))) chosen.insert(identity(site.stored));
  }
  std::erase_if(sites, [&](const WeightSite& site) { return !chosen.contains(identity(site.stored)); });
  if (sites.empty())
    fail("the model has no float32 dense layer, convolution or embedding table to make narrow");
  return sites;
}

int64_t narrowSites(const WeightSites& sites, const NarrowOptions& options) {
  return narrowFrom(sites, options, nullptr);
}

int64_t narrowWeights(Module& model, const NarrowOptions& options) {
  return narrowAndRelease(model, options, nullptr);
}

int64_t narrowWeights(Module& model, const NarrowOptions& options, TensorMap& stored) {
  return narrowAndRelease(model, options, &stored);
}

void widenSites(const WeightSites& sites) {
  std::map<const Node*, VARP> widened;
  editOwners(sites, [&](ModuleEdit& edit, const WeightSites& own) {
    std::set<std::string> done;
    for (const WeightSite& site : own) {
      if (!done.insert(site.name).second) continue;
      const std::string codes = message(site.name, kCodesSuffix);
      const std::string scales = message(site.name, kScalesSuffix);
      VARP& weight = widened[identity(site.stored)];
      if (!weight) {
        const auto byInput = [&](const WeightSite& other) {
          return !other.stored.isSame(site.stored) || other.use == WeightUse::DenseByInput;
        };
        weight = parameter(unpackWeight({site.stored, site.owner->findVariable(scales).value_or(VARP())},
                                        std::ranges::all_of(sites, byInput))
                               .read());
        weight.setRequiresGrad(false);
      }
      edit.addBeside(codes, kCodesSuffix, "", weight);
      edit.remove(codes);
      edit.remove(scales);
    }
    return [&](const VARP& result, bool /*training*/) {
      if (result.node()->op != Op::UnpackWeight) return result;
      const auto found = widened.find(identity(result.expr().input(0)));
      return found == widened.end() ? result : found->second;
    };
  });
}

void widenWeights(Module& model) {
  WeightSites sites = weightSites(model, true);
  std::erase_if(sites, [](const WeightSite& site) { return !site.isNarrow(); });
  widenSites(sites);
}

}  // namespace lz
