#include "tests/fuzz/scratch.hpp"

#include <unistd.h>
#include <fstream>

namespace lz::fuzz {
namespace {

struct ScratchFolder {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("lazulite-fuzz-" + std::to_string(::getpid()));

  ScratchFolder() { std::filesystem::create_directory(path); }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
};

}  // namespace

std::filesystem::path scratchFile(std::string_view name, Bytes contents) {
  static const ScratchFolder folder;
  const std::filesystem::path path = folder.path / name;
  // A cached plan may still hold weights in the last one.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(contents.data()), static_cast<std::streamsize>(contents.size()));
  return path;
}

}  // namespace lz::fuzz
