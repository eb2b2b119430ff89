// Reads and writes .npy files: a magic string, a version, a Python dictionary as text, then the elements.
#include "lazulite/npy.hpp"

#include <charconv>
#include <cstring>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/files/saving.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/data/byte_order.hpp"
#include "train/data/npy_layout.hpp"

namespace lz {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, DType> kCodes[] = {
    {"f4", DType::Float32}, {"f8", DType::Float64}, {"f2", DType::Float16}, {"i8", DType::Int64},
    {"i4", DType::Int32},   {"i2", DType::Int16},   {"i1", DType::Int8},    {"u8", DType::UInt64},
    {"u4", DType::UInt32},  {"u2", DType::UInt16},  {"u1", DType::UInt8},   {"b1", DType::Bool}};

[[noreturn]] void failDamagedHeader() { fail<FileError>("its header is damaged"); }

std::string_view skipping(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The dictionary's text from the value of `key` on.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) failDamagedHeader();
  return skipping(header.substr(colon + 1), " ");
}

Shape parseShape(std::string_view text) {
  if (!text.starts_with('(')) failDamagedHeader();
  Shape shape;
  // Python 2 wrote an L after each number.
  for (text = skipping(text.substr(1), " "); !text.starts_with(')'); text = skipping(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) failDamagedHeader();
    if (shape.size() > kMaxRank) fail<FileError>("its rank is past the limit of ", kMaxRank);
    text.remove_prefix(end - text.data());
  }
  validateShape(shape, /*allowFree=*/false);
  return shape;
}

bool parseFlag(std::string_view text) {
  if (!text.starts_with("True") && !text.starts_with("False")) failDamagedHeader();
  return text.starts_with("True");
}

/// The dtype's code after its mark of byte order, such as "<f4".
std::string_view parseDescription(std::string_view text) {
  if (text.starts_with('[')) fail<FileError>("it holds records; save each field as an array of its own");
  const size_t end = text.find_first_of("'\"", 1);
  if (end == std::string_view::npos || end < 3 || text.find_first_of("<>|=") != 1) failDamagedHeader();
  return text.substr(1, end - 1);
}

DType dtypeDescribedBy(std::string_view description) {
  for (const auto& [code, dtype] : kCodes) {
    if (description.substr(1) == code) return dtype;
  }
  if (description[1] == 'O') fail<FileError>("it holds pickled Python objects, which are never loaded");
  fail<FileError>("its dtype is \"", description, "\", but only bools, integers and floats can be read");
}

Tensor fromFortranOrder(const Tensor& tensor) {
  Ints order = allAxes(tensor.type().rank());
  std::ranges::reverse(order);
  return permute(constant(tensor.reshaped(permuted(tensor.shape(), order))), order).read();
}

}  // namespace

Tensor parseNpy(const FileContents& file) {
  const std::string_view text(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  if (text.starts_with("PK")) fail<FileError>("it is an .npz archive, not a single array");
  if (!text.starts_with(kMagic)) fail<FileError>("it is not an .npy file");
  constexpr size_t kLengthAt = 8;
  if (text.size() < kLengthAt + sizeof(uint32_t)) fail<FileError>("the file is truncated");
  const int version = static_cast<uint8_t>(text[kMagic.size()]);
  if (version < 1 || version > 3) fail<FileError>("it has version ", version, " of the format, not 1 to 3");

  const size_t lengthBytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, text.data() + kLengthAt, lengthBytes);
  const std::string_view header = text.substr(kLengthAt + lengthBytes, length);
  if (header.size() < length) fail<FileError>("the file is truncated");

  const std::string_view description = parseDescription(valueOf(header, "descr"));
  const Type type{dtypeDescribedBy(description), parseShape(valueOf(header, "shape"))};
  const size_t start = kLengthAt + lengthBytes + length;
  Tensor tensor = file.tensorAt(start, type);
  if (start + type.bytes() != text.size()) fail<FileError>("the file is longer than its header says");
  if (description[0] == '>') tensor = fromBigEndian(std::move(tensor));
  return parseFlag(valueOf(header, "fortran_order")) && type.rank() > 1 ? fromFortranOrder(tensor) : tensor;
}

NpyParts::NpyParts(const Tensor& tensor)
    : elements(tensor.dtype() == DType::BFloat16 ? tensor.to(DType::Float32) : tensor) {
  const auto* row = std::ranges::find(kCodes, elements.dtype(), [](const auto& each) { return each.second; });
  std::string dictionary = message("{'descr': '", byteSize(elements.dtype()) == 1 ? "|" : "<", row->first,
                                   "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : elements.shape()) dictionary += message(size, ", ");
  dictionary += "), }";

  // The elements start at a multiple of 64 bytes.
  constexpr int64_t kPrefixBytes = 10;
  const int64_t length = roundUp(kPrefixBytes + std::ssize(dictionary) + 1, 64) - kPrefixBytes;
  dictionary.resize(length - 1, ' ');
  header = std::string(kMagic) +
           std::string{1, 0, static_cast<char>(length & 0xFF), static_cast<char>(length >> 8)} + dictionary +
           '\n';
}

Tensor readNpy(const std::filesystem::path& path, bool mapped) {
  try {
    const Tensor tensor = parseNpy(FileContents::map(path));
    return mapped ? tensor : Tensor::copyOf(tensor.type(), tensor.data());
  } catch (const Error& error) {
    fail<FileError>("cannot read \"", path.string(), "\": ", error.what());
  }
}

void writeNpy(const Tensor& tensor, const std::filesystem::path& path) {
  saveFile(path, [&](const ByteSink& sink) {
    const NpyParts parts(tensor);
    sink(std::as_bytes(std::span(parts.header)));
    sink(parts.data());
  });
}

}  // namespace lz
