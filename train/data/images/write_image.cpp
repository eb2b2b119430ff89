// Writes an image to a file.
#include "core/message.hpp"
#include "express/files/atomic_write.hpp"
#include "train/data/images/codecs.hpp"

namespace lz {

void writePng(const Tensor& image, const std::filesystem::path& path) {
  try {
    writeAtomically(path, [&](const ByteSink& sink) { sink(encodePng(image)); });
  } catch (const Error&) {
    rethrowWithContext(message("cannot save \"", path.string(), "\": "));
  }
}

}  // namespace lz
