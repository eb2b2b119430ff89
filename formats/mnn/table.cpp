// Follows a file's offsets with FlatBuffers' verifier.
#include "formats/mnn/table.hpp"

#include <flatbuffers/flatbuffers.h>

#include "core/message.hpp"

namespace lz::mnn_reader {
namespace {

constexpr size_t kMostNameBytes = 4096;
constexpr size_t kOffsetBytes = sizeof(flatbuffers::uoffset_t);

const uint8_t* startOf(const Source& file) {
  return reinterpret_cast<const uint8_t*>(file.contents().bytes.data());
}

flatbuffers::Verifier verifierOf(const Source& file) {
  const size_t size = file.contents().bytes.size();
  if (size >= FLATBUFFERS_MAX_BUFFER_SIZE) fail<FileError>("it passes the format's limit of 2 GiB");
  return {startOf(file), size};
}

void requireInside(bool isInside) {
  if (!isInside) fail<FileError>("a part of it lies past the end of the file, which is truncated or damaged");
}

size_t targetOf(const Source& file, size_t position) {
  const size_t offset = verifierOf(file).VerifyOffset(position);
  requireInside(offset != 0);
  return position + offset;
}

Region vectorAt(Source& file, size_t position, size_t elementSize) {
  size_t end = 0;
  requireInside(verifierOf(file).VerifyVectorOrString(startOf(file) + position, elementSize, &end));
  const size_t first = position + sizeof(flatbuffers::uoffset_t);
  return {&file, first, end - first};
}

std::string textOf(const Region& region) {
  if (region.size > kMostNameBytes) fail<FileError>("a name passes the limit of ", kMostNameBytes, " bytes");
  if (region.size == 0) return {};
  region.file->spend(region.size);
  return {reinterpret_cast<const char*>(startOf(*region.file)) + region.offset, region.size};
}

}  // namespace

void Source::spend(size_t bytes) {
  constexpr size_t kTimesItsSize = 4;
  // The settings in a loop's body are read again in each round.
  constexpr size_t kFurtherMebibytes = 8;
  spent_ += bytes;
  if (spent_ <= kTimesItsSize * contents_.bytes.size() + (kFurtherMebibytes << 20)) return;
  fail<FileError>("its entries share their bytes, and unpack past the limit of ", kTimesItsSize,
                  " times its size and ", kFurtherMebibytes, " MiB more");
}

Tensor Region::as(DType dtype) const {
  if (size % byteSize(dtype) != 0) fail<FileError>(size, " bytes are no whole number of ", dtype);
  if (size == 0) return Tensor(Type{dtype, Shape(1, 0)});
  file->spend(size);
  return copyOfTensorAt(file->contents(), offset,
                        {dtype, Shape(1, static_cast<int64_t>(size / byteSize(dtype)))});
}

Region Region::take(uint64_t count) {
  requireInside(count <= size);
  const Region first{file, offset, count};
  offset += count;
  size -= count;
  return first;
}

Table::Table(Source& file, size_t position) : file_(&file), position_(position) {
  requireInside(verifierOf(file).VerifyTableStart(startOf(file) + position));
}

Table Table::rootOf(Source& file) { return {file, targetOf(file, 0)}; }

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

int64_t Table::count(int field) const {
  return static_cast<int64_t>(bytes(field, kOffsetBytes).size / kOffsetBytes);
}

std::vector<size_t> Table::targets(int field) const {
  constexpr int64_t kMostEntries = 1'000'000;
  if (count(field) > kMostEntries) fail<FileError>("a list passes the limit of ", kMostEntries, " entries");
  const Region offsets = bytes(field, kOffsetBytes);
  if (offsets.size == 0) return {};
  file_->spend(offsets.size);
  std::vector<size_t> positions;
  for (size_t at = 0; at < offsets.size; at += kOffsetBytes)
    positions.push_back(targetOf(*file_, offsets.offset + at));
  return positions;
}

std::vector<std::string> Table::texts(int field) const {
  std::vector<std::string> all;
  for (const size_t position : targets(field)) all.push_back(textOf(vectorAt(*file_, position, 1)));
  return all;
}

std::vector<Table> Table::tables(int field) const {
  std::vector<Table> all;
  for (const size_t position : targets(field)) all.push_back(Table(*file_, position));
  return all;
}

}  // namespace lz::mnn_reader
