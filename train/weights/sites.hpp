// Where a model uses a weight as a layer does, whether it is defined in code or is a graph.
#pragma once

#include "core/op.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {

enum class WeightUse : uint8_t {
  /// The right operand of a product, as [out, in].
  Dense,
  /// The same as [in, out].
  DenseByInput,
  /// Rows are looked up.
  Table,
  Convolution,
  /// These two take no adapter. The weight of a convolution in groups.
  GroupedConvolution,
  /// Any other weight of a graph, such as a recurrent layer's or a transposed convolution's.
  Other,
};

inline constexpr std::string_view kCodesSuffix = "_codes";
inline constexpr std::string_view kScalesSuffix = "_scales";

struct WeightSite {
  bool isDense() const { return use == WeightUse::Dense || use == WeightUse::DenseByInput; }
  bool isNarrow() const { return stored.kind() != Kind::Parameter; }
  /// The layer's path from the root.
  std::string path() const;
  bool matches(const std::string& pattern) const;

  /// A layer, or a graph of many.
  Module* owner = nullptr;
  /// Of the paths of the owner's members.
  std::string ownerPrefix;
  /// Of the layer's members within the owner: empty, or ending in a dot.
  std::string layerPrefix;
  /// The weight's name within the owner, and more that patterns may match.
  std::string name;
  std::vector<std::string> otherNames;
  /// The parameter, or the codes of a narrow weight.
  VARP stored;
  WeightUse use = WeightUse::Dense;
  /// As the layer sees it.
  Shape shape;
  /// Whether its graph also uses the weight in another way.
  bool hasOtherUse = false;
};
using WeightSites = std::vector<WeightSite>;

/// In the order of the modules, and within a graph in that of first use. Adapters' own factors have none.
/// `all` adds those that take no adapter.
WeightSites weightSites(Module& root, bool all = false);

/// Those that one of `patterns` matches. Throws for a pattern that matches none.
WeightSites sitesMatching(const WeightSites& sites, const std::vector<std::string>& patterns);

/// Whether a shell pattern matches `path` or what follows one of its dots.
bool matchesEnd(const std::string& pattern, const std::string& path);

}  // namespace lz
