// What a model costs, how fast it runs, and where two models differ.
#pragma once

#include "lazulite/inspect.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz {

/// `given`, and made-up contents for each other input that the model needs, the same at every call.
/// Unless `shapes` has the input, a free batch is 1, an image 3 x 224 x 224, and any other free size 32.
/// Floats are standard normal. Integers are 0 or 1, which any vocabulary has, and masks are all 1.
NamedVariables sampleInputs(const PipelineModule& model, NamedVariables given = {},
                            const std::map<std::string, Shape>& shapes = {});

/// How often each op occurs in eval mode, branches and loop bodies included.
std::map<std::string, int64_t> countOps(const PipelineModule& model);

struct Costs {
  /// Two for each multiply-add of a matrix product, convolution, attention or recurrence that is outside
  /// branches and loops.
  int64_t flops = 0;
  /// The planned memory for intermediate results.
  int64_t arenaBytes = 0;
};

/// Of one call, which it makes.
Costs costsOf(PipelineModule& model, const NamedVariables& inputs);

struct TimingOptions {
  /// Calls go on until there have been this many, and for this long.
  int64_t runs = 10;
  double seconds = 1;
  /// Whether as many calls again are timed kernel by kernel.
  bool profile = false;
};

/// Times are in seconds.
struct Timing {
  /// With its planning. The others leave it out.
  double firstCall = 0;
  int64_t runs = 0;
  double fastest = 0;
  double median = 0;
  double percentile99 = 0;
  int64_t arenaBytes = 0;
  /// The most that the whole process has had resident.
  int64_t peakBytes = 0;
  /// For one call.
  std::vector<ProfileRow> profile;
};

Timing timeModel(PipelineModule& model, const NamedVariables& inputs, const TimingOptions& options = {});

/// How one tensor differs between two models.
struct Difference {
  std::string name;
  /// What computes it in the first model. Empty for a weight.
  std::string op;
  /// The weights that this op reads.
  std::vector<std::string> weights;
  Type first;
  Type second;
  /// The largest difference of two elements, and that over the largest magnitude in the first tensor. Both
  /// are infinite if the shapes differ, or where the NaNs and infinities are.
  double absolute = 0;
  double relative = 0;
  /// Integers and bools must be equal.
  bool isWithinTolerance = true;
};

struct Comparison {
  std::vector<Difference> outputs;
  /// How many inner tensors had a counterpart, and the first of them that differs.
  int64_t nodesCompared = 0;
  std::optional<Difference> firstNode;
  /// Those of one name in both models that differ.
  std::vector<Difference> weights;

  bool outputsAgree() const;
};

/// Runs both in eval mode on `inputs`, which are named as in `first`. Inputs and outputs are paired by name,
/// or else by position. Inner tensors are paired by position if the graphs have the same ops, or else by name
/// or by the weight that they are computed with. `tolerance` bounds `Difference::relative`.
Comparison compareModels(const PipelineModule& first, const PipelineModule& second,
                         const NamedVariables& inputs, double tolerance = 1e-4);

}  // namespace lz
