// Maps files, and checks the tensors that are read from them.
#include "express/files/file_contents.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "core/storage.hpp"
#include "express/files/file_descriptor.hpp"

namespace lz {
namespace {

/// The deleter of a mapping, by whose type an owner is known to be one.
struct Unmap {
  size_t size;
  void operator()(void* mapping) const { ::munmap(mapping, size); }
};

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

  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) failWithSystemError();
  return {{static_cast<const std::byte*>(start), size}, std::shared_ptr<void>(start, Unmap{size}), path};
}

FileContents FileContents::copyOf(std::span<const std::byte> bytes) {
  if (bytes.empty()) return {};
  // A tensor's memory is aligned as the weights in it need.
  const auto copy = std::make_shared<const Tensor>(
      Tensor::copyOf({DType::UInt8, {static_cast<int64_t>(bytes.size())}}, bytes.data()));
  return {{static_cast<const std::byte*>(copy->data()), bytes.size()}, copy};
}

Tensor FileContents::tensorAt(uint64_t offset, const Type& type) const {
  validateShape(type.shape, /*allowFree=*/false);
  if (offset > bytes.size() || type.bytes() > bytes.size() - offset) {
    fail<FileError>("its data goes past the end of the file, which is truncated or damaged");
  }
  const std::span<const std::byte> data = bytes.subspan(offset, type.bytes());
  if (data.empty()) return Tensor(type);
  const auto isTruthValue = [](std::byte element) { return element <= std::byte{1}; };
  if (type.dtype == DType::Bool && !std::all_of(data.begin(), data.end(), isTruthValue)) {
    fail<FileError>("it holds a bool that is neither 0 nor 1");
  }
  return offset % byteSize(type.dtype) == 0 ? Tensor::borrow(type, data.data(), owner)
                                            : Tensor::copyOf(type, data.data());
}

void dropResidentPages(const Tensor& tensor) {
  if (!tensor || std::get_deleter<Unmap>(tensor.storage()->owner()) == nullptr) return;
  std::byte* start = tensor.storage()->data();
  const size_t intoPage = reinterpret_cast<uintptr_t>(start) % static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  ::madvise(start - intoPage, tensor.bytes() + intoPage, MADV_DONTNEED);
}

}  // namespace lz
