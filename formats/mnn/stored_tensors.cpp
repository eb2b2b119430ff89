// Finds stored tensors, and widens compressed weights to float32.
#include "formats/mnn/stored_tensors.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/message.hpp"
#include "core/shape_math.hpp"

namespace lz::mnn_reader {
namespace {

/// The fields of the table that describes a compressed weight.
enum CompressionField : uint8_t {
  Payload = 0,
  Scales = 1,
  Scheme = 2,
  CommonScale = 4,
  LeastCode = 8,
  HasMinima = 9,
  IsForIntegers = 10,
  HasWideSizes = 11,
  SparsePositions = 13,
  HalfScales = 14,
  ScaleType = 15,
};

/// A shape, a table of int8 values, and each element's place in that table in as few bits as it takes.
Tensor unpackedCodes(Region payload, bool hasWideSizes) {
  const auto byte = [&] { return payload.take(1).as(DType::UInt8).item<int64_t>(); };
  const DType sizeType = hasWideSizes ? DType::UInt32 : DType::UInt16;
  const Shape shape = payload.take(byte() * byteSize(sizeType)).as(sizeType).toVector<int64_t>();
  validateShape(shape, false);
  const int64_t listed = byte();
  std::vector<int8_t> values = payload.take(listed == 0 ? 256 : listed).as(DType::Int8).toVector<int8_t>();
  std::ranges::sort(values);
  const int bits = std::max(1, static_cast<int>(std::bit_width(values.size() - 1)));
  const Tensor packed = payload.take(ceilDivide(elementCount(shape) * bits, 8)).as(DType::UInt8);

  Tensor codes(DType::Int8, {elementCount(shape)});
  const uint8_t* next = packed.values<uint8_t>().data();
  uint32_t window = 0;
  int available = 0;
  for (int8_t& code : codes.mutableValues<int8_t>()) {
    if (available < bits) {
      window = window << 8 | *next++;
      available += 8;
    }
    available -= bits;
    const size_t place = (window >> available) & ((1U << bits) - 1);
    if (place >= values.size()) fail<FileError>("a compressed weight points outside its table");
    code = values[place];
  }
  return codes;
}

/// Each equal run of codes has a scale or, before that, also the value of the least code.
Tensor widenedCodes(const Tensor& codes, const std::vector<float>& scales, const Table& compression,
                    bool isBare) {
  const int64_t least = compression.integer(LeastCode);
  const auto common = static_cast<float>(compression.real(CommonScale));
  const bool isOldForm = isBare && least == 0 && std::abs(common) < 1e-6F;
  const int64_t step = compression.integer(HasMinima) != 0 || isOldForm ? 2 : 1;
  const int64_t runs = std::ssize(scales) / step;
  if (runs == 0 || codes.count() % runs != 0)
    fail<FileError>("its ", scales.size(), " scales do not fit its ", codes.count(), " weights");
  const float factor = isOldForm || compression.flag(IsForIntegers) ? 1 : common;
  const auto origin = static_cast<float>(step == 1 ? 0 : least == 0 ? -128 : std::min<int64_t>(least, 0));
  Tensor weights = codes.to(DType::Float32);
  float* next = weights.mutableValues<float>().data();
  for (int64_t run = 0; run < runs; ++run) {
    const float scale = scales[run * step + step - 1];
    const float minimum = step == 2 ? scales[2 * run] : 0;
    next = std::transform(next, next + codes.count() / runs, next,
                          [&](float code) { return ((code - origin) * scale + minimum) * factor; });
  }
  return weights;
}

Tensor decompressed(const Table& compression, const Region& payload, const Tensor& scales) {
  enum : uint8_t { PackedCodes = 1, Half = 3, BareCodes = 4 };
  const int64_t scheme = compression.integer(Scheme);
  if (compression.has(SparsePositions) || (scheme != PackedCodes && scheme != Half && scheme != BareCodes))
    fail<FileError>("sparse weights are not supported");
  if (scheme == Half) return payload.as(DType::Float16).to(DType::Float32);
  const Tensor codes =
      scheme == BareCodes ? payload.as(DType::Int8) : unpackedCodes(payload, compression.flag(HasWideSizes));
  return widenedCodes(codes, scales.toVector<float>(), compression, scheme == BareCodes);
}

}  // namespace

DType dtypeOfCode(int64_t code) {
  using enum DType;
  constexpr std::pair<int, DType> kTypes[] = {{1, Float32}, {2, Float64},   {3, Int32},
                                              {4, UInt8},   {6, Int8},      {9, Int64},
                                              {10, Bool},   {14, BFloat16}, {19, Float16}};
  for (const auto& [number, dtype] : kTypes) {
    if (number == code) return dtype;
  }
  fail<FileError>("its element type ", code, " is not supported");
}

std::vector<Region> WeightFile::parts(const Table& table, int field) {
  const Ints numbers = table.array(field, DType::Int64).toVector<int64_t>();
  if (numbers.size() < 2) return {};
  if (model_.empty()) fail<FileError>("its weights are in a .weight file, so it must be loaded by its path");
  const std::filesystem::path path = model_.string() + ".weight";
  try {
    if (!file_) file_.emplace(FileContents::map(path));
    Region rest{&*file_, 0, file_->contents().bytes.size()};
    rest.take(numbers[0]);
    std::vector<Region> regions;
    for (size_t i = 1; i < numbers.size(); ++i) regions.push_back(rest.take(numbers[i]));
    return regions;
  } catch (const Error&) {
    rethrowWithContext(message("its weights in \"", path.filename().string(), "\": "));
  }
}

Tensor blobContents(const Table& blob, WeightFile& external) {
  enum : uint8_t {
    Sizes = 0,
    Element = 2,
    Bytes = 3,
    Int8s = 4,
    Int32s = 5,
    Int64s = 6,
    Floats = 7,
    External = 9
  };
  DType dtype = dtypeOfCode(blob.integer(Element, 1));
  if (dtype == DType::Bool) dtype = DType::Int32;
  const Shape shape = blob.ints(Sizes);
  validateShape(shape, false);
  const std::vector<Region> parts = external.parts(blob, External);
  const Region data = !parts.empty()            ? parts[0]
                      : dtype == DType::Float32 ? blob.bytes(Floats, 4)
                      : dtype == DType::Int32   ? blob.bytes(Int32s, 4)
                      : dtype == DType::Int64   ? blob.bytes(Int64s, 8)
                                                : blob.bytes(dtype == DType::Int8 ? Int8s : Bytes);
  const Tensor elements = data.as(dtype);
  if (elements.count() != elementCount(shape))
    fail<FileError>("it holds ", elements.count(), " elements for the shape ", shape);
  return elements.reshaped(shape);
}

WeightAndBias layerWeights(const Table& layer, const WeightFields& fields, WeightFile& external) {
  const Table compression = fields.compressed ? layer.table(*fields.compressed) : Table();
  const bool hasHalfScales = compression.code(ScaleType) == 1;
  if (compression.code(ScaleType) > 1) fail<FileError>("the type of its weights' scales is not supported");
  // In the order of the parts of a .weight file, which stand for as many of them as it has.
  std::vector<Region> parts = {layer.bytes(fields.weight, 4), layer.bytes(fields.weight + 1, 4)};
  if (compression) {
    parts[0] = hasHalfScales ? compression.bytes(HalfScales, 2) : compression.bytes(Scales, 4);
    parts.insert(parts.begin(), compression.bytes(Payload));
  }
  const std::vector<Region> outside =
      fields.external ? external.parts(layer, *fields.external) : std::vector<Region>();
  for (size_t i = 0; i < std::min(parts.size(), outside.size()); ++i) {
    if (outside[i].size > 0) parts[i] = outside[i];
  }
  return {compression ? decompressed(compression, parts[0],
                                     parts[1].as(hasHalfScales ? DType::Float16 : DType::Float32))
                      : parts[0].as(DType::Float32),
          parts.back().as(DType::Float32)};
}

}  // namespace lz::mnn_reader
