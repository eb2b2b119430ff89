// Maps files, and checks the tensors that are read from them.
#include "express/files/file_contents.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "core/storage.hpp"
#include "express/files/file_descriptor.hpp"

namespace lz {
namespace {

// Reading one page of a mapping may bring in all those of the same huge page.
constexpr size_t kFaultSpan = size_t{2} << 20;
// Smaller tensors are copied. Most are biases, which every run reads, and would keep their neighbours
// resident.
constexpr size_t kLeastBytesInFile = size_t{16} << 10;

/// The deleter of a mapping, by whose type an owner is known to be one.
struct Mapping {
  std::span<std::byte> bytes;
  std::filesystem::path path;
  struct stat status;

  void operator()(void* /*start*/) const { ::munmap(bytes.data(), bytes.size()); }

  void dropPages(std::span<const std::byte> part) const {
    const auto offset = static_cast<size_t>(part.data() - bytes.data());
    const size_t begin = offset / kFaultSpan * kFaultSpan;
    const size_t end =
        std::min(bytes.size(), (offset + part.size() + kFaultSpan - 1) / kFaultSpan * kFaultSpan);
    ::madvise(bytes.data() + begin, end - begin, MADV_DONTNEED);
  }

  /// A file that was removed, or replaced by another, stays whole for us.
  void requireUnchanged() const {
    struct stat now{};
    if (::stat(path.c_str(), &now) != 0 || now.st_ino != status.st_ino || now.st_dev != status.st_dev) return;
    if (now.st_size != status.st_size || now.st_mtim.tv_sec != status.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != status.st_mtim.tv_nsec) {
      fail<FileError>("\"", path.string(),
                      "\" was overwritten after it was loaded, and weights are read from it ",
                      "when they are needed. Load it again; a model that is loaded from bytes needs no file");
    }
  }
};

const Mapping* mappingOf(const std::shared_ptr<const void>& owner) {
  return std::get_deleter<Mapping>(owner);
}

class MappedPart final : public FilePart {
 public:
  MappedPart(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
      : bytes_(bytes), owner_(std::move(owner)) {}

  void copyTo(void* target, size_t bytes) const override {
    const Mapping& mapping = *mappingOf(owner_);
    mapping.requireUnchanged();
    for (size_t done = 0; done < bytes; done += kFaultSpan) {
      const std::span piece = bytes_.subspan(done, std::min(kFaultSpan, bytes - done));
      std::memcpy(static_cast<std::byte*>(target) + done, piece.data(), piece.size());
      mapping.dropPages(piece);
    }
  }
  void dropPages() const override { mappingOf(owner_)->dropPages(bytes_); }

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
};

std::span<const std::byte> checkedElements(std::span<const std::byte> file, uint64_t offset,
                                           const Type& type) {
  validateShape(type.shape, /*allowFree=*/false);
  if (offset > file.size() || type.bytes() > file.size() - offset) {
    fail<FileError>("its data goes past the end of the file, which is truncated or damaged");
  }
  const std::span<const std::byte> data = file.subspan(offset, type.bytes());
  const auto isTruthValue = [](std::byte element) { return element <= std::byte{1}; };
  if (type.dtype == DType::Bool && !std::all_of(data.begin(), data.end(), isTruthValue)) {
    fail<FileError>("it holds a bool that is neither 0 nor 1");
  }
  return data;
}

Tensor tensorOver(std::span<const std::byte> data, const Type& type, const std::shared_ptr<const void>& owner,
                  bool inPlace) {
  if (mappingOf(owner) == nullptr || data.size() < kLeastBytesInFile) {
    const bool borrows = inPlace && data.size() >= kLeastBytesInFile;
    return borrows ? Tensor::borrow(type, data.data(), owner) : Tensor::copyOf(type, data.data());
  }
  return {type, std::make_shared<Storage>(inPlace ? data.data() : nullptr, data.size(),
                                          std::make_shared<MappedPart>(data, owner))};
}

}  // namespace

static_assert(std::endian::native == std::endian::little, "files are read in place, and are little-endian");

FileContents FileContents::map(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) failWithSystemError();
  if (S_ISDIR(status.st_mode)) fail<FileError>("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail<FileError>("it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {.path = path};

  std::filesystem::path absolutePath = std::filesystem::absolute(path);
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED && errno == ENOMEM) throw std::bad_alloc();
  if (start == MAP_FAILED) failWithSystemError();
  const std::span bytes(static_cast<std::byte*>(start), size);
  return {bytes, std::shared_ptr<void>(start, Mapping{bytes, std::move(absolutePath), status}), path};
}

FileContents FileContents::copyOf(std::span<const std::byte> bytes) {
  if (bytes.empty()) return {};
  // A tensor's memory is aligned as the weights in it need.
  const auto copy = std::make_shared<const Tensor>(
      Tensor::copyOf({DType::UInt8, {static_cast<int64_t>(bytes.size())}}, bytes.data()));
  return {{static_cast<const std::byte*>(copy->data()), bytes.size()}, copy};
}

Tensor FileContents::tensorAt(uint64_t offset, const Type& type) const {
  const std::span<const std::byte> data = checkedElements(bytes, offset, type);
  return tensorOver(data, type, owner, reinterpret_cast<uintptr_t>(data.data()) % byteSize(type.dtype) == 0);
}

Tensor copyOfTensorAt(const FileContents& file, uint64_t offset, const Type& type) {
  return tensorOver(checkedElements(file.bytes, offset, type), type, file.owner, /*inPlace=*/false);
}

void dropResidentPages(const FileContents& file) {
  if (const Mapping* mapping = mappingOf(file.owner)) mapping->dropPages(file.bytes);
}

void dropResidentPages(const Tensor& tensor) {
  if (tensor && tensor.storage()->filePart() != nullptr) tensor.storage()->filePart()->dropPages();
}

}  // namespace lz
