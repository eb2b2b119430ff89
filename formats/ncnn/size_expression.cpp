// Parses a size expression and builds its formulas.
#include "formats/ncnn/size_expression.hpp"

#include <charconv>

#include "formats/ncnn/layer.hpp"

namespace lz::ncnn_reader {
namespace {

constexpr int kMostExpressionDepth = 32;

VARP called(std::string_view name, const VARPS& arguments) {
  static const std::map<std::string_view, VARP (*)(const VARP&)> kOfOne = {
      {"trunc", trunc},  {"ceil", ceil}, {"floor", floor},   {"round", round}, {"abs", abs},
      {"neg", negative}, {"sign", sign}, {"square", square}, {"sqrt", sqrt}};
  static const std::map<std::string_view, VARP (*)(const Operand&, const Operand&)> kOfTwo = {
      {"+", add},       {"-", subtract},  {"*", multiply}, {"/", divide},  {"//", floorDivide},
      {"max", maximum}, {"min", minimum}, {"pow", pow},    {"fmod", fmod}, {"remainder", remainder}};
  if (arguments.size() == 1 && kOfOne.contains(name)) return kOfOne.at(name)(arguments[0]);
  if (arguments.size() == 2 && kOfTwo.contains(name)) return kOfTwo.at(name)(arguments[0], arguments[1]);
  fail<FileError>("\"", name, "\" of ", arguments.size(), " arguments is not supported");
}

/// A number, or a size such as "0w".
VARP termOf(std::string_view word, const VARPS& blobs) {
  if (word.size() == 2 && std::string_view("whdcn").find(word[1]) != std::string_view::npos) {
    const auto index = static_cast<size_t>(word[0] - '0');
    if (index >= blobs.size()) fail<FileError>("\"", word, "\" names no input");
    return sizeNamed(blobs[index], word[1]);
  }
  const char* const begin = std::to_address(word.begin());
  const char* const end = begin + word.size();
  int32_t whole = 0;
  float real = 0;
  if (!word.empty() && std::from_chars(begin, end, whole).ptr == end && word.size() < 10)
    return scalar(whole);
  if (!word.empty() && std::from_chars(begin, end, real).ptr == end) return scalar(real);
  fail<FileError>("\"", word, "\" is neither a number nor a size");
}

bool consume(std::string_view& text, char mark) {
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(1);
  return true;
}

// NOLINTNEXTLINE(misc-no-recursion): at most kMostExpressionDepth deep
VARPS entriesOf(std::string_view& text, const VARPS& blobs, int depth) {
  if (depth > kMostExpressionDepth)
    fail<FileError>("it nests deeper than the limit of ", kMostExpressionDepth);
  VARPS entries;
  do {
    if (entries.size() == kMaxRank) fail<FileError>("it lists more sizes than the limit of ", kMaxRank);
    const std::string_view word = text.substr(0, text.find_first_of("(),"));
    text.remove_prefix(word.size());
    const bool isCall = consume(text, '(');
    entries.push_back(isCall ? called(word, entriesOf(text, blobs, depth + 1)) : termOf(word, blobs));
    if (isCall && !consume(text, ')')) fail<FileError>("a bracket is not closed");
  } while (consume(text, ','));
  return entries;
}

}  // namespace

VARPS evaluateSizes(std::string_view expression, const VARPS& blobs) {
  try {
    std::string_view rest = expression;
    VARPS sizes = entriesOf(rest, blobs, 0);
    if (!rest.empty()) fail<FileError>("\"", rest, "\" is left over");
    for (VARP& size : sizes) size = cast(size, DType::Int64);
    return sizes;
  } catch (const Error&) {
    constexpr size_t kMostShown = 200;
    rethrowWithContext(message("the expression \"", expression.substr(0, kMostShown),
                               expression.size() > kMostShown ? "..." : "", "\": "));
  }
}

}  // namespace lz::ncnn_reader
