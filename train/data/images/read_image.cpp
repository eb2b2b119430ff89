// Picks an image's codec, and makes what it gives upright and of the channels asked for.
#include "core/message.hpp"
#include "express/files/file_contents.hpp"
#include "train/data/images/codecs.hpp"
#include "train/data/images/pixels.hpp"
#include "train/data/letter_case.hpp"

namespace lz {
namespace {

/// What makes an image upright, for EXIF's orientations 1 to 8.
constexpr Orientation kCorrections[] = {{false, false, false}, {true, false, false}, {true, true, false},
                                        {false, true, false},  {false, false, true}, {false, true, true},
                                        {true, true, true},    {true, false, true}};

Tensor decode(std::span<const std::byte> bytes, const DecodeOptions& options) {
  const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (start.empty()) fail<FileError>("it is empty");
  const bool isJpeg = start.starts_with("\xFF\xD8");
  if (!isJpeg && !start.starts_with("\x89PNG")) fail<FileError>("it is neither a JPEG nor a PNG image");
  auto [pixels, orientation] = isJpeg ? decodeJpeg(bytes, options.leastSide) : decodePng(bytes);
  if (orientation >= 1 && orientation <= 8) pixels = reorient(pixels, kCorrections[orientation - 1]);
  return withChannels(pixels, options.channels);
}

}  // namespace

Tensor readImage(const std::filesystem::path& path, const DecodeOptions& options) {
  try {
    return decode(FileContents::map(path).bytes, options);
  } catch (const Error& error) {
    fail<FileError>("cannot read the image \"", path.string(), "\": ", error.what());
  }
}

Tensor decodeImage(std::span<const std::byte> bytes, const DecodeOptions& options) {
  try {
    return decode(bytes, options);
  } catch (const Error& error) {
    fail<FileError>("cannot read the image in memory: ", error.what());
  }
}

bool isImageFile(const std::filesystem::path& path) {
  constexpr std::string_view kExtensions[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png"};
  return std::ranges::find(kExtensions, lowerCase(path.extension().string())) != std::end(kExtensions);
}

}  // namespace lz
