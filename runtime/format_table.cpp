// The formats of `lazulite::runtime`, which has no foreign ones.
#include "express/files/model_format.hpp"

namespace lz {

std::span<const ModelFormat> modelFormats() {
  static const ModelFormat formats[] = {lzFormat()};
  return formats;
}

}  // namespace lz
