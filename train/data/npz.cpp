// Reads and writes .npz files: zip archives of .npy files.
#include <zip.h>

#include <array>
#include <deque>

#include "core/message.hpp"
#include "express/files/atomic_write.hpp"
#include "lazulite/npy.hpp"
#include "train/data/npy_layout.hpp"

namespace lz {
namespace {

constexpr std::string_view kExtension = ".npy";
/// Deflate packs no tighter than this, so an entry that claims more is refused before memory is taken for it.
constexpr uint64_t kTightestPacking = 1032;

/// An archive over bytes in memory.
class Archive {
 public:
  Archive(std::span<const std::byte> bytes, int flags)
      : source_(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free) {
    if (!source_) throw std::bad_alloc();
    zip_error_t error;
    zip_error_init(&error);
    zip_.reset(zip_open_from_source(source_.get(), flags, &error));
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (!zip_) fail<FileError>("it is not an .npz file, or is truncated (", cause, ")");
    zip_source_keep(source_.get());
  }

  zip_t* get() const { return zip_.get(); }
  void require(bool succeeded) const {
    if (!succeeded) fail<FileError>(zip_strerror(get()));
  }

  void closeInto(const ByteSink& sink) {
    require(zip_close(get()) == 0);
    std::ignore = zip_.release();
    if (zip_source_open(source_.get()) != 0) fail<FileError>("the archive could not be put together");
    std::vector<std::byte> chunk(size_t{1} << 20);
    while (const int64_t size = zip_source_read(source_.get(), chunk.data(), chunk.size())) {
      if (size < 0) fail<FileError>("the archive could not be put together");
      sink(std::span(chunk).first(size));
    }
  }

 private:
  std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> source_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

FileContents unpack(const Archive& archive, const zip_stat_t& entry, uint64_t archiveBytes) {
  if (entry.size / kTightestPacking > archiveBytes) fail<FileError>("it claims more than the file can hold");
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive.get(), entry.index, 0),
                                                               zip_fclose);
  archive.require(file != nullptr);
  const auto bytes = std::make_shared<Tensor>(DType::UInt8, Shape{static_cast<int64_t>(entry.size)});
  auto* data = static_cast<std::byte*>(bytes->mutableData());
  // Reading past the end is what makes libzip compare the checksum.
  std::byte extra{};
  if (zip_fread(file.get(), data, entry.size) != bytes->count() || zip_fread(file.get(), &extra, 1) != 0) {
    fail<FileError>("it is damaged (", zip_file_strerror(file.get()), ")");
  }
  return {{data, entry.size}, bytes};
}

}  // namespace

std::map<std::string, Tensor> readNpz(const std::filesystem::path& path) {
  std::string place;
  try {
    const FileContents file = FileContents::map(path);
    if (file.bytes.empty()) fail<FileError>("it is empty");
    const Archive archive(file.bytes, ZIP_RDONLY);
    std::map<std::string, Tensor> tensors;
    for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
      zip_stat_t entry;
      archive.require(zip_stat_index(archive.get(), index, 0, &entry) == 0);
      std::string name = entry.name;
      if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
      place = message("the array \"", name, "\" of ");
      tensors[name] = parseNpy(unpack(archive, entry, file.bytes.size()));
    }
    return tensors;
  } catch (const Error& error) {
    fail<FileError>("cannot read ", place, "\"", path.string(), "\": ", error.what());
  }
}

void writeNpz(const std::map<std::string, Tensor>& tensors, const std::filesystem::path& path,
              bool compressed) {
  try {
    if (tensors.empty()) fail("there are no arrays to write");
    std::deque<NpyParts> kept;
    Archive archive({}, ZIP_TRUNCATE);
    for (const auto& [name, tensor] : tensors) {
      NpyParts& parts = kept.emplace_back(tensor);
      const std::array<zip_buffer_fragment_t, 2> fragments{
          {{reinterpret_cast<uint8_t*>(parts.header.data()), parts.header.size()},
           {static_cast<uint8_t*>(const_cast<void*>(parts.elements.data())), parts.elements.bytes()}}};
      zip_source_t* source = zip_source_buffer_fragment(archive.get(), fragments.data(), fragments.size(), 0);
      archive.require(source != nullptr);
      const int64_t index =
          zip_file_add(archive.get(), message(name, kExtension).c_str(), source, ZIP_FL_ENC_UTF_8);
      if (index < 0) zip_source_free(source);
      archive.require(
          index >= 0 &&
          zip_set_file_compression(archive.get(), index, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0) == 0);
    }
    writeAtomically(path, [&](const ByteSink& sink) { archive.closeInto(sink); });
  } catch (const Error&) {
    rethrowWithContext(message("cannot save \"", path.string(), "\": "));
  }
}

}  // namespace lz
