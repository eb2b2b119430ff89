// Lays out a conversation by a chat template.
#include "formats/tokenizer/chat.hpp"

#include "core/message.hpp"
#include "formats/jinja/render.hpp"
#include "formats/text/unicode.hpp"

namespace lz::text {
namespace {

/// The noncharacters from U+FDD0 on stand for half a byte each. In UTF-8 they differ in their last byte.
constexpr std::string_view kDigitStart = "\xEF\xB7";
constexpr unsigned kDigitZero = 0x90;
constexpr size_t kDigitBytes = 3;

std::optional<unsigned> digitAtStart(std::string_view text) {
  if (text.size() < kDigitBytes || !text.starts_with(kDigitStart)) return {};
  const unsigned digit = static_cast<unsigned char>(text[2]) - kDigitZero;
  return digit < 16 ? std::optional(digit) : std::nullopt;
}

}  // namespace

void ChatTemplate::configure(const Setting& config) {
  for (const char* name : {"bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token"}) {
    if (const Setting token = config[name])
      tokenNames[name] = (token.isText() ? token : token["content"]).text();
  }
  const Setting stored = config["chat_template"];
  if (!stored.isList()) {
    source = stored.text("");
    return;
  }
  for (const Setting& each : stored.list()) {
    if (each["name"].text() == "default") source = each["template"].text();
  }
}

std::string ChatTemplate::render(const Chat& chat, bool addGenerationPrompt) const {
  using jinja::Value;
  if (source.empty())
    fail("the tokenizer has no chat template, so the model takes plain text and no conversation");
  if (chat.empty()) fail("the conversation has no message");
  jinja::List messages;
  for (const auto& [role, content] : chat) {
    if (firstInvalidByte(role) || firstInvalidByte(content))
      fail("message ", messages.size(), " is not UTF-8");
    messages.emplace_back(jinja::Members{{"role", Value(role)}, {"content", Value(content)}});
  }
  jinja::Members variables{{"messages", Value(std::move(messages))},
                           {"add_generation_prompt", Value(addGenerationPrompt)},
                           {"tools", Value(nullptr)},
                           {"documents", Value(nullptr)}};
  for (const auto& [name, token] : tokenNames) variables.emplace(name, token);
  try {
    return jinja::render(source, std::move(variables));
  } catch (const Error&) {
    rethrowWithContext("the chat template: ");
  }
}

std::string disguised(std::string_view text, const AddedTokens& special) {
  std::string result;
  while (!text.empty()) {
    const size_t length = digitAtStart(text) ? kDigitBytes : special.longestAtStart(text).second;
    if (length == 0) result += text[0];
    for (const unsigned char byte : text.substr(0, length)) {
      for (const unsigned digit : {byte / 16U, byte % 16U})
        result.append(kDigitStart) += static_cast<char>(kDigitZero + digit);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string undisguised(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::optional<unsigned> high = digitAtStart(text);
    const std::optional<unsigned> low = high ? digitAtStart(text.substr(kDigitBytes)) : std::nullopt;
    result += high && low ? static_cast<char>(*high * 16 + *low) : text[0];
    text.remove_prefix(low ? 2 * kDigitBytes : 1);
  }
  return repaired(result);
}

}  // namespace lz::text
