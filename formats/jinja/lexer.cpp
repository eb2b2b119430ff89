// Cuts a template into plain text and the tokens of its tags.
#include "formats/jinja/lexer.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/message.hpp"
#include "formats/text/finding.hpp"

namespace lz::jinja {
namespace {

constexpr size_t kMostSourceBytes = size_t{1} << 20;
// A chain of operators is evaluated recursively.
constexpr size_t kMostTokensInTag = 1000;
constexpr size_t kLongestName = 100;
constexpr int kDeepestNesting = 64;

bool skip(std::string_view& rest, std::string_view prefix) {
  const bool found = rest.starts_with(prefix);
  if (found) rest.remove_prefix(prefix.size());
  return found;
}

void skipSpace(std::string_view& rest) { rest.remove_prefix(text::skipWhitespace(rest, 0)); }

/// `rest` starts after the backslash.
void appendEscaped(std::string_view& rest, std::string& result) {
  constexpr std::string_view kLetters = "ntr\\'\"";
  constexpr std::string_view kMeanings = "\n\t\r\\'\"";
  if (const size_t known = kLetters.find(rest[0]); known != std::string_view::npos) {
    result += kMeanings[known];
    rest.remove_prefix(1);
  } else if (skip(rest, "u")) {
    uint16_t code = 0;
    const std::string_view digits = rest.substr(0, 4);
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (end - digits.data() != 4 || (code & 0xF800U) == 0xD800) fail("\\u", digits, " is no character");
    text::appendCharacter(result, code);
    rest.remove_prefix(4);
  } else if (!skip(rest, "\n")) {
    result += '\\';
  }
}

Token takeQuoted(std::string_view& rest) {
  const char quote = rest[0];
  rest.remove_prefix(1);
  Token token{Token::Kind::Quoted, {}};
  while (!skip(rest, {&quote, 1})) {
    if (rest.size() < 2) fail("a quoted text is not closed");
    if (skip(rest, "\\")) {
      appendEscaped(rest, token.text);
    } else {
      token.text += rest[0];
      rest.remove_prefix(1);
    }
  }
  return token;
}

Token takeToken(std::string_view& rest) {
  if (rest[0] == '\'' || rest[0] == '"') return takeQuoted(rest);
  const auto isOfWord = [](unsigned char each) {
    return each == '_' || (each < 128 && std::isalnum(each) != 0);
  };
  Token::Kind kind = rest[0] >= '0' && rest[0] <= '9' ? Token::Kind::Number : Token::Kind::Name;
  size_t length = std::ranges::find_if_not(rest, isOfWord) - rest.begin();
  if (length > kLongestName) fail("a name is longer than ", kLongestName, " letters");
  if (length == 0) {
    kind = Token::Kind::Sign;
    text::nextCharacter(rest, length);
    for (const char* pair : {"==", "!=", "<=", ">=", "//"}) length += rest.starts_with(pair) ? 1 : 0;
  }
  Token token{kind, std::string(rest.substr(0, length))};
  rest.remove_prefix(length);
  return token;
}

/// `rest` starts after the tag's opening. Returns the sign before its closing: '-', '+' or 0.
char takeTag(std::string_view& rest, const std::string& closing, std::vector<Token>& tokens) {
  int openBraces = 0;
  for (size_t count = 0; count < kMostTokensInTag; ++count) {
    skipSpace(rest);
    if (rest.empty()) fail("a tag lacks its ", closing);
    const char sign = rest[0];
    if (openBraces == 0 && (skip(rest, closing) || skip(rest, "-" + closing) || skip(rest, "+" + closing))) {
      tokens.push_back({Token::Kind::Sign, closing});
      return sign == closing[0] ? '\0' : sign;
    }
    openBraces += sign == '{' ? 1 : sign == '}' ? -1 : 0;
    tokens.push_back(takeToken(rest));
  }
  fail("a tag has more than ", kMostTokensInTag, " tokens");
}

char skipComment(std::string_view& rest) {
  const size_t end = rest.find("#}");
  if (end == std::string_view::npos) fail("a comment lacks its #}");
  const char sign = end > 0 ? rest[end - 1] : '\0';
  rest.remove_prefix(end + 2);
  return sign;
}

size_t nextTag(std::string_view rest) {
  size_t at = rest.find('{');
  while (at != std::string_view::npos && rest.substr(at + 1, 1).find_first_of("{%#") != 0)
    at = rest.find('{', at + 1);
  return std::min(at, rest.size());
}

std::string_view withoutIndent(std::string_view plain, bool startsLine) {
  const size_t end = plain.find_last_not_of(" \t") + 1;
  return (end == 0 ? startsLine : plain[end - 1] == '\n') ? plain.substr(0, end) : plain;
}

std::string withPlainLineEnds(std::string_view source) {
  if (source.size() > kMostSourceBytes) fail("it is past the limit of 1 MB");
  if (text::firstInvalidByte(source)) fail("it is not UTF-8");
  skip(source, "\uFEFF");
  std::string result = text::replaced(source, text::literalFinder("\r\n"), "\n");
  std::ranges::replace(result, '\r', '\n');
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

}  // namespace

Tokens::Tokens(std::string_view source) {
  const std::string whole = withPlainLineEnds(source);
  for (std::string_view rest = whole; !rest.empty();) {
    const bool startsLine = rest.data() == whole.data() || rest.data()[-1] == '\n';
    std::string_view plain = rest.substr(0, nextTag(rest));
    rest.remove_prefix(plain.size());
    const std::string opening(rest.substr(0, 2));
    rest.remove_prefix(opening.size());
    const bool isBlock = opening == "{%" || opening == "{#";
    if (skip(rest, "-")) {
      plain = plain.substr(0, text::trailingWhitespace(plain));
    } else if (!skip(rest, "+") && isBlock) {
      plain = withoutIndent(plain, startsLine);
    }
    if (!plain.empty()) list_.push_back({Token::Kind::Plain, std::string(plain)});
    if (opening.empty()) break;

    if (opening != "{#") list_.push_back({Token::Kind::Sign, opening});
    const char sign = opening == "{#" ? skipComment(rest) : takeTag(rest, isBlock ? "%}" : "}}", list_);
    if (sign == '-') {
      skipSpace(rest);
    } else if (sign != '+' && isBlock) {
      skip(rest, "\n");
    }
  }
  list_.emplace_back();
}

bool Tokens::is(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::Name || token.kind == Token::Kind::Sign) && token.text == word;
}

bool Tokens::accept(std::string_view word) {
  const bool found = is(word);
  if (found) ++next_;
  return found;
}

void Tokens::expect(std::string_view word) {
  if (!accept(word)) failAtNext();
}

std::string Tokens::take(Token::Kind kind) {
  if (peek().kind != kind) failAtNext();
  return list_[next_++].text;
}

void Tokens::failAtNext() const {
  constexpr size_t kShown = 40;
  if (peek().kind == Token::Kind::End) fail("it ends before its last block does");
  fail("\"", text::repaired(peek().text.substr(0, kShown)), "\" is misplaced or not supported");
}

Tokens::Nesting::Nesting(Tokens& tokens) : tokens_(tokens) {
  if (++tokens.depth_ > kDeepestNesting) fail("it nests deeper than ", kDeepestNesting);
}

}  // namespace lz::jinja
