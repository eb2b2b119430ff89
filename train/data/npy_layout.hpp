// The bytes of an .npy file, on disk or inside an .npz archive. Errors give the cause alone.
#pragma once

#include <string>

#include "express/files/file_contents.hpp"

namespace lz {

/// The result may read `file` in place.
Tensor parseNpy(const FileContents& file);

struct NpyParts {
  explicit NpyParts(const Tensor& tensor);
  std::span<const std::byte> data() const {
    return {static_cast<const std::byte*>(elements.data()), elements.bytes()};
  }

  Tensor elements;
  std::string header;
};

}  // namespace lz
