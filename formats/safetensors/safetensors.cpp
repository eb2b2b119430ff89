// Reads and writes safetensors: the length of a JSON header, the header, then the tensors back to back.
#include "lazulite/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/files/saving.hpp"
#include "formats/safetensors/safetensors_format.hpp"
#include "train/data/bounded_json.hpp"

namespace lz {
namespace {

using Json = nlohmann::json;
using Metadata = std::map<std::string, std::string>;

constexpr const char* kMetadataKey = "__metadata__";
/// The size is the limit of the format's own library. A tensor takes about 10 values.
constexpr JsonLimits kHeaderLimits{.bytes = 100'000'000, .values = 4'000'000};
constexpr size_t kLengthBytes = sizeof(uint64_t);

constexpr std::pair<DType, std::string_view> kDTypeNames[] = {
    {DType::Float32, "F32"}, {DType::Float64, "F64"}, {DType::BFloat16, "BF16"}, {DType::Float16, "F16"},
    {DType::Int64, "I64"},   {DType::Int32, "I32"},   {DType::Int16, "I16"},     {DType::Int8, "I8"},
    {DType::UInt64, "U64"},  {DType::UInt32, "U32"},  {DType::UInt16, "U16"},    {DType::UInt8, "U8"},
    {DType::Bool, "BOOL"},
};

DType dtypeCalled(const std::string& stored) {
  for (const auto& [dtype, name] : kDTypeNames) {
    if (name == stored) return dtype;
  }
  fail<FileError>("its dtype ", stored, " is not supported");
}

std::string_view storedName(DType wanted) {
  for (const auto& [dtype, name] : kDTypeNames) {
    if (dtype == wanted) return name;
  }
  fail<TypeError>("safetensors has no dtype ", wanted);
}

bool startsWithHeader(std::span<const std::byte> bytes) {
  return bytes.size() > kLengthBytes && bytes[kLengthBytes] == std::byte{'{'} &&
         std::all_of(&bytes[4], &bytes[kLengthBytes], [](std::byte high) { return high == std::byte{0}; });
}

Ints sizesIn(const Json& list) {
  Ints sizes;
  for (const Json& size : list.get_ref<const Json::array_t&>()) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) {
      fail<FileError>("its shape and offsets must be whole numbers, and not negative");
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

struct Contents {
  TensorMap tensors;
  Metadata metadata;
};

struct Placed {
  std::string_view name;
  Type type;
  /// From the start of the data.
  std::pair<int64_t, int64_t> range;
};

template <typename Action>
auto naming(std::string_view tensor, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail<FileError>("the tensor \"", tensor, "\": ", error.what());
  }
}

Placed placeOf(const std::string& name, const Json& entry) {
  const Type type{dtypeCalled(entry.at("dtype").get<std::string>()), sizesIn(entry.at("shape"))};
  validateShape(type.shape, /*allowFree=*/false);
  const Ints range = sizesIn(entry.at("data_offsets"));
  if (range.size() != 2) fail<FileError>("it has ", range.size(), " offsets, not 2");
  if (range[1] - range[0] != static_cast<int64_t>(type.bytes())) {
    fail<FileError>("its offsets ", listText(range), " do not fit its type ", type);
  }
  return {name, type, {range[0], range[1]}};
}

std::string_view headerOf(std::span<const std::byte> file) {
  if (file.size() <= kLengthBytes) fail<FileError>("the file is truncated: it ends before its header");
  if (!startsWithHeader(file)) fail<FileError>("it is not a safetensors file");
  uint64_t bytes = 0;
  std::memcpy(&bytes, file.data(), kLengthBytes);
  if (bytes > kHeaderLimits.bytes) fail<FileError>("its header is past the limit of 100 MB");
  if (bytes > file.size() - kLengthBytes) fail<FileError>("the file is truncated: it ends within its header");
  return {reinterpret_cast<const char*>(file.data()) + kLengthBytes, bytes};
}

Json parseHeader(std::string_view text) {
  try {
    return parseJson(text, kHeaderLimits);
  } catch (const FileError&) {
    rethrowWithContext("its header is damaged: ");
  }
}

Contents parse(const FileContents& file) {
  const std::string_view text = headerOf(file.bytes);
  const Json header = parseHeader(text);
  Contents contents;
  std::vector<Placed> places;
  for (const auto& entry : header.get_ref<const Json::object_t&>()) {
    if (entry.first != kMetadataKey) {
      places.push_back(naming(entry.first, [&] { return placeOf(entry.first, entry.second); }));
    } else if (!entry.second.is_null()) {
      contents.metadata = entry.second.get<Metadata>();
    }
  }

  // In this order no byte is read twice, whatever the header claims.
  std::ranges::sort(places, {}, &Placed::range);
  const uint64_t dataStart = kLengthBytes + text.size();
  int64_t covered = 0;
  for (const Placed& place : places) {
    if (place.range.first != covered)
      fail<FileError>("the file is damaged: its tensors overlap or leave a gap");
    contents.tensors.emplace(
        place.name, naming(place.name, [&] { return file.tensorAt(dataStart + covered, place.type); }));
    covered = place.range.second;
  }
  if (dataStart + covered != file.bytes.size())
    fail<FileError>("the file is damaged: bytes follow its last tensor");
  return contents;
}

Contents readFile(const std::filesystem::path& path) {
  const std::string context = message("cannot load \"", path.string(), "\": ");
  try {
    return parse(FileContents::map(path));
  } catch (const Json::exception& error) {
    fail<FileError>(context, "its header is damaged: ", error.what());
  } catch (const Error&) {
    rethrowWithContext(context);
  }
}

void writeTensors(const TensorMap& tensors, const Metadata& metadata, const ByteSink& sink) {
  std::vector<const TensorMap::value_type*> order;
  for (const auto& entry : tensors) {
    if (entry.first == kMetadataKey) fail("safetensors reserves the name \"", kMetadataKey, "\"");
    if (!entry.second) fail("the tensor \"", entry.first, "\" is empty");
    order.push_back(&entry);
  }
  // The format allows no padding, but with the widest elements first every tensor is aligned.
  std::stable_sort(order.begin(), order.end(), [](const auto* a, const auto* b) {
    return byteSize(a->second.dtype()) > byteSize(b->second.dtype());
  });

  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  size_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    header[name] = {{"dtype", storedName(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail("names and metadata must be UTF-8: ", error.what());
  }
  text.resize(static_cast<size_t>(roundUp(std::ssize(text), kLengthBytes)), ' ');
  const uint64_t headerBytes = text.size();
  try {
    requireJsonWithin(text, kHeaderLimits);
  } catch (const FileError&) {
    rethrowWithContext("its header would be too large: ");
  }

  sink(std::as_bytes(std::span(&headerBytes, 1)));
  sink(std::as_bytes(std::span(text)));
  for (const auto* entry : order) {
    sink({static_cast<const std::byte*>(entry->second.data()), entry->second.bytes()});
  }
}

void writeModule(Module& module, const SaveOptions& options, const ByteSink& sink) {
  if (!options.inputs.empty() || !options.outputNames.empty()) {
    fail("safetensors holds no graph, so it takes no inputs or output names; save as .lz to keep the graph");
  }
  TensorMap tensors;
  for (const ModelSlot& slot : slotsOf(module)) {
    if (slot.persistent) tensors.emplace(slot.name, slot.value.read());
  }
  Metadata metadata = options.metadata;
  metadata.merge(module.info().metadata);
  writeTensors(tensors, metadata, sink);
}

Model refuseAsModel(const FileContents& /*file*/) {
  fail<FileError>("a safetensors file holds weights but no graph. Build the model, then give it the tensors ",
                  "that loadSafetensors (in Python, load_safetensors) returns");
}

}  // namespace

TensorMap loadSafetensors(const std::filesystem::path& path) { return readFile(path).tensors; }

Metadata loadSafetensorsMetadata(const std::filesystem::path& path) { return readFile(path).metadata; }

void saveSafetensors(const TensorMap& tensors, const std::filesystem::path& path, const Metadata& metadata) {
  saveFile(path, [&](const ByteSink& sink) { writeTensors(tensors, metadata, sink); });
}

ModelFormat safetensorsFormat() { return {".safetensors", startsWithHeader, refuseAsModel, writeModule}; }

}  // namespace lz
