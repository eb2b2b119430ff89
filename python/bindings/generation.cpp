// Text generation.
#include <pybind11/stl/filesystem.h>

#include <mutex>

#include "chat.hpp"
#include "lazulite/decoder.hpp"
#include "lazulite/generation.hpp"
#include "model_path.hpp"
#include "strings.hpp"

namespace lz::python {
namespace {

using TokenIds = std::variant<Ints, Tensor>;
using GivenPrompt = std::variant<std::string, Ints, Messages, Tensor>;

/// Calls on it release the GIL, so two Python threads could otherwise be inside at once.
template <typename T>
struct OneAtATime {
  explicit OneAtATime(T made) : inner(std::move(made)) {}

  T inner;
  std::mutex mutex;
};

Ints rowOfIds(const Tensor& array) {
  if (array.shape().empty() || array.count() != array.shape().back() || !isInteger(array.dtype()))
    throw TypeError("token ids are one row of integers");
  return array.toVector<int64_t>();
}

Prompt promptOf(const GivenPrompt& given) {
  if (const auto* text = std::get_if<std::string>(&given)) return *text;
  if (const auto* messages = std::get_if<Messages>(&given)) return chatOf(*messages);
  if (const auto* array = std::get_if<Tensor>(&given)) return rowOfIds(*array);
  return std::get<Ints>(given);
}

/// Binds a method that takes a prompt and the options of a generation.
template <typename Method>
void bindWithOptions(py::class_<Generator>& generators, const char* name, Method method, const char* help) {
  using Real = std::optional<double>;
  using Count = std::optional<int64_t>;
  generators.def(
      name,
      [method](const Generator& generator, const GivenPrompt& prompt, Count maxNewTokens,
               std::optional<bool> sample, Real temperature, Count topK, Real topP, Real minP, Real penalty,
               std::optional<uint64_t> seed, const std::optional<Ints>& stopTokens, const Patterns& stop) {
        const GenerationOptions options{maxNewTokens, sample,  temperature, topK,       topP,
                                        minP,         penalty, seed,        stopTokens, listOf(stop)};
        return method(generator, promptOf(prompt), options);
      },
      "prompt"_a, py::kw_only(), "max_new_tokens"_a = py::none(), "do_sample"_a = py::none(),
      "temperature"_a = py::none(), "top_k"_a = py::none(), "top_p"_a = py::none(), "min_p"_a = py::none(),
      "repetition_penalty"_a = py::none(), "seed"_a = py::none(), "stop_token_ids"_a = py::none(),
      "stop"_a = py::none(), ReleaseGil(), help);
}

void bindResults(Package& package) {
  py::class_<Generation>(package.top, "Generation", "What a `Generator` wrote. It prints as its text.")
      .def_readonly("text", &Generation::text, "Without the prompt and without special tokens.")
      .def_readonly("ids", &Generation::ids, "The new tokens, with any that ended the text.")
      .def_readonly("prompt_tokens", &Generation::promptTokens, "How many tokens the prompt had.")
      .def_property_readonly(
          "finish_reason",
          [](const Generation& result) -> std::optional<std::string> {
            if (result.finish == FinishReason::NotYet) return {};
            return result.finish == FinishReason::Stop ? "stop" : "length";
          },
          "'stop', 'length', or None while it is under way.")
      .def("__str__", [](const Generation& result) { return result.text; })
      .def("__repr__", [](const Generation& result) {
        return "Generation(" + py::repr(py::str(result.text)).cast<std::string>() + ")";
      });

  using Stream = OneAtATime<TextStream>;
  py::class_<Stream>(package.top, "TextStream",
                     "Yields the text that each token adds: whole characters, and at times none.")
      .def(
          "__iter__", [](Stream& stream) -> Stream& { return stream; }, py::return_value_policy::reference)
      .def(
          "__next__",
          [](Stream& stream) {
            const std::scoped_lock lock(stream.mutex);
            if (std::optional<std::string> piece = stream.inner.next()) return *piece;
            throw py::stop_iteration();
          },
          ReleaseGil())
      .def(
          "result",
          [](Stream& stream) {
            const std::scoped_lock lock(stream.mutex);
            return stream.inner.result();
          },
          ReleaseGil(), "All so far.");
}

void bindDecoder(Package& package) {
  using Guarded = OneAtATime<Decoder>;
  py::class_<Guarded>(package.top, "Decoder",
                      "A language model's logits from a key-value cache, for a decoding rule of your own.")
      .def(py::init([](Module& model, std::optional<int64_t> contextLength) {
             const py::gil_scoped_release release;
             return std::make_unique<Guarded>(Decoder(model, {contextLength}));
           }),
           "model"_a, py::kw_only(), "context_length"_a = py::none(),
           "It keeps the weights that the model has now.")
      .def(
          "logits_after",
          [](Guarded& decoder, const TokenIds& ids) {
            const auto* array = std::get_if<Tensor>(&ids);
            const std::scoped_lock lock(decoder.mutex);
            return decoder.inner.logitsAfter(array ? rowOfIds(*array) : std::get<Ints>(ids));
          },
          "ids"_a, ReleaseGil(),
          "The logits for the token that follows `ids`. The start that they share with the last call's is "
          "not "
          "computed again.");
}

}  // namespace

void bindGeneration(Package& package) {
  using OptionalPath = std::optional<std::filesystem::path>;
  bindResults(package);
  bindDecoder(package);
  py::class_<Generator> generators(package.top, "Generator", "Text from a language model.");
  generators
      .def(py::init<ModulePtr, std::optional<Tokenizer>>(), "model"_a, "tokenizer"_a = py::none(),
           "Without a `tokenizer`, it is the one that the model carries.")
      .def_static(
          "load",
          [](const py::object& source, const std::optional<std::string>& weights, const OptionalPath& adapter,
             const OptionalPath& tokenizer) {
            const std::filesystem::path path = modelPath(source);
            const py::gil_scoped_release release;
            return Generator::load(path,
                                   {weights.value_or(""), adapter.value_or(""), tokenizer.value_or("")});
          },
          "source"_a, py::kw_only(), "weights"_a = py::none(), "adapter"_a = py::none(),
          "tokenizer"_a = py::none(),
          "From a Hugging Face folder, a hub name or a model file. `weights` is 'float32' or a format of "
          "`narrow_weights`; left out, they stay as they are stored. `adapter` is a folder in PEFT's format.")
      .def_property_readonly("model", &Generator::model, "Each generation sees it as it is then.")
      .def_property_readonly("tokenizer", &Generator::tokenizer, "None if prompts must be token ids.")
      .def_property_readonly("context_length", &Generator::contextLength,
                             "The most tokens of a prompt and its continuation together.")
      .def("clear_cache", &Generator::clearCache, "Frees the key-value cache of the last generation.");
  bindWithOptions(
      generators, "generate",
      [](const Generator& generator, const Prompt& prompt, const GenerationOptions& options) {
        return generator.generate(prompt, options);
      },
      "Continues a text or token ids, or answers a list of messages with 'role' and 'content'. Options that "
      "are "
      "left out are those of the model's generation_config.json.");
  bindWithOptions(
      generators, "stream",
      [](const Generator& generator, const Prompt& prompt, const GenerationOptions& options) {
        return std::make_unique<OneAtATime<TextStream>>(generator.stream(prompt, options));
      },
      "`generate`, a token at a time.");
}

}  // namespace lz::python
