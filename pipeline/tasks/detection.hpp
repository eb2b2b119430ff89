// From a detector's outputs to boxes in the image as it was given.
#pragma once

#include <array>

#include "pipeline/tasks/class_names.hpp"
#include "pipeline/tasks/placement.hpp"
#include "pipeline/tasks/tasks.hpp"

namespace lz::pipelines {

/// Left, top, right and bottom.
using Box = std::array<float, 4>;

/// The field "bbox", from a list or a tensor. What lies absurdly far away is brought near enough to round.
Box boxOf(const Value& detection);

struct Detection {
  /// Its row in the model's outputs.
  int64_t row = 0;
  Box box{};
  /// "label_id", "score", "bbox" and perhaps "label".
  Fields fields;
};

class BoxFinder {
 public:
  explicit BoxFinder(const Settings& params);

  /// Those that score high enough and are large enough, in the model's order.
  std::vector<Detection> find(const Placement& placement, const Value& outputs) const;

 private:
  ClassNames names_;
  float leastScore_;
  float leastSide_;
};

}  // namespace lz::pipelines
