// Names for the files that a subcommand writes into a folder.
#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace lz::cli {

class OutputFiles {
 public:
  /// Makes the folder.
  explicit OutputFiles(std::filesystem::path folder);

  /// A name may hold anything, and must not lead out of the folder or to an earlier file.
  std::string pathFor(std::string name, const char* extension);

 private:
  std::filesystem::path folder_;
  std::set<std::string> taken_;
};

}  // namespace lz::cli
