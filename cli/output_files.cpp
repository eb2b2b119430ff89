#include "output_files.hpp"

#include <algorithm>

namespace lz::cli {

OutputFiles::OutputFiles(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (!folder_.empty()) std::filesystem::create_directories(folder_);
}

std::string OutputFiles::pathFor(std::string name, const char* extension) {
  constexpr size_t kLongest = 200;
  std::replace_if(
      name.begin(), name.end(), [](unsigned char each) { return each < ' ' || each == '/' || each == '\\'; },
      '_');
  name.resize(std::min(name.size(), kLongest));
  std::string unused = name;
  for (int suffix = 1; !taken_.insert(unused).second; ++suffix) unused = name + "_" + std::to_string(suffix);
  return (folder_ / (unused + extension)).string();
}

}  // namespace lz::cli
