// Reads IDX files: two zero bytes, a type code, a rank, then the sizes and the elements, all big-endian.
#include <zlib.h>

#include <bit>
#include <cerrno>
#include <system_error>

#include "core/message.hpp"
#include "lazulite/data.hpp"

namespace lz {
namespace {

class IdxFile {
 public:
  explicit IdxFile(const std::filesystem::path& path)
      : path_(path), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) refuse(std::generic_category().message(errno));
  }

  /// Grows with what arrives, so that a header cannot claim memory that the file does not fill.
  std::vector<uint8_t> read(size_t count) {
    constexpr size_t kChunk = size_t{1} << 24;
    std::vector<uint8_t> bytes;
    while (bytes.size() < count) {
      const size_t start = bytes.size();
      const auto size = static_cast<int>(std::min(kChunk, count - start));
      bytes.resize(start + size);
      if (gzread(file_.get(), bytes.data() + start, size) != size) {
        requireNoError();
        refuse("the file is truncated");
      }
    }
    return bytes;
  }

  /// Reading to the end is also what makes zlib compare the checksum.
  void requireEnd() {
    if (gzgetc(file_.get()) != -1) refuse("the file is longer than its header says");
    requireNoError();
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail<FileError>("cannot read \"", path_.string(), "\": ", cause);
  }

 private:
  void requireNoError() {
    int code = Z_OK;
    const char* cause = gzerror(file_.get(), &code);
    if (code != Z_OK) refuse(code == Z_BUF_ERROR ? "the file is truncated" : cause);
  }

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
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

Tensor readElements(IdxFile& file, const Type& type) {
  std::vector<uint8_t> bytes = file.read(type.bytes());
  const size_t width = byteSize(type.dtype);
  if (std::endian::native == std::endian::little && width > 1) {
    for (size_t i = 0; i < bytes.size(); i += width) std::reverse(&bytes[i], &bytes[i] + width);
  }
  return Tensor::copyOf(type, bytes.data());
}

}  // namespace

Tensor readIdx(const std::filesystem::path& path) {
  IdxFile file(path);
  const std::vector<uint8_t> header = file.read(4);
  const std::optional<DType> dtype = dtypeOfCode(header[2]);
  if (header[0] != 0 || header[1] != 0 || !dtype || header[3] > kMaxRank)
    file.refuse("it is not an IDX file");
  const Shape shape = readElements(file, {DType::UInt32, {header[3]}}).toVector<int64_t>();
  Tensor tensor;
  try {
    tensor = readElements(file, {*dtype, shape});
  } catch (const ShapeError& error) {
    file.refuse(error.what());
  }
  file.requireEnd();
  return tensor;
}

}  // namespace lz
