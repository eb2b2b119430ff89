// The frozen start of a model, and its features for the samples of a data set.
#pragma once

#include "lazulite/adapt.hpp"
#include "lazulite/data.hpp"

namespace lz {

/// The model split where its trainable parameters begin, with the trunk in eval mode. Both parts are null
/// where the trunk has under a quarter of the parameter tensors, or the model's graph cannot be had.
/// A module defined in code is traced for it, if `data` is repeatable; `targets` of its fields are no inputs.
ModelParts splitOffTrunk(Module& model, const Dataset& data, size_t targets);

/// A data set's samples with the trunk's outputs in place of their inputs.
class FeatureCache {
 public:
  /// Null unless a sample's features are the same in every batch, and those of all fit `bytesLeft`, from
  /// which they are then taken.
  static std::unique_ptr<FeatureCache> of(Module& trunk, const DataLoader& loader, size_t targets,
                                          size_t& bytesLeft);

  int64_t batchesLeft() const { return loader_.size() - batchesDone_; }
  /// Computes batches until all are done, or `afterBatch` returns false.
  void fill(const std::function<bool()>& afterBatch);
  /// Once no batch is left.
  std::shared_ptr<const Dataset> dataset() const;

  /// Empty if the features would make a checkpoint large.
  TensorMap stateDict() const;
  /// Passes over a state that does not fit, since the features can be computed again.
  void loadStateDict(const TensorMap& state);

  FeatureCache(Module& trunk, const DataLoader& loader, size_t targets);

 private:
  class Features;
  /// An output of the trunk that is a tensor's shape, with `kFree` for the batch size.
  struct ShapeField {
    size_t position;
    Shape shape;
  };

  /// Whether each field has a row for each sample or is a shape. `types` gets those of the first kind.
  bool sortFields(const VARPS& two, const VARPS& three, std::vector<Type>& types);
  VARPS featuresOf(const VARPS& batch) const;
  /// The fields that have rows.
  std::vector<Tensor> compute(const VARPS& batch) const;

  Module& trunk_;
  DataLoader loader_;
  size_t targets_;
  std::vector<Tensor> fields_;
  std::vector<ShapeField> shapeFields_;
  int64_t batchesDone_ = 0;
};

}  // namespace lz
