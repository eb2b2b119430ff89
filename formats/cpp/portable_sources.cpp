#include "formats/cpp/portable_sources.hpp"

#include <algorithm>

#include "core/message.hpp"

namespace lz::cpp {
namespace {

struct PortableFile {
  std::string_view path;
  std::string_view text;
};

constexpr PortableFile kPortableFiles[] = {
#include "portable_sources.inc"
};

}  // namespace

std::string PortableSources::take(const std::string& stem) {
  std::string text;
  append("formats/cpp/kernels/" + stem + ".hpp", text);
  return text;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the includes nest
void PortableSources::append(std::string_view path, std::string& text) {
  if (!taken_.emplace(path).second) return;
  const auto* file = std::ranges::find(kPortableFiles, path, &PortableFile::path);
  if (file == std::end(kPortableFiles)) fail("there is no portable source ", path);

  constexpr std::string_view kInclude = "#include \"";
  std::string own;
  for (std::string_view rest = file->text; !rest.empty();) {
    std::string line(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    if (line.starts_with(kInclude)) {
      append(line.substr(kInclude.size(), line.rfind('"') - kInclude.size()), text);
    } else if (!line.starts_with("#pragma once") && !(line.empty() && own.ends_with("\n\n"))) {
      for (const std::string_view home : {"lz::portable", "lz"}) {
        const size_t at = line.find(message("namespace ", home));
        if (at == std::string::npos) continue;
        line.replace(line.find(home, at), home.size(), space_);
        break;
      }
      own += line + '\n';
    }
  }
  text += own + '\n';
}

}  // namespace lz::cpp
