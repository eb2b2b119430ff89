// Follows a file's offsets with FlatBuffers' verifier.
#include "formats/mnn/table.hpp"

#include <flatbuffers/flatbuffers.h>

#include "core/message.hpp"

namespace lz::mnn_reader {
namespace {

/// Many entries can point to one long string, so a list's text is limited as a whole.
constexpr size_t kMostTextBytes = size_t{1} << 27;
constexpr size_t kMostNameBytes = 4096;

const uint8_t* startOf(const FileContents& file) {
  return reinterpret_cast<const uint8_t*>(file.bytes.data());
}

flatbuffers::Verifier verifierOf(const FileContents& file) {
  if (file.bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    fail<FileError>("it passes the format's limit of 2 GiB");
  return {startOf(file), file.bytes.size()};
}

void requireInside(bool isInside) {
  if (!isInside) fail<FileError>("a part of it lies past the end of the file, which is truncated or damaged");
}

size_t targetOf(const FileContents& file, size_t position) {
  const size_t offset = verifierOf(file).VerifyOffset(position);
  requireInside(offset != 0);
  return position + offset;
}

Region vectorAt(const FileContents& file, size_t position, size_t elementSize) {
  size_t end = 0;
  requireInside(verifierOf(file).VerifyVectorOrString(startOf(file) + position, elementSize, &end));
  const size_t first = position + sizeof(flatbuffers::uoffset_t);
  return {&file, first, end - first};
}

std::string textOf(const Region& region) {
  if (region.size > kMostNameBytes) fail<FileError>("a name passes the limit of ", kMostNameBytes, " bytes");
  if (region.size == 0) return {};
  return {reinterpret_cast<const char*>(startOf(*region.file)) + region.offset, region.size};
}

}  // namespace

Tensor Region::as(DType dtype) const {
  if (size % byteSize(dtype) != 0) fail<FileError>(size, " bytes are no whole number of ", dtype);
  if (size == 0) return Tensor(Type{dtype, Shape(1, 0)});
  return copyOfTensorAt(*file, offset, {dtype, Shape(1, static_cast<int64_t>(size / byteSize(dtype)))});
}

Region Region::take(uint64_t count) {
  requireInside(count <= size);
  const Region first{file, offset, count};
  offset += count;
  size -= count;
  return first;
}

Table::Table(const FileContents& file, size_t position) : file_(&file), position_(position) {
  requireInside(verifierOf(file).VerifyTableStart(startOf(file) + position));
}

Table Table::rootOf(const FileContents& file) { return {file, targetOf(file, 0)}; }

size_t Table::find(int field) const {
  if (file_ == nullptr) return 0;
  const auto* table = reinterpret_cast<const flatbuffers::Table*>(startOf(*file_) + position_);
  const size_t offset = table->GetOptionalFieldOffset(flatbuffers::FieldIndexToOffset(field));
  return offset == 0 ? 0 : position_ + offset;
}

bool Table::has(int field) const { return find(field) != 0; }

template <typename T>
T Table::scalar(int field, T fallback) const {
  const size_t at = find(field);
  if (at == 0) return fallback;
  requireInside(verifierOf(*file_).Verify<T>(at));
  return flatbuffers::ReadScalar<T>(startOf(*file_) + at);
}

int64_t Table::integer(int field, int32_t fallback) const { return scalar(field, fallback); }
int64_t Table::code(int field, uint8_t fallback) const { return scalar(field, fallback); }
double Table::real(int field, float fallback) const { return scalar(field, fallback); }

Region Table::bytes(int field, size_t elementSize) const {
  return has(field) ? vectorAt(*file_, targetOf(*file_, find(field)), elementSize) : Region{};
}

std::string Table::text(int field) const { return textOf(bytes(field)); }

Table Table::table(int field) const {
  return has(field) ? Table(*file_, targetOf(*file_, find(field))) : Table();
}

std::vector<size_t> Table::targets(int field) const {
  constexpr size_t kMostEntries = 1'000'000;
  constexpr size_t kStep = sizeof(flatbuffers::uoffset_t);
  const Region offsets = bytes(field, kStep);
  if (offsets.size / kStep > kMostEntries)
    fail<FileError>("a list passes the limit of ", kMostEntries, " entries");
  std::vector<size_t> positions;
  for (size_t at = 0; at < offsets.size; at += kStep)
    positions.push_back(targetOf(*file_, offsets.offset + at));
  return positions;
}

std::vector<std::string> Table::texts(int field) const {
  std::vector<std::string> all;
  size_t total = 0;
  for (const size_t position : targets(field)) {
    total += all.emplace_back(textOf(vectorAt(*file_, position, 1))).size();
    if (total > kMostTextBytes) fail<FileError>("its names pass the limit of ", kMostTextBytes, " bytes");
  }
  return all;
}

std::vector<Table> Table::tables(int field) const {
  std::vector<Table> all;
  for (const size_t position : targets(field)) all.push_back(Table(*file_, position));
  return all;
}

}  // namespace lz::mnn_reader
