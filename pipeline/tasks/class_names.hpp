// The fields that name a class and its score in a result.
#pragma once

#include "pipeline/settings.hpp"

namespace lz::pipelines {

class ClassNames {
 public:
  explicit ClassNames(const Settings& params)
      : names_(params.has("class_names") ? params.texts("class_names") : Names()) {}

  /// "label_id" and "score", and "label" if the class has a name.
  Fields scored(int64_t label, float score) const {
    Fields fields{{"label_id", label}, {"score", score}};
    if (label >= 0 && label < std::ssize(names_)) fields["label"] = names_[label];
    return fields;
  }

 private:
  Names names_;
};

}  // namespace lz::pipelines
