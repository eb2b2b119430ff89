// Passes what each layer needs of its inputs back through the graph.
#include "formats/ncnn/input_types.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>

namespace lz::ncnn_reader {
namespace {

struct Need {
  Type type;
  /// The layer takes other ranks too, so a need that is not a guess wins.
  bool isGuess = false;
};

Type freeType(int64_t dims, DType dtype = DType::Float32) {
  return {dtype, Shape(std::clamp<int64_t>(dims, 1, 4), kFree)};
}

int64_t integerOf(const StoredLayer& layer, int id, int64_t fallback = 0) {
  const auto found = layer.settings.find(id);
  const int64_t* value = found == layer.settings.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return value != nullptr ? *value : fallback;
}

int64_t lengthOf(const StoredLayer& layer, int id) {
  const auto found = layer.settings.find(id);
  if (found == layer.settings.end()) return 0;
  const Ints* list = std::get_if<Ints>(&found->second);
  return list != nullptr ? std::ssize(*list) : 1;
}

/// The size that is left of `total` by `factors`, or `kFree` if they make no sense.
int64_t quotientOf(int64_t total, const Ints& factors) {
  for (const int64_t factor : factors) total = factor > 0 ? total / factor : 0;
  return total > 0 ? total : kFree;
}

/// For a convolution or a pooling layer.
Type windowInput(const StoredLayer& layer) {
  const int spatial = layer.type.ends_with("1D") ? 1 : layer.type.ends_with("3D") ? 3 : 2;
  Type type = freeType(spatial + 1);
  if (layer.type.starts_with("Pooling")) return type;
  const int64_t width = integerOf(layer, 1);
  Ints factors = {quotientOf(integerOf(layer, 0), {integerOf(layer, 7, 1)}), width};
  if (spatial > 1) factors.push_back(integerOf(layer, 11, width));
  if (spatial > 2) factors.push_back(integerOf(layer, 21, width));
  type.shape[0] = quotientOf(integerOf(layer, 6), factors);
  return type;
}

std::optional<Need> ownNeed(const StoredLayer& layer, size_t operand) {
  static const std::map<std::string_view, int> kDims = {
      {"LSTM", 2},       {"GRU", 2},          {"RNN", 2},   {"Gemm", 2}, {"MultiHeadAttention", 2},
      {"SDPA", 3},       {"PixelShuffle", 3}, {"Reorg", 3}, {"LRN", 3},  {"ShuffleChannel", 3},
      {"RotaryEmbed", 3}};
  const std::string& type = layer.type;
  if (type.starts_with("Convolution") || type.starts_with("Deconvolution") || type.starts_with("Pooling"))
    return Need{windowInput(layer)};
  if (type == "Embed") return Need{freeType(1, DType::Int64)};
  if (type == "InnerProduct")
    return Need{{DType::Float32, {quotientOf(integerOf(layer, 2), {integerOf(layer, 0)})}}, true};
  if (type == "MatMul") return Need{freeType(2), true};
  if (type == "RotaryEmbed" && operand > 0) return Need{freeType(2)};
  return kDims.contains(type) ? std::optional(Need{freeType(kDims.at(type))}) : std::nullopt;
}

/// What `layer` needs so that its output meets `later`.
std::optional<Need> passedNeed(const StoredLayer& layer, const Need& later) {
  static const std::set<std::string_view> kKeepType = {"Split", "Noop", "DeepCopy", "Dropout"};
  static const std::set<std::string_view> kHideRank = {"Reshape", "Flatten", "Einsum", "Shape", "PriorBox"};
  const std::string& type = layer.type;
  if (kKeepType.contains(type) || (type == "BinaryOp" && layer.inputs.size() == 1)) return later;
  if (kHideRank.contains(type)) return {};
  int64_t dims = later.type.rank();
  if (type == "ExpandDims") dims -= lengthOf(layer, 3);
  if (type == "Squeeze" || (type == "Reduction" && integerOf(layer, 4) == 0)) dims += lengthOf(layer, 3);
  return Need{freeType(dims, later.type.dtype), later.isGuess};
}

/// Keeps the first need, unless the other says more.
void merge(std::optional<Need>& known, const std::optional<Need>& need) {
  if (!need) return;
  const bool saysMore = known && known->type.shape[0] == kFree && need->type.shape[0] != kFree;
  if (!known || (!need->isGuess && (known->isGuess || saysMore))) known = need;
}

/// ncnn takes any size whatever an Input layer says, so only its rank and an image's channels count.
std::optional<Type> declaredTypeOf(const StoredLayer& input) {
  int dims = 0;
  for (const int id : {0, 1, 11, 2}) dims += integerOf(input, id) != 0 ? 1 : 0;
  if (dims == 0) return {};
  Type type = freeType(dims);
  if (dims > 2) type.shape[0] = quotientOf(integerOf(input, 2), {});
  return type;
}

}  // namespace

std::map<std::string, Type> inputTypes(const std::vector<StoredLayer>& layers) {
  std::unordered_map<std::string_view, std::optional<Need>> needs;
  std::map<std::string, Type> types;
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    std::optional<Need> passed;
    for (const std::string& output : layer->outputs) {
      if (const std::optional<Need>& later = needs[output]) merge(passed, passedNeed(*layer, *later));
    }
    for (size_t i = 0; i < layer->inputs.size(); ++i) {
      const std::optional<Need> own = ownNeed(*layer, i);
      merge(needs[layer->inputs[i]], own ? own : passed);
    }
    if (layer->type != "Input") continue;
    for (const std::string& blob : layer->outputs) {
      const Type needed = needs[blob].value_or(Need{freeType(3)}).type;
      const std::optional<Type> declared = declaredTypeOf(*layer);
      const bool addsNothing = !declared || (needed.rank() == declared->rank() && needed.shape[0] != kFree);
      types[blob] = addsNothing ? needed : Type{needed.dtype, declared->shape};
    }
  }
  return types;
}

}  // namespace lz::ncnn_reader
