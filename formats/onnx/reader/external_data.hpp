// The files beside a model that hold its large tensors.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "express/files/file_contents.hpp"

namespace lz::onnx_reader {

class ExternalData {
 public:
  /// `model` is empty for one in memory, which can have no such files.
  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}

  /// The tensor that the entries "location", "offset" and "length" point to.
  Tensor read(const std::map<std::string, std::string>& entries, const Type& type);

 private:
  std::filesystem::path resolve(const std::string& location) const;

  std::filesystem::path model_;
  std::map<std::string, FileContents> files_;
};

}  // namespace lz::onnx_reader
