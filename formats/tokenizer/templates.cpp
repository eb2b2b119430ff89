// Post-processors, each as the template in which it sets one text or two.
#include "core/message.hpp"
#include "formats/tokenizer/stages.hpp"

namespace lz::text {
namespace {

TemplatePart textPart(size_t text, int64_t typeId) { return {text, {}, typeId}; }

TemplatePart specialPart(const Setting& tokenAndId, int64_t typeId) {
  const std::vector<Setting> both = tokenAndId.list();
  if (both.size() != 2) fail<FileError>("its post-processor must give each token with its id");
  return {{}, {both[1].natural()}, typeId};
}

Template spelledOut(const Setting& processor, bool pair) {
  const auto itemsOf = [](const Setting& list) {
    constexpr size_t kMostItems = 256;
    std::vector<Setting> items = list.list();
    if (items.size() > kMostItems)
      fail<FileError>("its template has more items than the limit of ", kMostItems);
    return items;
  };
  Template parts;
  for (const Setting& item : itemsOf(processor[pair ? "pair" : "single"])) {
    if (const Setting text = item["Sequence"]) {
      const bool second = text["id"].text() != "A";
      if (second && !pair) fail<FileError>("its template for one text refers to a second");
      parts.push_back(textPart(second ? 1 : 0, text["type_id"].natural()));
      continue;
    }
    const Setting special = item["SpecialToken"];
    TemplatePart& part = parts.emplace_back(TemplatePart{.typeId = special["type_id"].natural()});
    for (const Setting& id : itemsOf(processor["special_tokens"][special["id"].text()]["ids"])) {
      part.ids.push_back(id.natural());
    }
  }
  return parts;
}

/// RoBERTa doubles the separator between the texts, and has one type.
Template separated(const Setting& processor, bool pair, bool roberta) {
  Template parts{specialPart(processor["cls"], 0), textPart(0, 0), specialPart(processor["sep"], 0)};
  if (!pair) return parts;
  if (roberta) parts.push_back(specialPart(processor["sep"], 0));
  parts.push_back(textPart(1, roberta ? 0 : 1));
  parts.push_back(specialPart(processor["sep"], roberta ? 0 : 1));
  return parts;
}

}  // namespace

Template templateOf(const Setting& postProcessor, bool pair) {
  std::optional<Template> found;
  for (const Setting& processor : postProcessor.components("processors")) {
    const std::string type = processor["type"].text();
    if (type == "ByteLevel") continue;  // it changes only offsets
    if (found) fail<FileError>("a second post-processor that adds tokens, \"", type, "\", is not supported");
    if (type == "TemplateProcessing") {
      found = spelledOut(processor, pair);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      found = separated(processor, pair, type == "RobertaProcessing");
    } else {
      processor.refuse("post-processor");
    }
  }
  return found.value_or(pair ? Template{textPart(0, 0), textPart(1, 1)} : Template{textPart(0, 0)});
}

}  // namespace lz::text
