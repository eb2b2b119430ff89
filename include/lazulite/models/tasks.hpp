// The models that Hugging Face folders hold: a family's body, with the head for a task.
#pragma once

#include <variant>

#include "lazulite/models/convnets.hpp"
#include "lazulite/models/transformers.hpp"

namespace lz {

enum class Task : uint8_t {
  /// No head: the body's own outputs.
  Features,
  /// Logits [N, labels]. A decoder reads its last token that is not padding.
  SequenceClassification,
  /// Logits [N, T, labels].
  TokenClassification,
  /// Logits [N, T] for the answer's first token, and for its last.
  QuestionAnswering,
  /// Logits [N, T, vocabulary].
  MaskedLm,
  CausalLm,
  /// Logits [N, labels].
  ImageClassification,
};

/// As in the names of transformers' classes: "SequenceClassification", "CausalLM".
std::string_view nameOf(Task task);
/// Also takes "sequence_classification" and "causal-lm".
Task taskNamed(std::string_view name);

struct Architecture {
  std::variant<BertConfig, DistilBertConfig, VitConfig, ResNetConfig, Gpt2Config, LlamaConfig> config;
  Task task = Task::Features;
  int64_t labels = 2;
  /// Before a classifier of text. Left out, it is the family's usual one.
  std::optional<double> headDropout = {};
};

/// A model with first weights. It takes its body's inputs. Throws if the family has no head for the task.
ModulePtr buildModel(const Architecture& architecture);

}  // namespace lz
