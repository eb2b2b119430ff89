// Reads IDX files: two zero bytes, a type code, a rank, then the sizes and the elements, all big-endian.
#include <zlib.h>

#include <system_error>

#include "core/message.hpp"
#include "express/files/file_descriptor.hpp"
#include "lazulite/data.hpp"
#include "train/data/byte_order.hpp"
#include "train/data/deflate.hpp"

namespace lz {
namespace {

/// Throws a `FileError` with the cause alone.
class IdxFile {
 public:
  explicit IdxFile(const std::filesystem::path& path) {
    std::error_code error;
    bytes_ = std::filesystem::file_size(path, error);
    if (error) fail<FileError>(error.message());
    file_.reset(gzopen(path.c_str(), "rbe"));
    if (!file_) failWithSystemError();
  }

  Tensor read(const Type& type) {
    if (gzdirect(file_.get()) != 0 && type.bytes() > bytes_) failAsTruncated();
    if (type.bytes() / kTightestPacking > bytes_) {
      fail<FileError>("it claims more than the file can hold: the limit is ", kTightestPacking,
                      " times its size");
    }
    Tensor tensor(type);
    if (gzfread(tensor.mutableData(), 1, tensor.bytes(), file_.get()) != tensor.bytes()) {
      requireNoError();
      failAsTruncated();
    }
    return fromBigEndian(std::move(tensor));
  }

  /// Reading to the end is also what makes zlib compare the checksum.
  void requireEnd() {
    if (gzgetc(file_.get()) != -1) fail<FileError>("the file is longer than its header says");
    requireNoError();
  }

 private:
  [[noreturn]] static void failAsTruncated() { fail<FileError>("the file is truncated"); }

  void requireNoError() {
    int code = Z_OK;
    const char* cause = gzerror(file_.get(), &code);
    if (code == Z_BUF_ERROR) failAsTruncated();
    if (code != Z_OK) fail<FileError>(cause);
  }

  uint64_t bytes_ = 0;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
};

std::optional<DType> dtypeOfCode(uint8_t code) {
  constexpr std::pair<uint8_t, DType> kCodes[] = {{0x08, DType::UInt8},   {0x09, DType::Int8},
                                                  {0x0B, DType::Int16},   {0x0C, DType::Int32},
                                                  {0x0D, DType::Float32}, {0x0E, DType::Float64}};
  for (const auto& [known, dtype] : kCodes) {
    if (known == code) return dtype;
  }
  return {};
}

}  // namespace

Tensor readIdx(const std::filesystem::path& path) {
  try {
    IdxFile file(path);
    const std::vector header = file.read({DType::UInt8, {4}}).toVector<uint8_t>();
    const std::optional<DType> dtype = dtypeOfCode(header[2]);
    if (header[0] != 0 || header[1] != 0 || !dtype) fail<FileError>("it is not an IDX file");
    if (header[3] > kMaxRank) fail<FileError>("its rank is past the limit of ", kMaxRank);
    Tensor tensor = file.read({*dtype, file.read({DType::UInt32, {header[3]}}).toVector<int64_t>()});
    file.requireEnd();
    return tensor;
  } catch (const Error& error) {
    fail<FileError>("cannot read \"", path.string(), "\": ", error.what());
  }
}

}  // namespace lz
