// A random graph, built for the library and computed by the naive interpreter side by side.
#pragma once

#include "tests/backend/random_layers.hpp"

namespace lz {

enum class GraphFamily : uint8_t {
  /// Any ops on tensors of any rank, some of them empty.
  Mixed,
  SmallImages,
  /// Enough for chunks, bands and recomputation.
  LargeImages,
  /// Enough for leaving out the padding.
  PaddedSequences,
};

class RandomGraph {
 public:
  /// With `asFormula`, it stands on an input that is yet to be given `first().exact`.
  RandomGraph(TwinSource& source, GraphFamily family, bool asFormula);

  const Twin& first() const { return values_.front(); }
  /// The last value, and perhaps an earlier one.
  std::vector<Twin> results();
  /// The ops so far, with their results' shapes.
  const std::string& recipe() const { return recipe_; }

 private:
  Shape firstShape(GraphFamily family);
  void add(std::string_view name, const Twin& y);
  void addAnyOp();
  void addSequenceModel();

  int64_t axisOf(const Twin& x) { return source_.below(x.rank()); }
  Ints someAxes(const Twin& x);
  Twin recent();
  Twin partner(const Twin& x);

  // Each gives `x` itself if that does not suit it.
  Twin combined(const Twin& x);
  Twin mapped(const Twin& x);
  Twin chosen(const Twin& x);
  Twin reduced(const Twin& x);
  Twin normalized(const Twin& x);
  Twin permuted(const Twin& x);
  Twin regrouped(const Twin& x);
  Twin enlarged(const Twin& x);
  Twin sliced(const Twin& x);
  Twin indexed(const Twin& x);
  Twin multiplied(const Twin& x);
  Twin layered(const Twin& x);
  Twin windowed(const Twin& x);
  Twin controlled(const Twin& x);

  TwinSource& source_;
  RandomLayers layers_;
  GraphFamily family_;
  std::vector<Twin> values_;
  std::string recipe_;
};

}  // namespace lz
