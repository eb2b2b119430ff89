// Each family's heads, as a few layers beside its body.
#include "lazulite/models/tasks.hpp"

#include <cctype>

#include "core/message.hpp"
#include "lazulite/ops/creation.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/indexing.hpp"
#include "lazulite/ops/ordering.hpp"
#include "lazulite/ops/reshape.hpp"
#include "train/models/transformer_parts.hpp"

namespace lz {
namespace {

/// In the order of `Task`.
constexpr std::string_view kTaskNames[] = {
    "Features", "SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM",
    "CausalLM", "ImageClassification"};

/// What a head reads of its body's outputs.
enum class Reads : uint8_t { AllTokens, FirstToken, LastToken, Pooled };

struct Recipe {
  Named<ModulePtr> body;
  /// Applied in order. Empty if the family has no head for the task.
  Layers head = {};
  Reads reads = Reads::AllTokens;
  /// What `Reads::LastToken` passes over.
  std::optional<int64_t> padToken = {};
  /// The path of a weight of the head, and of the parameter that takes its place.
  std::vector<Named<std::string>> ties = {};
};

class TaskModel : public Module, public Described {
 public:
  TaskModel(const Architecture& builtFrom, const Recipe& recipe)
      : Module(message(recipe.body.value->type(), "For", nameOf(builtFrom.task))),
        Described(builtFrom),
        reads_(recipe.reads),
        padToken_(recipe.padToken),
        body_(registerModel(recipe.body.name, recipe.body.value)) {
    for (const auto& [name, layer] : recipe.head) head_.emplace_back(registerModel(name, layer));
    for (const auto& [path, source] : recipe.ties) setParameter(path, variable(source));
  }
  LZ_CLONABLE(TaskModel)

  VARPS onForward(const VARPS& inputs) override {
    VARP x = body_(inputs).at(reads_ == Reads::Pooled ? 1 : 0);
    if (reads_ == Reads::FirstToken) x = select(x, 1, 0);
    if (reads_ == Reads::LastToken) x = lastToken(x, inputs[0]);
    for (const Child<>& layer : head_) x = layer(x);
    if (architecture.task != Task::QuestionAnswering) return {x};
    return {select(x, -1, 0), select(x, -1, 1)};
  }

 private:
  VARP lastToken(const VARP& states, const VARP& ids) const {
    if (!padToken_) return select(states, 1, -1);
    const VARP last = argmax(where(equal(ids, *padToken_), 0, arange(ids.size(1))), 1);
    return index(states, {arange(ids.size(0)), last});
  }

