// One layer as its converter sees it: inputs, numbered parameters, and the next weights of the file.
//
// A blob of 1 to 4 dimensions is a formula with one more axis in front. Converters build for one sample, and
// `ModelImport` frees the batch.
#pragma once

#include <optional>
#include <set>

#include "core/message.hpp"
#include "express/import/model_import.hpp"
#include "formats/import/conversion.hpp"
#include "formats/import/sized_ops.hpp"
#include "formats/ncnn/param_file.hpp"
#include "formats/ncnn/weight_stream.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/ops/reshape.hpp"

namespace lz::ncnn_reader {

/// The value by which many parameters mean "not given" or "all the rest".
inline constexpr int64_t kUnset = -233;

class Layer {
 public:
  Layer(const StoredLayer& stored, VARPS inputs, WeightStream& weights, ModelImport& import)
      : stored_(stored), inputs_(std::move(inputs)), weights_(weights), import_(import) {}

  const StoredLayer& stored() const { return stored_; }
  const VARPS& inputs() const { return inputs_; }
  const VARP& input(size_t index = 0) const;
  /// Throws unless the blob has that many dimensions.
  const VARP& inputOfDims(size_t index, int dims) const;
  size_t outputCount() const { return stored_.outputs.size(); }

  int64_t integer(int id, int64_t fallback = 0);
  /// Throws unless it is above 0.
  int64_t positive(int id, int64_t fallback = 0);
  /// Throws unless it is from 0 to `count` - 1.
  int64_t choice(int id, int64_t count, int64_t fallback = 0);
  bool flag(int id, bool fallback = false) { return integer(id, fallback ? 1 : 0) != 0; }
  double real(int id, double fallback = 0);
  Ints ints(int id);
  std::vector<double> reals(int id);
  std::string text(int id);
  /// The axis of the first input that a parameter names.
  int64_t axis(int id, int64_t fallback = 0);
  /// Passes over parameters that only choose among ncnn's kernels or repeat a size.
  void skip(std::initializer_list<int> ids) { used_.insert(ids); }
  /// Throws for a parameter other than 0 that the converter did not ask for.
  void requireAllUsed() const;

  Tensor read(const Shape& shape, Coding coding) { return weights_.next(shape, coding); }
  /// `contents` as the parameter "layer.role". Each of `scales` divides an equal run of int8 codes.
  VARP weight(std::string_view role, const Tensor& contents, const Tensor& scales = {});
  VARP readWeight(std::string_view role, const Shape& shape, Coding coding = Coding::Plain);
  ModelImport& import() { return import_; }

 private:
  const ForeignAttribute* find(int id);

  const StoredLayer& stored_;
  VARPS inputs_;
  WeightStream& weights_;
  ModelImport& import_;
  std::set<int> used_;
};

using LayerRows = std::vector<Conversion<Layer>>;

LayerRows arithmeticLayers();
LayerRows windowLayers();
LayerRows normLayers();
LayerRows productLayers();
LayerRows sequenceLayers();
LayerRows shapeLayers();
LayerRows detectionLayers();
LayerRows mmdeployLayers();

inline int dimsOf(const VARP& blob) { return blob.rank() - 1; }
/// From one of a blob's own axes, which may count from the end.
int64_t axisOf(const VARP& blob, int64_t axis);
Ints axesOf(const VARP& blob, Ints axes);
/// The axis that 'w', 'h', 'd' or 'c' stands for, if the blob has it.
std::optional<int64_t> axisNamed(const VARP& blob, char letter);
/// A scalar. It is 1 for an axis that the blob lacks.
VARP sizeNamed(const VARP& blob, char letter);
/// With axes of size 1 before the blob's own, up to `dims`.
VARP withDims(const VARP& blob, int dims);
/// A vector, shaped to broadcast along the first dimension of `blob`.
VARP perChannel(const VARP& values, const VARP& blob);
/// `total` / `part`, which must be whole.
int64_t sizeWithin(int64_t total, const Shape& part);

/// The activation that parameters 9 and 10 describe.
VARP fusedActivation(Layer& layer, const VARP& x);

}  // namespace lz::ncnn_reader
