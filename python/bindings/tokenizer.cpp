// `lazulite.Tokenizer`.
#include "lazulite/tokenizer.hpp"

#include "chat.hpp"
#include "model_path.hpp"
#include "strings.hpp"

namespace lz::python {
namespace {

Side sideNamed(const std::string& argument, const std::string& given) {
  return choose<Side>(argument, given, {{"right", Side::Right}, {"left", Side::Left}});
}

Truncation truncationNamed(const std::string& given) {
  using enum Truncation;
  return choose<Truncation>(
      "truncation", given,
      {{"longest_first", LongestFirst}, {"only_first", OnlyFirst}, {"only_second", OnlySecond}});
}

TensorMap encodeBatch(const Tokenizer& tokenizer, const OneOrMore& text, const Patterns& pair,
                      bool addSpecial, bool splitSpecial, std::optional<int64_t> maxLength,
                      const std::string& truncation, const std::string& truncationSide, int64_t length,
                      int64_t multipleOf, const std::string& paddingSide, std::optional<int64_t> padId) {
  const EncodeOptions options{addSpecial, !splitSpecial, maxLength, truncationNamed(truncation),
                              sideNamed("truncation_side", truncationSide)};
  const Strings firsts = listOf(text);
  const Strings seconds = listOf(pair);
  if (pair && seconds.size() != firsts.size()) throw Error("text_pair needs one text for each of text");
  std::vector<Encoding> rows;
  for (size_t i = 0; i < firsts.size(); ++i) {
    rows.push_back(pair ? tokenizer.encodePair(firsts[i], seconds[i], options)
                        : tokenizer.encode(firsts[i], options));
  }
  const EncodedBatch batch =
      tokenizer.pad(rows, {length, multipleOf, sideNamed("padding_side", paddingSide), padId});
  return {
      {"input_ids", batch.ids}, {"attention_mask", batch.attentionMask}, {"token_type_ids", batch.typeIds}};
}

}  // namespace

void bindTokenizer(Package& package) {
  py::class_<Tokenizer>(package.top, "Tokenizer",
                        "Text to token ids and back, by a WordPiece or BPE tokenizer.json.")
      .def(py::init([](const py::object& source) { return Tokenizer::load(modelPath(source)); }), "source"_a,
           "From a tokenizer.json, a folder that holds one, or a hub name.")
      .def_static("carried_by", &Tokenizer::carriedBy, "model"_a,
                  "That of the folder from which the model came, or None if it had none.")
      .def_static(
          "from_str", [](const std::string& json) { return Tokenizer::fromJson(json); }, "json"_a,
          "From the contents of a tokenizer.json.")
      .def(
          "encode",
          [](const Tokenizer& tokenizer, const std::string& text, const OptionalText& pair, bool addSpecial,
             bool splitSpecial, std::optional<int64_t> maxLength) {
            const EncodeOptions options{addSpecial, !splitSpecial, maxLength};
            return (pair ? tokenizer.encodePair(text, *pair, options) : tokenizer.encode(text, options)).ids;
          },
          "text"_a, "text_pair"_a = py::none(), py::kw_only(), "add_special_tokens"_a = true,
          "split_special_tokens"_a = false, "max_length"_a = py::none(), ReleaseGil(),
          "The ids of one text or pair. With `split_special_tokens`, '[SEP]' in a text is ordinary text.")
      .def(
          "__call__", encodeBatch, "text"_a, "text_pair"_a = py::none(), py::kw_only(),
          "add_special_tokens"_a = true, "split_special_tokens"_a = false, "max_length"_a = py::none(),
          "truncation"_a = "longest_first", "truncation_side"_a = "right", "pad_to"_a = 0,
          "pad_to_multiple_of"_a = 1, "padding_side"_a = "right", "pad_token_id"_a = py::none(), ReleaseGil(),
          "'input_ids', 'attention_mask' and 'token_type_ids', each [texts, tokens], cut to `max_length` and "
          "padded to the longest text or to `pad_to`.")
      .def(
          "decode",
          [](const Tokenizer& tokenizer, const std::variant<Ints, Tensor>& ids, bool skipSpecial) {
            const auto* array = std::get_if<Tensor>(&ids);
            if (array && (array->shape().size() > 1 || !isInteger(array->dtype())))
              throw TypeError("decode takes one row of integers");
            return tokenizer.decode(array ? array->toVector<int64_t>() : std::get<Ints>(ids), skipSpecial);
          },
          "ids"_a, "skip_special_tokens"_a = true, "The text that one row of ids stands for.")
      .def(
          "apply_chat_template",
          [](const Tokenizer& tokenizer, const Messages& messages, bool addPrompt,
             bool tokenize) -> std::variant<Ints, std::string> {
            if (tokenize) return tokenizer.encodeChat(chatOf(messages), addPrompt);
            return tokenizer.renderChat(chatOf(messages), addPrompt);
          },
          "conversation"_a, py::kw_only(), "add_generation_prompt"_a = false, "tokenize"_a = true,
          ReleaseGil(),
          "The ids or the text of messages with 'role' and 'content', as the model was tuned to read them. "
          "In the "
          "ids, a special token within a message is ordinary text.")
      .def_property_readonly("has_chat_template", &Tokenizer::hasChatTemplate,
                             "Whether it takes conversations.")
      .def(
          "token_to_id",
          [](const Tokenizer& tokenizer, const std::string& token) { return tokenizer.idOf(token); },
          "token"_a, "None if there is no such token.")
      .def("id_to_token", &Tokenizer::tokenOf, "id"_a, "None if there is no such id.")
      .def("__len__", &Tokenizer::vocabularySize)
      .def_property_readonly("pad_token_id", &Tokenizer::padId, "What fills the shorter rows of a batch.")
      .def_property_readonly("eos_token_id", &Tokenizer::endId, "What ends a generated text.")
      .def_property_readonly(
          "stored_max_length",
          [](const Tokenizer& tokenizer) { return tokenizer.storedEncodeOptions().maxLength; },
          "The limit that the file stores, which applies only if you pass it as `max_length`.");
}

}  // namespace lz::python
