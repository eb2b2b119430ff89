// Parses a .param file: a magic number, the counts of layers and blobs, and a line for each layer.
#include "formats/ncnn/param_file.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/message.hpp"

namespace lz::ncnn_reader {
namespace {

constexpr std::string_view kMagic = "7767517";
constexpr std::string_view kBlanks = " \t\r\n";
constexpr int64_t kMostLayers = 1'000'000;
/// A list that starts with its length has this id less its own.
constexpr int kFirstListId = -23300;

std::string_view withoutLeadingBlanks(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

/// Takes the text before the first of `separators`, and that one, off `text`.
std::string_view takeUntil(std::string_view& text, std::string_view separators) {
  const std::string_view part = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

/// Blanks between quotes belong to their word.
std::vector<std::string_view> wordsOf(std::string_view line) {
  std::vector<std::string_view> words;
  for (size_t start = 0; (start = line.find_first_not_of(kBlanks, start)) != std::string_view::npos;) {
    size_t end = start;
    for (bool isQuoted = false; end < line.size(); ++end) {
      if (!isQuoted && kBlanks.find(line[end]) != std::string_view::npos) break;
      isQuoted ^= line[end] == '"';
    }
    words.push_back(line.substr(start, end - start));
    start = end;
  }
  return words;
}

template <typename T>
std::optional<T> numberIn(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(value) : std::nullopt;
}

int64_t countIn(std::string_view word, std::string_view role) {
  const int32_t count = numberIn<int32_t>(word).value_or(-1);
  if (count < 0) fail<FileError>("\"", word, "\" is not a count of ", role);
  return count;
}

/// Integers stay so unless the list also has a real number.
ForeignAttribute listIn(std::string_view text) {
  Ints whole;
  std::vector<double> reals;
  while (!text.empty()) {
    const std::string_view word = takeUntil(text, ",");
    const std::optional<double> real = numberIn<double>(word);
    if (!real) fail<FileError>("\"", word, "\" is not a number");
    reals.push_back(*real);
    if (const std::optional<int32_t> integer = numberIn<int32_t>(word)) whole.push_back(*integer);
  }
  return whole.size() == reals.size() ? ForeignAttribute(whole) : ForeignAttribute(reals);
}

ForeignAttribute settingIn(std::string_view text) {
  if (text.size() > 1 && text.front() == '"' && text.back() == '"')
    return std::string(text.substr(1, text.size() - 2));
  if (const std::optional<int32_t> integer = numberIn<int32_t>(text)) return int64_t{*integer};
  if (const std::optional<double> real = numberIn<double>(text)) return *real;
  if (text.empty()) fail<FileError>("a parameter has no value");
  return std::isalpha(static_cast<unsigned char>(text[0])) != 0 ? std::string(text) : listIn(text);
}

void addSetting(std::string_view word, StoredLayer& layer) {
  std::string_view value = word;
  const std::optional<int> id = numberIn<int>(takeUntil(value, "="));
  if (!id || (*id < 0 && *id > kFirstListId))
    fail<FileError>("\"", word, "\" is not a parameter, as in 0=16");
  if (*id >= 0) {
    layer.settings[*id] = settingIn(value);
    return;
  }
  const int64_t count = countIn(takeUntil(value, ","), "elements");
  if (count != (value.empty() ? 0 : std::count(value.begin(), value.end(), ',') + 1))
    fail<FileError>("the list \"", word, "\" does not have ", count, " elements");
  layer.settings[kFirstListId - *id] = listIn(value);
}

StoredLayer layerIn(const std::vector<std::string_view>& words) {
  if (words.size() < 4) fail<FileError>("a layer needs a type, a name and its counts of inputs and outputs");
  const int64_t inputs = countIn(words[2], "inputs");
  const int64_t outputs = countIn(words[3], "outputs");
  if (4 + inputs + outputs > std::ssize(words)) fail<FileError>("it names fewer blobs than it counts");
  const auto firstOutput = words.begin() + 4 + inputs;
  StoredLayer layer{std::string(words[0]), std::string(words[1]),
                    std::vector<std::string>(words.begin() + 4, firstOutput),
                    std::vector<std::string>(firstOutput, firstOutput + outputs)};
  for (auto word = firstOutput + outputs; word != words.end(); ++word) addSetting(*word, layer);
  return layer;
}

}  // namespace

bool startsAsParam(std::string_view text) {
  text = withoutLeadingBlanks(text);
  return takeUntil(text, kBlanks) == kMagic;
}

std::vector<StoredLayer> parseParam(std::string_view text) {
  std::vector<StoredLayer> layers;
  std::optional<int64_t> declared;
  const std::string_view whole = text;
  text = withoutLeadingBlanks(text).substr(kMagic.size());
  while (!text.empty()) {
    const std::string_view line = takeUntil(text, "\r\n");
    const std::vector<std::string_view> words = wordsOf(line);
    if (words.empty()) continue;
    try {
      if (declared) {
        if (std::ssize(layers) == *declared)
          fail<FileError>("it is past the ", *declared, " layers declared");
        layers.push_back(layerIn(words));
        continue;
      }
      if (words.size() != 2) fail<FileError>("it must hold the counts of layers and blobs");
      declared = countIn(words[0], "layers");
      if (*declared > kMostLayers) fail<FileError>("it passes the limit of ", kMostLayers, " layers");
    } catch (const Error&) {
      const std::string_view before = whole.substr(0, line.data() - whole.data());
      rethrowWithContext(message("line ", std::count(before.begin(), before.end(), '\n') + 1, ": "));
    }
  }
  if (layers.empty() || std::ssize(layers) < *declared) {
    fail<FileError>("it ends after ", layers.size(), " of ", declared.value_or(0),
                    " layers, so it is truncated or damaged");
  }
  return layers;
}

}  // namespace lz::ncnn_reader
