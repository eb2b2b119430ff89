// The text of a .param file, as a list of layers.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lazulite/converters.hpp"

namespace lz::ncnn_reader {

struct StoredLayer {
  std::string type;
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// Numbers, lists of them and strings, by id.
  std::map<int, ForeignAttribute> settings;
};

bool startsAsParam(std::string_view text);

/// Throws a `FileError` that names the line.
std::vector<StoredLayer> parseParam(std::string_view text);

}  // namespace lz::ncnn_reader
