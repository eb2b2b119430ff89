#include "core/message.hpp"

#include <array>
#include <charconv>

namespace lz {
namespace {

template <typename Exception, typename... Others>
[[noreturn]] void throwLike(const Error& error, const std::string& text) {
  if constexpr (sizeof...(Others) > 0) {
    if (dynamic_cast<const Exception*>(&error) == nullptr) throwLike<Others...>(error, text);
  }
  throw Exception(text);
}

}  // namespace

void appendText(std::string& text, std::string_view part) { text += part; }
void appendText(std::string& text, DType part) { text += nameOf(part); }
void appendText(std::string& text, const Shape& part) { text += toString(part); }
void appendText(std::string& text, const Type& part) { text += toString(part); }

void appendText(std::string& text, double part) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), part).ptr);
}

void rethrowWithContext(std::string_view context) {
  try {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    throwLike<ShapeError, TypeError, IndexError, FileError, NonFiniteLoss, Error>(
        error, message(context, error.what()));
  }
}

std::string listText(const Ints& values) {
  std::string text = "[";
  for (size_t i = 0; i < values.size(); ++i) text += message(i == 0 ? "" : ", ", values[i]);
  return text + "]";
}

}  // namespace lz
