// The readers of ncnn and MNN.

#include <algorithm>
#include <charconv>
#include <sstream>

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/readers.hpp"
#include "tests/fuzz/run_once.hpp"

namespace lz::fuzz {
namespace {

/// A .bin must fit its .param exactly. So the weights get zeros to spare, and are cut where the reader says.
ModulePtr loadWithFittedWeights(std::string file) {
  constexpr size_t kSpareBytes = 1 << 14;
  constexpr std::string_view kBeforeLength = "too long for this .param: the layers use ";
  file.append(kSpareBytes, '\0');
  try {
    return Module::load(std::as_bytes(std::span(file)));
  } catch (const FileError& error) {
    const std::string_view text = error.what();
    const size_t at = text.rfind(kBeforeLength);
    if (at == std::string_view::npos) throw;
    size_t used = 0;
    std::from_chars(text.data() + at + kBeforeLength.size(), text.data() + text.size(), used);
    file.resize(std::min(file.size(), file.find('\0') + 1 + used));
  }
  return Module::load(std::as_bytes(std::span(file)));
}

/// The sizes on the Input lines, most of which the reader leaves free. A batch of 2 comes before them.
ShapesByName statedShapes(const std::string& param) {
  constexpr int kLargestSize = 1024;
  ShapesByName shapes;
  std::istringstream lines(param);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string type;
    std::string blob;
    // The name and the two counts come before the blob.
    if (!(words >> type >> blob >> blob >> blob >> blob) || type != "Input") continue;
    std::map<int, int> sizes;
    char equals = 0;
    for (int id = 0, size = 0; words >> id >> equals >> size;) sizes[id] = size;
    Shape& shape = shapes[blob] = Shape{2};
    for (const int id : {2, 11, 1, 0}) {
      if (sizes[id] != 0) shape.push_back(std::clamp(sizes[id], 0, kLargestSize));
    }
  }
  return shapes;
}

}  // namespace

void useNcnn(Bytes input) {
  const std::string file(reinterpret_cast<const char*>(input.data()), input.size());
  runOnce(*loadWithFittedWeights(file), statedShapes(file.substr(0, file.find('\0'))));
}

void useMnn(Bytes input) { runOnce(*Module::load(input)); }

}  // namespace lz::fuzz
