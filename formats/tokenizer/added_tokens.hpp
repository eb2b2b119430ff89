// The tokens that are found in a text whole, before it is split into words.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lz::text {

struct AddedToken {
  int32_t id = 0;
  bool special = false;
  /// It does not match within a word.
  bool singleWord = false;
  /// It takes in the white space on that side.
  bool stripsLeft = false;
  bool stripsRight = false;
};

class AddedTokens {
 public:
  void add(std::string_view content, const AddedToken& token);

  /// Hands over `text` from left to right: the longest token at each place, and the pieces between them.
  void split(std::string_view text, bool matchSpecial, const std::function<void(int32_t id)>& onToken,
             const std::function<void(std::string_view piece)>& onPiece) const;
  /// The longest token that starts `text`, and its length. Null if there is none.
  std::pair<const AddedToken*, size_t> longestAtStart(std::string_view text) const;

 private:
  /// A trie: from a node's number and a byte to the next node. The root is 0.
  std::unordered_map<uint64_t, uint64_t> edges_;
  std::unordered_map<uint64_t, AddedToken> tokens_;
};

}  // namespace lz::text
