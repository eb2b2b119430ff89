// Reads and writes .npz files: zip archives of .npy files.
#include <deque>

#include "core/message.hpp"
#include "express/files/saving.hpp"
#include "lazulite/npy.hpp"
#include "train/data/npy_layout.hpp"
#include "train/data/zip_reader.hpp"
#include "train/data/zip_writer.hpp"

namespace lz {
namespace {

constexpr std::string_view kExtension = ".npy";

}  // namespace

std::map<std::string, Tensor> readNpz(const std::filesystem::path& path) {
  std::string place;
  try {
    const ZipReader archive(FileContents::map(path));
    std::map<std::string, Tensor> tensors;
    for (const std::string& entry : archive.names()) {
      std::string name = entry;
      if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
      place = message("the array \"", name, "\" of ");
      if (!tensors.emplace(name, parseNpy(archive.read(entry))).second) fail("there are two of that name");
    }
    return tensors;
  } catch (const Error& error) {
    fail<FileError>("cannot read ", place, "\"", path.string(), "\": ", error.what());
  }
}

void writeNpz(const std::map<std::string, Tensor>& tensors, const std::filesystem::path& path,
              bool compressed) {
  whileSaving(path, [&] {
    if (tensors.empty()) fail("there are no arrays to write");
    std::deque<NpyParts> kept;
    std::vector<ZipEntry> entries;
    for (const auto& [name, tensor] : tensors) {
      const NpyParts& parts = kept.emplace_back(tensor);
      entries.push_back({message(name, kExtension), {std::as_bytes(std::span(parts.header)), parts.data()}});
    }
    writeZip(entries, path, compressed);
  });
}

}  // namespace lz
