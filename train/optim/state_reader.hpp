// Takes entries out of a saved state, so that what is left at the end is known to be foreign.
#pragma once

#include "core/message.hpp"
#include "lazulite/module.hpp"

namespace lz {

class StateReader {
 public:
  /// `owner` is what the state belongs to, such as "optimizer".
  StateReader(TensorMap state, std::string_view owner) : left_(std::move(state)), owner_(owner) {}

  bool has(const std::string& key) const { return left_.contains(key); }
  Tensor take(const std::string& key, const Shape& shape) {
    const auto entry = left_.extract(key);
    if (!entry)
      fail("loadStateDict: \"", key, "\" is missing. Is the state from another kind of ", owner_, "?");
    if (entry.mapped().shape() != shape) {
      fail<ShapeError>("loadStateDict: \"", key, "\" has shape ", entry.mapped().shape(), " but needs ",
                       shape);
    }
    return entry.mapped();
  }
  /// Bounded, so that counting on from it cannot overflow.
  int64_t takeCount(const std::string& key) {
    const auto count = take(key, {}).item<int64_t>();
    if (count < 0 || count > kMaxElements)
      fail("loadStateDict: \"", key, "\" is ", count, ", which is no count");
    return count;
  }
  void requireAllTaken() const {
    if (!left_.empty())
      fail("loadStateDict: this ", owner_, " has no place for \"", left_.begin()->first, "\"");
  }

 private:
  TensorMap left_;
  std::string_view owner_;
};

}  // namespace lz