  Reads reads_;
  std::optional<int64_t> padToken_;
  Child<> body_;
  std::vector<Child<>> head_;
};

Layers classifier(const Architecture& wanted, int64_t size, double usualDropout,
                  std::string name = "classifier") {
  return {named("dropout", Dropout(wanted.headDropout.value_or(usualDropout))),
          named(std::move(name), denseLayer(size, wanted.labels))};
}

/// A tied one is made without columns, since the embedding takes the place of its weight.
template <typename Config>
Linear vocabularyLayer(const Config& config, bool bias) {
  return denseLayer(config.tieEmbeddings ? 0 : config.hiddenSize, config.vocabularySize, bias);
}

Sequential bertPredictions(const BertConfig& config) {
  const int64_t size = config.hiddenSize;
  Sequential transform = denseThen(size, size, "activation", std::make_shared<Activation>(config.activation));
  transform.append("LayerNorm", LayerNorm(size, config.epsilon));
  Sequential predictions =
      sequenceOf({named("transform", std::move(transform)), named("decoder", vocabularyLayer(config, true))});
  const VARP decoderBias = predictions.variable("decoder.bias");
  [[maybe_unused]] const Weight bias =
      predictions.addParameter("bias", config.tieEmbeddings ? decoderBias : zerosLike(decoderBias));
  return sequenceOf({named("predictions", std::move(predictions))});
}

Recipe recipeFor(BertConfig config, const Architecture& wanted) {
  const Task task = wanted.task;
  if (task != Task::Features) config.pooler = task == Task::SequenceClassification;
  Recipe recipe{.body = {"bert", bert(config)}, .reads = config.pooler ? Reads::Pooled : Reads::AllTokens};
  if (task == Task::SequenceClassification || task == Task::TokenClassification) {
    recipe.head = classifier(wanted, config.hiddenSize, config.dropout);
  } else if (task == Task::QuestionAnswering) {
    recipe.head = {named("qa_outputs", denseLayer(config.hiddenSize, 2))};
  } else if (task == Task::MaskedLm) {
    recipe.head = {named("cls", bertPredictions(config))};
    if (config.tieEmbeddings)
      recipe.ties = {{"cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight"}};
  }
  return recipe;
}

Recipe recipeFor(const DistilBertConfig& config, const Architecture& wanted) {
  const int64_t size = config.hiddenSize;
  Recipe recipe{.body = {"distilbert", distilBert(config)}};
  if (wanted.task == Task::SequenceClassification) {
    recipe.reads = Reads::FirstToken;
    recipe.head = {named("pre_classifier", denseLayer(size, size)), named("relu", Activation("relu"))};
    for (const Named<ModulePtr>& layer : classifier(wanted, size, 0.2)) recipe.head.push_back(layer);
  } else if (wanted.task == Task::TokenClassification) {
    recipe.head = classifier(wanted, size, config.dropout);
  } else if (wanted.task == Task::QuestionAnswering) {
    recipe.head = {named("dropout", Dropout(wanted.headDropout.value_or(0.1))),
                   named("qa_outputs", denseLayer(size, 2))};
  } else if (wanted.task == Task::MaskedLm) {
    recipe.head = {named("vocab_transform", denseLayer(size, size)),
                   named("activation", Activation(config.activation)),
                   named("vocab_layer_norm", LayerNorm(size, BertConfig().epsilon)),
                   named("vocab_projector", vocabularyLayer(config, true))};
    if (config.tieEmbeddings)
      recipe.ties = {{"vocab_projector.weight", "distilbert.embeddings.word_embeddings.weight"}};
  }
  return recipe;
}

Recipe recipeFor(VitConfig config, const Architecture& wanted) {
  if (wanted.task != Task::Features) config.pooler = false;
  Recipe recipe{.body = {"vit", vit(config)}, .reads = Reads::FirstToken};
  if (wanted.task == Task::ImageClassification)
    recipe.head = {named("classifier", denseLayer(config.hiddenSize, wanted.labels))};
  return recipe;
}

Recipe recipeFor(const ResNetConfig& config, const Architecture& wanted) {
  Recipe recipe{.body = {"resnet", resNetBackbone(config)}, .reads = Reads::Pooled};
  if (wanted.task == Task::ImageClassification) {
    recipe.head = {
        named("classifier", Sequential(Flatten(), denseLayer(config.sizes.back(), wanted.labels)))};
  }
  return recipe;
}

template <typename Config>
Recipe decoderRecipe(const Config& config, const Architecture& wanted, const Named<ModulePtr>& body,
                     std::string_view embedding, const char* tokenClassifier) {
  Recipe recipe{.body = body, .padToken = config.padToken};
  if (wanted.task == Task::CausalLm) {
    recipe.head = {named("lm_head", vocabularyLayer(config, false))};
    if (config.tieEmbeddings)
      recipe.ties = {{"lm_head.weight", message(recipe.body.name, ".", embedding, ".weight")}};
  } else if (wanted.task == Task::SequenceClassification) {
    recipe.reads = Reads::LastToken;
    recipe.head = {named("score", denseLayer(config.hiddenSize, wanted.labels, false))};
  } else if (wanted.task == Task::TokenClassification) {
    recipe.head = classifier(wanted, config.hiddenSize, 0.1, tokenClassifier);
  }
  return recipe;
}

Recipe recipeFor(const Gpt2Config& config, const Architecture& wanted) {
  return decoderRecipe(config, wanted, {"transformer", gpt2(config)}, "wte", "classifier");
}

Recipe recipeFor(const LlamaConfig& config, const Architecture& wanted) {
  return decoderRecipe(config, wanted, {"model", llama(config)}, "embed_tokens", "score");
}

std::string lettersOf(std::string_view name) {
  std::string letters;
  for (const unsigned char each : name) {
    if (each != '_' && each != '-') letters += static_cast<char>(std::tolower(each));
  }
  return letters;
}

}  // namespace

std::string_view nameOf(Task task) { return kTaskNames[static_cast<size_t>(task)]; }

Task taskNamed(std::string_view name) {
  std::string known;
  for (size_t i = 0; i < std::size(kTaskNames); ++i) {
    if (lettersOf(kTaskNames[i]) == lettersOf(name)) return static_cast<Task>(i);
    known += message(i == 0 ? "" : ", ", kTaskNames[i]);
  }
  fail("there is no task \"", name, "\"; there are ", known);
}

ModulePtr buildModel(const Architecture& architecture) {
  const Recipe recipe =
      std::visit([&](const auto& config) { return recipeFor(config, architecture); }, architecture.config);
  if (architecture.task == Task::Features) return recipe.body.value;
  if (recipe.head.empty()) fail(recipe.body.value->type(), " has no head for ", nameOf(architecture.task));
  return std::make_shared<TaskModel>(architecture, recipe);
}

}  // namespace lz
