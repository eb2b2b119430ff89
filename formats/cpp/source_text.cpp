#include "formats/cpp/source_text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace lz::cpp {
namespace {

constexpr size_t kLongestIdentifier = 64;

/// The keywords, and what compilers and the C library's usual headers define as plain macros.
constexpr std::string_view kReservedWords =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t "
    "class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue "
    "contract_assert decltype default delete do double dynamic_cast else enum explicit export extern false "
    "float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or "
    "or_eq private protected public register reinterpret_cast requires return short signed sizeof static "
    "static_assert static_cast struct switch template this thread_local throw true try typedef typeid "
    "typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq "
    "std errno stdin stdout stderr math_errhandling linux unix i386 mips sparc sun "
    "BUFSIZ DOMAIN EDOM EOF ERANGE INFINITY NAN NULL ";

bool isReserved(const std::string& word) {
  return kReservedWords.find(" " + word + " ") != std::string::npos;
}
bool isLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool isLetterOrDigit(char c) { return isLetter(c) || (c >= '0' && c <= '9'); }

}  // namespace

std::string quoted(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    // Two question marks could start a trigraph.
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '?') {
      literal += static_cast<char>(c);
      continue;
    }
    literal += '\\';
    for (const int shift : {6, 3, 0}) literal += static_cast<char>('0' + (c >> shift & 7));
  }
  return literal + '"';
}

std::string identifierFor(std::string_view name) {
  std::string word;
  for (const char c : name) {
    if (word.size() == kLongestIdentifier) break;
    if (isLetterOrDigit(c)) {
      word += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    } else if (!word.empty() && word.back() != '_') {
      word += '_';
    }
  }
  if (word.ends_with('_')) word.pop_back();
  if (word.empty()) return "tensor";
  return isLetter(word[0]) && !isReserved(word) ? word : "tensor_" + word;
}

void requireModelName(const std::string& name) {
  if (name.empty() || name.size() > kLongestIdentifier || !isLetter(name[0]) ||
      !std::ranges::all_of(name, [](char c) { return isLetterOrDigit(c) || c == '_'; })) {
    fail("the name ", cpp::quoted(name),
         " must be a letter followed by letters, digits or underscores, at most ", kLongestIdentifier,
         " in all");
  }
  if (isReserved(name) || identifierFor(name) == "main")
    fail("the name \"", name, "\" has a meaning in C++; choose another");
}

std::string floatText(double value) {
  const auto narrow = static_cast<float>(value);
  if (std::isnan(narrow)) return "NAN";
  if (std::isinf(narrow)) return narrow < 0 ? "-kInfinity" : "kInfinity";
  char digits[32];
  std::string text(digits, std::to_chars(digits, std::end(digits), narrow).ptr);
  return text + (text.find_first_of(".e") == std::string::npos ? ".0F" : "F");
}

std::string_view elementTypeOf(DType dtype) {
  constexpr std::string_view kTypes[] = {"float",
                                         "double",
                                         "",
                                         "",
                                         "std::int64_t",
                                         "std::int32_t",
                                         "std::int16_t",
                                         "std::int8_t",
                                         "std::uint64_t",
                                         "std::uint32_t",
                                         "std::uint16_t",
                                         "std::uint8_t",
                                         "bool"};
  static_assert(std::size(kTypes) == static_cast<size_t>(DType::Bool) + 1);
  return kTypes[static_cast<size_t>(dtype)];
}

std::string joined(const Texts& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text.append(i > 0 ? separator : "").append(parts[i]);
  return text;
}

std::string bracedList(const Ints& values) {
  Texts parts;
  for (const int64_t value : values) parts.push_back(std::to_string(value));
  return braced(joined(parts));
}

}  // namespace lz::cpp
