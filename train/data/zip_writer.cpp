#include "train/data/zip_writer.hpp"

#include <zip.h>

#include "core/message.hpp"
#include "express/files/atomic_write.hpp"

namespace lz {
namespace {

/// An archive that is put together in memory.
class NewArchive {
 public:
  NewArchive() : source_(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free) {
    if (source_) zip_.reset(zip_open_from_source(source_.get(), ZIP_TRUNCATE, nullptr));
    if (!zip_) throw std::bad_alloc();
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

}  // namespace

void writeZip(const std::vector<ZipEntry>& entries, const std::filesystem::path& path, bool compressed) {
  NewArchive archive;
  for (const auto& [name, parts] : entries) {
    std::vector<zip_buffer_fragment_t> fragments;
    for (const std::span<const std::byte> part : parts)
      fragments.push_back({reinterpret_cast<uint8_t*>(const_cast<std::byte*>(part.data())), part.size()});
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), fragments.data(), fragments.size(), 0);
    archive.require(source != nullptr);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    archive.require(
        index >= 0 &&
        zip_set_file_compression(archive.get(), index, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0) == 0);
  }
  writeAtomically(path, [&](const ByteSink& sink) { archive.closeInto(sink); });
}

}  // namespace lz
