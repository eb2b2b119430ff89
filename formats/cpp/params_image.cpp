// Writes .params files, and reads the trained tensors back from one.
#include "formats/cpp/params_image.hpp"

#include <utility>

#include "core/hash.hpp"
#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/files/file_contents.hpp"
#include "formats/cpp/kernels/params_format.hpp"

namespace lz {
namespace cpp {
namespace {

/// In the list of trained tensors. It is followed by the name, and by the type as text.
struct TrainedEntry {
  uint64_t offset;
  uint64_t nameBytes;
  uint64_t typeBytes;
};

std::string_view takeText(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) fail<FileError>(portable::describe(portable::Status::Damaged));
  return std::exchange(rest, rest.substr(size)).substr(0, size);
}

TensorMap trainedTensorsIn(const FileContents& file, const Module& module) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.bytes.data());
  portable::ParamsHeader header;
  portable::Status status = portable::readHeader(bytes, file.bytes.size(), header);
  if (status == portable::Status::Ok && !portable::isIntact(bytes, file.bytes.size(), header))
    status = portable::Status::Damaged;
  if (status != portable::Status::Ok) fail<FileError>(portable::describe(status));

  std::string_view rest(reinterpret_cast<const char*>(bytes), file.bytes.size());
  takeText(rest, header.listOffset);
  std::string_view list = takeText(rest, header.listBytes);
  if (list.empty()) fail<FileError>("it is not of a training step, so its weights are folded and packed");
  std::map<std::string, Type, std::less<>> types;
  for (const ModelSlot& slot : slotsOf(module)) types.emplace(slot.name, slot.value.type());
  TensorMap tensors;
  while (!list.empty()) {
    TrainedEntry entry;
    std::memcpy(&entry, takeText(list, sizeof(entry)).data(), sizeof(entry));
    const std::string name(takeText(list, entry.nameBytes));
    const std::string_view type = takeText(list, entry.typeBytes);
    const auto own = types.find(name);
    if (own == types.end()) fail("the module has no parameter or buffer \"", name, "\"");
    if (toString(own->second) != type)
      fail<ShapeError>("\"", name, "\" is ", type, ", but the module's is ", own->second);
    tensors[name] = Tensor::copyOf(own->second, file.tensorAt(entry.offset, own->second).data());
  }
  return tensors;
}

}  // namespace

ParamsImage::ParamsImage(const std::vector<State>& states) : bytes_(sizeof(portable::ParamsHeader), '\0') {
  std::string list;
  for (const auto& [name, initial] : states) {
    stateOffsets_.push_back(append(initial.data(), initial.bytes()));
    if (name.empty()) continue;
    const std::string type = toString(initial.type());
    const TrainedEntry entry{stateOffsets_.back(), name.size(), type.size()};
    list.append(reinterpret_cast<const char*>(&entry), sizeof(entry)).append(name).append(type);
  }
  listBytes_ = list.size();
  listOffset_ = append(list.data(), list.size());
}

size_t ParamsImage::append(const void* data, size_t size) {
  const int64_t alignment = size < portable::kParamsAlignment ? sizeof(double) : portable::kParamsAlignment;
  const size_t offset = roundUp(std::ssize(bytes_), alignment);
  bytes_.resize(offset);
  bytes_.append(static_cast<const char*>(data), size);
  return offset;
}

size_t ParamsImage::addConstant(const Tensor& contents) {
  const std::string_view wanted(static_cast<const char*>(contents.data()), contents.bytes());
  const auto [entry, isNew] = constants_.try_emplace(hashBytes(wanted.data(), wanted.size()));
  if (isNew || bytes_.compare(entry->second, wanted.size(), wanted) != 0)
    entry->second = append(wanted.data(), wanted.size());
  return entry->second;
}

uint64_t ParamsImage::seal(std::string_view code) {
  bytes_.resize(roundUp(std::ssize(bytes_), portable::kParamsAlignment));
  Hasher hasher;
  hasher.add(hashBytes(code.data(), code.size()), hashBytes(bytes_.data(), bytes_.size()));
  portable::ParamsHeader header{portable::kParamsMagic,
                                portable::kParamsVersion,
                                0,
                                hasher.digest().low,
                                bytes_.size(),
                                listOffset_,
                                listBytes_,
                                0};
  std::memcpy(bytes_.data(), &header, sizeof(header));
  header.checksum =
      portable::checksumOf(reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
  std::memcpy(bytes_.data(), &header, sizeof(header));
  return header.fingerprint;
}

}  // namespace cpp

void loadTrainedParams(Module& module, const std::filesystem::path& path) {
  try {
    module.loadParameters(cpp::trainedTensorsIn(FileContents::map(path), module), false);
  } catch (const Error&) {
    rethrowWithContext(path.string() + ": ");
  }
}

}  // namespace lz
