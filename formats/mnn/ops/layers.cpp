// Converters of constants, matrix products and normalisations.
#include "core/shape_math.hpp"
#include "express/apply.hpp"
#include "formats/import/image_ops.hpp"
#include "formats/mnn/node.hpp"
#include "lazulite/ops/linalg.hpp"
#include "lazulite/ops/normalization.hpp"

namespace lz::mnn_reader {
namespace {

/// "Const26" gives "Const_26", which the importer knows for a made-up name.
std::string markedIfMadeUp(std::string name) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  const bool isMadeUp = digits > 0 && digits < name.size() && name[0] >= 'A' && name[0] <= 'Z' &&
                        name.find_first_of("._/:") == std::string::npos;
  return isMadeUp ? name.insert(digits, "_") : name;
}

VARP storedTensor(Node& n) {
  Reading& reading = n.reading();
  if (n.settings().ints(0).size() > 1) n.layouts[0] = layoutOfCode(n.settings().code(1));
  if (n.layouts[0] == Layout::Packed) fail<FileError>("a constant that is stored as NC4HW4 is not supported");
  VARP& slot = reading.weights[{&n.stored(), ""}];
  if (slot) return slot;
  const Tensor contents = blobContents(n.settings(), reading.external);
  if (!isFloating(contents.dtype())) return slot = literal(contents.to(DType::Int64));
  const bool isTrainable = n.stored().type == "TrainableParam";
  if (contents.shape().empty() && !isTrainable) return slot = literal(contents.to(DType::Float32));
  return slot = reading.import.stored(markedIfMadeUp(n.stored().name), contents.to(DType::Float32),
                                      isTrainable ? std::optional(Kind::Parameter) : std::nullopt);
}

/// The flags that transpose its operands are in `firstFlag` and the field after it.
VARP product(Node& n, int firstFlag) {
  const auto operand = [&](int i) {
    return n.settings().flag(firstFlag + i) && n.input(i).rank() > 1 ? transpose(n.input(i)) : n.input(i);
  };
  const VARP y = matmul(operand(0), operand(1));
  return n.has(2) ? y + n.input(2) : y;
}

/// The weight and bias of a norm or a scale. Each is empty if the file leaves it out.
std::pair<VARP, VARP> affineOf(Node& n, const WeightFields& fields, const std::optional<Shape>& shape = {}) {
  const WeightAndBias stored = n.weights(fields);
  const auto slot = [&](std::string_view role, const Tensor& contents) {
    return contents.count() == 0 ? VARP() : n.weight(role, contents, shape.value_or(contents.shape()));
  };
  return {slot("weight", stored.weight), slot("bias", stored.bias)};
}

VARP channelsScaled(Node& n) {
  const VARP& x = n.input();
  const auto [weight, bias] = affineOf(n, {.weight = 1, .external = 3});
  const int trailing = n.value().layout == Layout::ChannelsLast ? 0 : x.rank() - 2;
  const VARP y = weight ? x * withTrailingAxes(weight, trailing) : x;
  return bias ? y + withTrailingAxes(bias, trailing) : y;
}

VARP batchNormalized(Node& n) {
  const auto slot = [&](std::string_view role, int field, Kind kind) {
    return n.weight(role, n.floats(field), {n.settings().integer(0)}, kind);
  };
  const VARPS slots = {slot("weight", 1, Kind::Parameter), slot("bias", 4, Kind::Parameter),
                       slot("running_mean", 2, Kind::Buffer), slot("running_var", 3, Kind::Buffer)};
  return batchNorm(n.input(), slots[2], slots[3], slots[0], slots[1],
                   {.epsilon = n.settings().real(7, 0.001F)});
}

VARP layerNormalized(Node& n) {
  enum : uint8_t { Axes, Epsilon, Weight, Groups = 4, External, IsRms };
  const Table& settings = n.settings();
  const int64_t groups = settings.integer(Groups, 1);
  const VARP x = groups > 1 ? reshaped(n.input(), {sizeOf(n.input(), 0), groups, -1}) : n.input();
  const int count = groups > 1 ? 1 : static_cast<int>(settings.ints(Axes).size());
  if (count < 1 || count > x.rank())
    fail<ShapeError>("it cannot normalise ", count, " axes of ", declaredType(x));
  const Shape last(declaredType(x).shape.end() - count, declaredType(x).shape.end());
  const auto [weight, bias] =
      affineOf(n, {.weight = Weight, .external = External}, count > 1 ? std::optional(last) : std::nullopt);
  const double epsilon = settings.real(Epsilon);
  VARP y =
      settings.flag(IsRms) ? rmsNorm(x, count, weight, epsilon) : layerNorm(x, count, weight, bias, epsilon);
  if (settings.flag(IsRms) && bias) y = y + bias;
  return groups > 1 ? reshaped(y, {shapeOf(n.input())}) : y;
}

VARP responseNormalized(Node& n) {
  const Table& settings = n.settings();
  if (settings.integer(0) != 0) fail<FileError>("a window within a channel is not supported");
  return localResponseNorm(n.input(), settings.integer(1), settings.real(2), settings.real(3),
                           settings.real(4, 1));
}

}  // namespace

NodeRows layerOps() {
  return {
      {"Const", storedTensor},
      {"TrainableParam", storedTensor},
      {"BatchMatMul", [](Node& n) { return product(n, 0); }},
      {"MatMul", [](Node& n) { return product(n, 1); }},
      {"BatchNorm", batchNormalized},
      {"LayerNorm", layerNormalized},
      {"LRN", responseNormalized, "across channels"},
      {"Scale", channelsScaled},
  };
}

}  // namespace lz::mnn_reader
