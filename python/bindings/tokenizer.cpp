// Tokenizers, LoRA, narrow weights, distillation, the moving average and data-parallel training.
#include <pybind11/stl/filesystem.h>

#include "chat.hpp"
#include "lazulite/data_parallel.hpp"
#include "lazulite/distillation.hpp"
#include "lazulite/lora.hpp"
#include "lazulite/narrow.hpp"
#include "lazulite/next_token_loss.hpp"
#include "lazulite/optim/moving_average.hpp"
#include "lazulite/tokenizer.hpp"
#include "model_path.hpp"

namespace lz::python {
namespace {

using Path = std::filesystem::path;
using Strings = std::vector<std::string>;
using OptionalText = std::optional<std::string>;
using OneOrMore = std::variant<std::string, Strings>;
using Patterns = std::optional<OneOrMore>;

Strings listOf(const Patterns& given) {
  if (!given) return {};
  const auto* one = std::get_if<std::string>(&*given);
  return one ? Strings{*one} : std::get<Strings>(*given);
}

/// The enumerator at the position of `given` among `names`.
template <typename Enum>
Enum choice(const std::string& argument, const std::string& given, Names names) {
  const auto* found = std::ranges::find(names, given);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  std::string known;
  for (const char* name : names) known += std::string(known.empty() ? "\"" : ", \"") + name + "\"";
  throw Error(argument + " is one of " + known + ", not \"" + given + "\"");
}

Side sideNamed(const std::string& argument, const std::string& given) {
  return choice<Side>(argument, given, {"right", "left"});
}

Truncation truncationNamed(const std::string& given) {
  return choice<Truncation>("truncation", given, {"longest_first", "only_first", "only_second"});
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

Strings pathsOf(const std::vector<LoraLayer>& layers) {
  Strings paths;
  for (const LoraLayer& layer : layers) paths.push_back(layer.path);
  return paths;
}

void bindWeights(Package& package) {
  const LoraOptions lora;
  package.top
      .def(
          "add_lora",
          [](Module& model, const Patterns& targets, int64_t rank, double alpha, double dropout,
             const Patterns& alsoTrain) {
            return pathsOf(addLora(model, {listOf(targets), rank, alpha, dropout, listOf(alsoTrain)}));
          },
          "model"_a, "target_modules"_a = py::none(), py::kw_only(), "r"_a = lora.rank,
          "lora_alpha"_a = lora.alpha, "lora_dropout"_a = lora.dropout, "modules_to_save"_a = py::none(),
          ReleaseGil(),
          "Puts adapters on the layers that shell patterns match, or on every dense layer, and freezes all "
          "else but "
          "`modules_to_save`. Returns the paths of the adapted layers.")
      .def(
          "lora_layers", [](Module& model) { return pathsOf(loraLayers(model)); }, "model"_a,
          "The paths of the adapted layers.")
      .def("merge_lora", mergeLora, "model"_a, ReleaseGil(),
           "Adds each adapter to its weight, so that it costs nothing.")
      .def("unmerge_lora", unmergeLora, "model"_a, ReleaseGil(), "Undoes `merge_lora`.")
      .def("remove_lora", removeLora, "model"_a, ReleaseGil(),
           "Forgets the adapters. What was merged stays in the weights.")
      .def(
          "save_adapter",
          [](Module& model, const Path& folder, const OptionalText& base, const OptionalText& task) {
            saveAdapter(model, folder, {base.value_or(""), task.value_or("")});
          },
          "model"_a, "folder"_a, py::kw_only(), "base_model"_a = py::none(), "task_type"_a = py::none(),
          ReleaseGil(), "Writes the adapters, and whatever else is trainable, in PEFT's format.")
      .def(
          "load_adapter", [](Module& model, const Path& folder) { loadAdapter(model, folder); }, "model"_a,
          "folder"_a, ReleaseGil(), "Puts an adapter in PEFT's format on the model, ready to train on.")
      .def(
          "narrow_weights",
          [](Module& model, const std::string& format, std::optional<int64_t> groupSize,
             const Patterns& targets, const Patterns& exclude) {
            return narrowWeights(model,
                                 {weightFormatNamed(format), groupSize, listOf(targets), listOf(exclude)});
          },
          "model"_a, "format"_a = "int8", py::kw_only(), "group_size"_a = py::none(),
          "targets"_a = py::none(), "exclude"_a = py::none(), ReleaseGil(),
          "Freezes dense layers and embedding tables as 'bfloat16', 'float16', 'int8' or 'int4', and returns "
          "how many.")
      .def("widen_weights", widenWeights, "model"_a, ReleaseGil(),
           "Makes every narrow weight a frozen float32 parameter again.");
}

void bindLosses(Package& package) {
  const DistillationOptions d;
  package.functional
      .def(
          "distillation_loss",
          [](const VARP& student, const VARP& teacher, const OptionalVariable& labels, double temperature,
             double weight, int64_t axis, int64_t ignored) {
            return distillationLoss(student, teacher, labels, {temperature, weight, axis, ignored});
          },
          "student_logits"_a, "teacher_logits"_a, "labels"_a = py::none(), py::kw_only(),
          "temperature"_a = d.temperature, "teacher_weight"_a = d.teacherWeight, "dim"_a = d.axis,
          "ignore_index"_a = d.ignoreIndex,
          "The divergence from the teacher's softened scores, mixed with the cross-entropy if there are "
          "labels.")
      .def(
          "next_token_loss",
          [](const VARP& logits, const VARP& ids, const OptionalVariable& mask) {
            return nextTokenLoss(logits, ids, mask);
          },
          "logits"_a, "input_ids"_a, "mask"_a = py::none(),
          "The mean cross-entropy of each position with the next token, where that token's mask is not 0.");
}

void bindMovingAverage(Package& package) {
  const MovingAverageOptions usual;
  py::class_<MovingAverage>(package.optim, "MovingAverage",
                            "An exponential moving average of a model's trainable weights.")
      .def(py::init([](const Module& model, double decay, bool warmup, bool buffers) {
             return std::make_unique<MovingAverage>(model, MovingAverageOptions{decay, warmup, buffers});
           }),
           "model"_a, "decay"_a = usual.decay, py::kw_only(), "warmup"_a = usual.warmup,
           "use_buffers"_a = usual.buffers)
      .def("update", &MovingAverage::update, ReleaseGil(), "Call it after each step of the optimizer.")
      .def("apply", &MovingAverage::apply,
           "Puts the averages into the model. A `with` block does so for its length.")
      .def("restore", &MovingAverage::restore, "Puts the model's own weights back.")
      .def("__enter__", &MovingAverage::apply)
      .def("__exit__", [](MovingAverage& average, const py::args& /*exception*/) { average.restore(); })
      .def("weights", &MovingAverage::weights, "The averages by path.")
      .def("state_dict", &MovingAverage::stateDict, "The averages and the number of updates.")
      .def("load_state_dict", &MovingAverage::loadStateDict, "state_dict"_a,
           "Restores what `state_dict` gave, all or nothing.");
}

void bindDataParallel(Package& package) {
  const auto world = [](const py::object& capsule) -> Communicator& {
    void* pointer = PyCapsule_GetPointer(capsule.ptr(), "lazulite.Communicator");
    if (pointer == nullptr) throw py::error_already_set();
    return *static_cast<Communicator*>(pointer);
  };
  package.optim.def("_rank_and_size", [world](const py::object& capsule) {
    return std::pair(world(capsule).rank(), world(capsule).size());
  });
  py::class_<DataParallel>(package.optim, "_DataParallel")
      .def(py::init(
               [world](const py::object& capsule, Module& model, Optimizer& optimizer, size_t bucketBytes) {
                 return DataParallel(world(capsule), model, optimizer, {bucketBytes});
               }),
           py::keep_alive<1, 3>(), py::keep_alive<1, 4>())
      .def("shard", &DataParallel::shard, "batch"_a, "This process's part of a batch that all of them have.")
      .def(
          "step",
          [](DataParallel& parallel, const OptionalVariable& loss, double weight) {
            return parallel.step(loss, weight);
          },
          "loss"_a, "weight"_a = 1.0, ReleaseGil(),
          "Steps by the mean of the processes' gradients and returns their mean loss. `weight` is what "
          "`loss` is a "
          "mean over, such as the number of samples here.")
      .def("accumulate", &DataParallel::accumulate, "loss"_a, "weight"_a = 1.0, ReleaseGil(),
           "Keeps a part of a batch for the next step, without communicating.")
      .def("average_buffers", &DataParallel::averageBuffers, ReleaseGil(),
           "Makes running statistics the same everywhere.")
      .def("sum", &DataParallel::sum, "value"_a, ReleaseGil(), "The sum of a number over the processes.");
}

}  // namespace

void bindText(Package& package) {
  bindTokenizer(package);
  bindWeights(package);
  bindLosses(package);
  bindMovingAverage(package);
  bindDataParallel(package);
}

}  // namespace lz::python
