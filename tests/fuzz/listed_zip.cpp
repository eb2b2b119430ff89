#include "tests/fuzz/listed_zip.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "tests/fuzz/scratch.hpp"
#include "train/data/zip_reader.hpp"

namespace lz::fuzz {
namespace {

Bytes contentsListedAs(std::string_view text) {
  static constexpr std::array<std::byte, UINT16_MAX> kZeros{};
  if (!text.starts_with('*')) return std::as_bytes(std::span(text));
  uint16_t count = 0;
  std::from_chars(text.data() + 1, text.data() + text.size(), count);
  return std::span(kZeros).first(count);
}

/// Removes it and the separator from `text`.
std::string_view takeUpTo(char separator, std::string_view& text) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

}  // namespace

std::filesystem::path zipListedBy(Bytes input, const std::vector<ZipEntry>& others) {
  if (isZip(input)) return scratchFile("given.zip", input);
  std::vector<ZipEntry> entries;
  const auto add = [&](ZipEntry entry) {
    if (std::ranges::count(entries, entry.name, &ZipEntry::name) == 0) entries.push_back(std::move(entry));
  };
  for (std::string_view rest(reinterpret_cast<const char*>(input.data()), input.size()); !rest.empty();) {
    std::string_view line = takeUpTo('\n', rest);
    const std::string name(takeUpTo(' ', line));
    add({name, {contentsListedAs(line)}});
  }
  std::ranges::for_each(others, add);
  std::filesystem::path path = scratchFile("listed.zip", {});
  writeZip(entries, path, /*compressed=*/false);
  return path;
}

}  // namespace lz::fuzz
