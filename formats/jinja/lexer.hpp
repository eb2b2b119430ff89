// Cuts a template into plain text and the tokens of its tags.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lz::jinja {

struct Token {
  /// `Sign` is an operator, a bracket, or the start or end of a tag.
  enum class Kind : uint8_t { Plain, Name, Number, Quoted, Sign, End };

  Kind kind = Kind::End;
  std::string text;
};

/// White space goes as in transformers: Jinja's `trim_blocks` and `lstrip_blocks` are on.
class Tokens {
 public:
  explicit Tokens(std::string_view source);

  const Token& peek(size_t ahead = 0) const { return list_[std::min(next_ + ahead, list_.size() - 1)]; }
  /// Whether that token is this name or sign.
  bool is(std::string_view word, size_t ahead = 0) const;
  /// Moves past the next token if it is this name or sign.
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string take(Token::Kind kind);
  [[noreturn]] void failAtNext() const;

  /// For its lifetime, the parser is one level deeper. Throws past a limit.
  class Nesting {
   public:
    explicit Nesting(Tokens& tokens);
    ~Nesting() { --tokens_.depth_; }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;

   private:
    Tokens& tokens_;
  };

 private:
  std::vector<Token> list_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace lz::jinja
