// NumPy's .npy and .npz files. Pickled objects are refused, never run.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "lazulite/tensor.hpp"

namespace lz {

/// Takes either byte order, and C or Fortran order. If `mapped`, a little-endian array in C order is read
/// where it lies, so it may be larger than memory; the file must then not be written while the tensor lives.
Tensor readNpy(const std::filesystem::path& path, bool mapped = false);
/// The arrays under their names, without ".npy".
std::map<std::string, Tensor> readNpz(const std::filesystem::path& path);

/// For both, a file at `path` is replaced only once the new one is whole. NumPy has no bfloat16, so that is
/// written as float32.
void writeNpy(const Tensor& tensor, const std::filesystem::path& path);
void writeNpz(const std::map<std::string, Tensor>& tensors, const std::filesystem::path& path,
              bool compressed = false);

}  // namespace lz
