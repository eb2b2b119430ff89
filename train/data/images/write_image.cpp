// Writes an image to a file.
#include "express/files/saving.hpp"
#include "train/data/images/codecs.hpp"

namespace lz {

void writePng(const Tensor& image, const std::filesystem::path& path) {
  saveFile(path, [&](const ByteSink& sink) { sink(encodePng(image)); });
}

}  // namespace lz
