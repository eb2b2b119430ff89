// The tensors of an .mnn file: blobs, compressed weights, and those in the .weight file beside it.
#pragma once

#include <optional>

#include "formats/mnn/table.hpp"

namespace lz::mnn_reader {

/// Throws for a code that stands for no number type.
DType dtypeOfCode(int64_t code);

/// "model.mnn.weight", which is opened when a tensor needs it.
class WeightFile {
 public:
  explicit WeightFile(std::filesystem::path model) : model_(std::move(model)) {}

  /// The parts that a field lists as one offset and then their sizes. None if it is absent.
  std::vector<Region> parts(const Table& table, int field);

 private:
  std::filesystem::path model_;
  std::optional<Source> file_;
};

Tensor blobContents(const Table& blob, WeightFile& external);

/// Both are float32 vectors, and may be empty.
struct WeightAndBias {
  Tensor weight;
  Tensor bias;
};

/// The fields of a layer's table that can hold its weights. The bias follows the weight.
struct WeightFields {
  int weight;
  std::optional<int> compressed = {};
  std::optional<int> external = {};
};

WeightAndBias layerWeights(const Table& layer, const WeightFields& fields, WeightFile& external);

}  // namespace lz::mnn_reader
