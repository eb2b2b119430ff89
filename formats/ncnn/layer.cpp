// Checked access to a layer's inputs, parameters and weights.
#include "formats/ncnn/layer.hpp"

#include <cmath>

#include "core/shape_math.hpp"
#include "express/apply.hpp"

namespace lz::ncnn_reader {

const VARP& Layer::input(size_t index) const {
  if (index >= inputs_.size()) fail<FileError>("it needs ", index + 1, " inputs, but has ", inputs_.size());
  return inputs_[index];
}

const VARP& Layer::inputOfDims(size_t index, int dims) const {
  if (dimsOf(input(index)) != dims) {
    fail<ShapeError>("input ", index, " must have ", dims, " dimensions after the batch, but is ",
                     declaredType(input(index)));
  }
  return input(index);
}

const ForeignAttribute* Layer::find(int id) {
  used_.insert(id);
  const auto found = stored_.settings.find(id);
  return found == stored_.settings.end() ? nullptr : &found->second;
}

int64_t Layer::integer(int id, int64_t fallback) {
  const ForeignAttribute* value = find(id);
  if (value == nullptr) return fallback;
  if (!std::holds_alternative<int64_t>(*value)) fail<FileError>("parameter ", id, " must be an integer");
  return std::get<int64_t>(*value);
}

int64_t Layer::positive(int id, int64_t fallback) {
  const int64_t value = integer(id, fallback);
  if (value < 1) fail<FileError>("parameter ", id, " must be positive, not ", value);
  return value;
}

int64_t Layer::choice(int id, int64_t count, int64_t fallback) {
  const int64_t value = integer(id, fallback);
  if (value < 0 || value >= count) fail<FileError>("the parameter ", id, "=", value, " is not supported");
  return value;
}

double Layer::real(int id, double fallback) {
  const std::vector<double> values = reals(id);
  if (values.size() > 1) fail<FileError>("parameter ", id, " must be one number");
  return values.empty() ? fallback : values[0];
}

Ints Layer::ints(int id) {
  const ForeignAttribute* value = find(id);
  if (value == nullptr) return {};
  return std::holds_alternative<Ints>(*value) ? std::get<Ints>(*value) : Ints{integer(id)};
}

std::vector<double> Layer::reals(int id) {
  const ForeignAttribute* value = find(id);
  if (const auto* list = std::get_if<std::vector<double>>(value)) return *list;
  if (const auto* number = std::get_if<double>(value)) return {*number};
  const Ints whole = ints(id);
  return {whole.begin(), whole.end()};
}

std::string Layer::text(int id) {
  const ForeignAttribute* value = find(id);
  if (value == nullptr) return {};
  if (!std::holds_alternative<std::string>(*value)) fail<FileError>("parameter ", id, " must be a string");
  return std::get<std::string>(*value);
}

int64_t Layer::axis(int id, int64_t fallback) { return axisOf(input(), integer(id, fallback)); }

void Layer::requireAllUsed() const {
  // Any layer may carry the shapes that an optimiser saw, and a mask of kernels to avoid.
  constexpr int kShapeHints = 30;
  constexpr int kKernelMask = 31;
  for (const auto& [id, value] : stored_.settings) {
    const auto* whole = std::get_if<int64_t>(&value);
    if (used_.contains(id) || id == kShapeHints || id == kKernelMask || (whole && *whole == 0)) continue;
    fail<FileError>("its parameter ", id, " is not supported");
  }
}

VARP Layer::weight(std::string_view role, const Tensor& contents, const Tensor& scales) {
  Tensor values = contents.to(DType::Float32);
  if (contents.dtype() == DType::Int8) {
    if (!scales) fail<FileError>("its ", role, " holds int8 codes, but it has no scales for them");
    const int64_t run = sizeWithin(values.count(), {scales.count()});
    float* next = values.mutableValues<float>().data();
    for (const float scale : scales.values<float>()) {
      // A channel of zeros has a scale of 0 or infinity.
      const float step = scale == 0 ? 0 : 1 / scale;
      next = std::transform(next, next + run, next, [&](float code) { return code * step; });
    }
  }
  return import_.stored(message(stored_.name, ".", role), std::move(values), Kind::Parameter);
}

VARP Layer::readWeight(std::string_view role, const Shape& shape, Coding coding) {
  return weight(role, read(shape, coding));
}

int64_t axisOf(const VARP& blob, int64_t axis) { return normalizeAxis(axis, dimsOf(blob)) + 1; }

Ints axesOf(const VARP& blob, Ints axes) {
  for (int64_t& axis : axes) axis = axisOf(blob, axis);
  return axes;
}

std::optional<int64_t> axisNamed(const VARP& blob, char letter) {
  constexpr std::string_view kLetters[] = {"n", "nw", "nhw", "nchw", "ncdhw"};
  const size_t axis = kLetters[std::clamp(dimsOf(blob), 0, 4)].find(letter);
  return axis == std::string_view::npos ? std::nullopt : std::optional<int64_t>(axis);
}

VARP sizeNamed(const VARP& blob, char letter) {
  const std::optional<int64_t> axis = axisNamed(blob, letter);
  return axis ? sizeOf(blob, *axis) : scalar(1);
}

VARP withDims(const VARP& blob, int dims) {
  Ints axes;
  for (int axis = 1; axis <= dims - dimsOf(blob); ++axis) axes.push_back(axis);
  return axes.empty() ? blob : unsqueeze(blob, axes);
}

VARP perChannel(const VARP& values, const VARP& blob) { return withTrailingAxes(values, dimsOf(blob) - 1); }

int64_t sizeWithin(int64_t total, const Shape& part) {
  validateShape(part, false);
  const int64_t count = elementCount(part);
  if (count < 1 || total < count || total % count != 0)
    fail<FileError>("its ", total, " weights are no multiple of ", part);
  return total / count;
}

}  // namespace lz::ncnn_reader
