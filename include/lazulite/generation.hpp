// Text from a language model. Part of `lazulite::lazulite`, not of `lazulite::runtime`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "lazulite/module.hpp"
#include "lazulite/tokenizer.hpp"

namespace lz {

/// Text to continue, a conversation to answer, or token ids to continue.
using Prompt = std::variant<std::string, Chat, Ints>;

/// What is left out is as the model's generation_config.json says, or else as stated here.
struct GenerationOptions {
  /// 256, or as many as the context has room for. A number that it has no room for is an error.
  std::optional<int64_t> maxNewTokens = {};
  /// Whether to draw each token, rather than take the likeliest. Giving any of the next four turns it on.
  std::optional<bool> sample = {};
  /// Divides the logits: 1. At 0, the likeliest token is taken.
  std::optional<double> temperature = {};
  /// Draws only from so many tokens, or with 0 from all: 50.
  std::optional<int64_t> topK = {};
  /// Draws only from the fewest tokens that together are this likely: 1.
  std::optional<double> topP = {};
  /// Draws only from tokens that are this likely beside the likeliest: 0.
  std::optional<double> minP = {};
  /// Above 1, tokens of the prompt and of the text so far become less likely: 1.
  std::optional<double> repetitionPenalty = {};
  /// Without one, it is drawn from the process's random state.
  std::optional<uint64_t> seed = {};
  /// Tokens that end the text: the model's end tokens.
  std::optional<Ints> stopTokens = {};
  /// The text ends before the first of these.
  std::vector<std::string> stopTexts = {};
};

enum class FinishReason : uint8_t { NotYet, Stop, Length };

struct Generation {
  /// Without the prompt and without special tokens. Empty if there is no tokenizer.
  std::string text;
  /// The new tokens, with any that ended the text.
  Ints ids;
  int64_t promptTokens = 0;
  FinishReason finish = FinishReason::NotYet;
};

/// A generation under way, with the weights that the model had when it began. Drop it to stop early.
class TextStream {
 public:
  ~TextStream();
  TextStream(TextStream&& other) noexcept;
  TextStream& operator=(TextStream&& other) noexcept;

  /// Computes one token, and returns the text that it adds. That is whole characters, and may be empty.
  /// Nothing once the generation has finished.
  std::optional<std::string> next();
  /// All so far.
  const Generation& result() const;

 private:
  friend class Generator;
  class State;
  explicit TextStream(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

struct GeneratorOptions {
  /// "float32", or a format of `narrowWeights`. Left empty, the weights stay as they are stored: bfloat16
  /// ones give what float32 copies of them would, from half the memory.
  std::string weights = {};
  /// A folder in PEFT's format.
  std::filesystem::path adapter = {};
  /// A tokenizer.json or its folder, for a model that carries none and has none beside it.
  std::filesystem::path tokenizer = {};
};

/// Copies are cheap, and any number of threads may use one. It keeps the key-value cache of the last
/// generation, so the next turn of a conversation computes only its new tokens.
class Generator {
 public:
  /// Each generation sees the model as it is then, in eval mode, with any adapters. Without a `tokenizer`, it
  /// is the one that the model carries; if there is none, prompts are token ids.
  explicit Generator(ModulePtr model, std::optional<Tokenizer> tokenizer = {});
  /// From a Hugging Face folder or a model file.
  static Generator load(const std::filesystem::path& path, const GeneratorOptions& options = {});

  Generation generate(const Prompt& prompt, const GenerationOptions& options = {}) const;
  TextStream stream(const Prompt& prompt, const GenerationOptions& options = {}) const;

  const ModulePtr& model() const;
  const std::optional<Tokenizer>& tokenizer() const;
  /// The most tokens of a prompt and its continuation together, if the model says.
  std::optional<int64_t> contextLength() const;
  /// Frees the key-value cache that it keeps.
  void clearCache() const;

 private:
  friend class TextStream;
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace lz
