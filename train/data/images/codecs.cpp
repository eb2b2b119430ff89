#include "train/data/images/codecs.hpp"

#include "core/message.hpp"

#if LAZULITE_IMAGES

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <csetjmp>
#include <cstring>

#include "core/shape_math.hpp"
#include "train/data/images/pixels.hpp"

namespace lz {
namespace {

/// `bytes` is a JPEG file, or an EXIF block.
int orientationIn(std::span<const std::byte> bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(exif.get(), reinterpret_cast<const unsigned char*>(bytes.data()),
                      static_cast<unsigned>(bytes.size()));
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

/// JPEG files store inks inverted, as Photoshop began to.
Tensor colorsOfInks(const Tensor& inks) {
  Tensor colors = newImage(inks.shape()[0], inks.shape()[1], 3);
  const std::span<const uint8_t> from = inks.values<uint8_t>();
  uint8_t* to = bytesOf(colors);
  for (size_t i = 0; i < from.size(); i += 4) {
    for (size_t c = 0; c < 3; ++c) *to++ = static_cast<uint8_t>((from[i + c] * from[i + 3] + 127) / 255);
  }
  return colors;
}

class PngReader {
 public:
  explicit PngReader(std::span<const std::byte> bytes)
      : left_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, noteError, [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {
    png_set_read_fn(png_, this, supply);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage read() {
    if (info_ == nullptr) throw std::bad_alloc();
    guarded([&] {
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_strip_alpha(png_);
      png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    Tensor pixels = newImage(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                             png_get_channels(png_, info_));
    std::vector<png_bytep> rows(pixels.shape()[0]);
    uint8_t* start = bytesOf(pixels);
    for (size_t y = 0; y < rows.size(); ++y) rows[y] = start + y * (pixels.bytes() / rows.size());
    guarded([&] {
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });
    return {pixels, orientation()};
  }

 private:
  /// libpng reports an error by jumping back here, so `calls` must hold nothing that has a destructor.
  void guarded(const std::function<void()>& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail<FileError>(error_);
    calls();
  }

  static void noteError(png_structp png, const char* cause) {
    static_cast<PngReader*>(png_get_error_ptr(png))->error_ = cause;
    png_longjmp(png, 1);
  }

  static void supply(png_structp png, png_bytep to, size_t count) {
    std::span<const std::byte>& left = static_cast<PngReader*>(png_get_io_ptr(png))->left_;
    if (count > left.size()) png_error(png, "the file is truncated");
    std::memcpy(to, left.data(), count);
    left = left.subspan(count);
  }

  int orientation() const {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) == 0) return 1;
    const std::string block = std::string("Exif\0\0", 6).append(exif, exif + size);
    return orientationIn(std::as_bytes(std::span(block)));
  }

  std::span<const std::byte> left_;
  std::string error_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

StoredImage decodeJpeg(std::span<const std::byte> bytes, int64_t leastSide) {
  const std::unique_ptr<void, void (*)(tjhandle)> decoder(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  if (!decoder) throw std::bad_alloc();
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string cause = tj3GetErrorStr(decoder.get());
    if (cause.find("remature end") != std::string::npos) fail<FileError>("the file is truncated or damaged");
    // Cameras write harmless oddities, which are warnings.
    if (tj3GetErrorCode(decoder.get()) != TJERR_WARNING) fail<FileError>(cause);
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  // Real progressive files have about ten scans, and each costs a pass over the image.
  constexpr int kMostScans = 500;
  check(tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMostScans));
  check(tj3Set(decoder.get(), TJPARAM_MAXPIXELS, kMaxImagePixels));
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));

  const int64_t height = tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT);
  const int64_t width = tj3Get(decoder.get(), TJPARAM_JPEGWIDTH);
  int divisor = leastSide > 0 && tj3Get(decoder.get(), TJPARAM_LOSSLESS) == 0 ? 8 : 1;
  while (divisor > 1 && std::min(height, width) / divisor < leastSide) divisor /= 2;
  check(tj3SetScalingFactor(decoder.get(), {1, divisor}));

  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const int format = space == TJCS_GRAY                         ? TJPF_GRAY
                     : space == TJCS_CMYK || space == TJCS_YCCK ? TJPF_CMYK
                                                                : TJPF_RGB;
  Tensor pixels = newImage(ceilDivide(height, divisor), ceilDivide(width, divisor), tjPixelSize[format]);
  check(tj3Decompress8(decoder.get(), data, bytes.size(), bytesOf(pixels), 0, format));
  return {format == TJPF_CMYK ? colorsOfInks(pixels) : pixels, orientationIn(bytes)};
}

StoredImage decodePng(std::span<const std::byte> bytes) { return PngReader(bytes).read(); }

std::vector<std::byte> encodePng(const Tensor& image) {
  const Pixels from(image);
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(from.width),
                .height = static_cast<png_uint_32>(from.height),
                .format = from.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::vector<std::byte> bytes(size);
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, from.data, 0, nullptr) == 0)
    fail<FileError>(png.message);
  bytes.resize(size);
  return bytes;
}

}  // namespace lz

#else

namespace lz {

StoredImage decodeJpeg(std::span<const std::byte> /*bytes*/, int64_t /*leastSide*/) {
  fail<FileError>("this build decodes no JPEG; build Lazulite with -DLAZULITE_IMAGES=ON");
}

StoredImage decodePng(std::span<const std::byte> /*bytes*/) {
  fail<FileError>("this build decodes no PNG; build Lazulite with -DLAZULITE_IMAGES=ON");
}

std::vector<std::byte> encodePng(const Tensor& /*image*/) {
  fail<FileError>("this build writes no PNG; build Lazulite with -DLAZULITE_IMAGES=ON");
}

}  // namespace lz

#endif
