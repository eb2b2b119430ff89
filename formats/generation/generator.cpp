// From a prompt to its tokens, and from each step's logits to the next token and its text.
#include <algorithm>
#include <utility>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "formats/generation/growing_text.hpp"
#include "formats/generation/model_settings.hpp"
#include "lazulite/decoder.hpp"
#include "lazulite/generation.hpp"
#include "lazulite/random_state.hpp"

namespace lz {

struct Generator::Shared {
  ModulePtr model;
  std::optional<Tokenizer> tokenizer;
  ModelSettings settings;
  /// Null while a generation uses it. Guarded by the plans lock.
  std::shared_ptr<KeyValueCache> idleCache = {};

  std::shared_ptr<KeyValueCache> exchangeCache(std::shared_ptr<KeyValueCache> cache) {
    const Lock lock(LockRank::Plans);
    return std::exchange(idleCache, std::move(cache));
  }

  const Tokenizer& tokenizerFor(std::string_view use) const {
    if (!tokenizer) fail(use, " needs a tokenizer, but the model carries none and none was given");
    return *tokenizer;
  }

  Ints idsOf(const Prompt& prompt) const {
    if (const auto* ids = std::get_if<Ints>(&prompt)) return *ids;
    if (const auto* chat = std::get_if<Chat>(&prompt))
      return tokenizerFor("a conversation").encodeChat(*chat);
    return tokenizerFor("a prompt of text").encode(std::get<std::string>(prompt)).ids;
  }

  Ints stopTokens(const GenerationOptions& options, bool isChat) const {
    if (options.stopTokens) return *options.stopTokens;
    Ints ids = settings.defaults.stopTokens.value_or(Ints());
    // A turn ends with the tokenizer's end token, which the files of a model that was tuned to chat may not
    // know.
    const std::optional<int64_t> end = tokenizer ? tokenizer->endId() : std::nullopt;
    if (end && (isChat || ids.empty())) ids.push_back(*end);
    return ids;
  }
};

class TextStream::State {
 public:
  State(std::shared_ptr<Generator::Shared> shared, const Prompt& prompt, const GenerationOptions& options)
      : shared_(std::move(shared)),
        sequence_(shared_->idsOf(prompt)),
        mostTokens_(shared_->settings.newTokens(options, std::ssize(sequence_))),
        stopTokens_(shared_->stopTokens(options, std::holds_alternative<Chat>(prompt))),
        sampler_(samplerFor(shared_->settings.samplingRule(options), options.seed)),
        result_{.promptTokens = std::ssize(sequence_)} {
    if (shared_->tokenizer || !options.stopTexts.empty()) {
      text_.emplace(shared_->tokenizerFor("a stop text"),
                    std::holds_alternative<Chat>(prompt) ? Ints() : sequence_, options.stopTexts);
    }
    const ModelSettings& settings = shared_->settings;
    const Decoder& decoder = decoder_.emplace(
        *shared_->model,
        DecoderOptions{settings.contextLength, !settings.isKnownFamily, shared_->exchangeCache({})});
    for (const int64_t id : sequence_) {
      if (id < 0 || id >= decoder.vocabularySize())
        fail<IndexError>("the prompt has the token ", id, ", but the model has ", decoder.vocabularySize(),
                         " tokens");
    }
    if (mostTokens_ == 0) finish(FinishReason::Length);
  }
  ~State() { releaseDecoder(); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  const Generation& result() const { return result_; }

  std::optional<std::string> next() {
    if (!decoder_) return {};
    const int64_t id = sampler_.choose(decoder_->logitsAfter(sequence_));
    sequence_.push_back(id);
    result_.ids.push_back(id);
    const bool isStop = std::ranges::find(stopTokens_, id) != stopTokens_.end();
    if (text_ && !isStop) text_->append(id);
    if (isStop || (text_ && text_->hasStopped())) {
      finish(FinishReason::Stop);
    } else if (std::ssize(result_.ids) == mostTokens_) {
      finish(FinishReason::Length);
    }
    std::string piece;
    if (text_) piece = decoder_ ? text_->take() : text_->takeRest();
    result_.text += piece;
    return piece;
  }

 private:
  /// Greedy decoding leaves the random state alone.
  Sampler samplerFor(const SamplingRule& rule, std::optional<uint64_t> seed) const {
    return {rule, seed ? *seed : rule.temperature == 0 ? 0 : drawRandomKeys(), sequence_};
  }

  void finish(FinishReason reason) {
    result_.finish = reason;
    releaseDecoder();
  }

  void releaseDecoder() {
    if (decoder_) shared_->exchangeCache(decoder_->cache());
    decoder_.reset();
  }

  std::shared_ptr<Generator::Shared> shared_;
  /// The prompt and the new tokens.
  Ints sequence_;
  int64_t mostTokens_;
  Ints stopTokens_;
  Sampler sampler_;
  Generation result_;
  std::optional<GrowingText> text_;
  /// Empty once it has finished.
  std::optional<Decoder> decoder_;
};

TextStream::TextStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
TextStream::~TextStream() = default;
TextStream::TextStream(TextStream&& other) noexcept = default;
TextStream& TextStream::operator=(TextStream&& other) noexcept = default;

std::optional<std::string> TextStream::next() { return state_->next(); }
const Generation& TextStream::result() const { return state_->result(); }

Generator::Generator(ModulePtr model, std::optional<Tokenizer> tokenizer) {
  if (!model) fail("a Generator needs a model");
  const ModelSettings settings(*model);
  if (!tokenizer) tokenizer = Tokenizer::carriedBy(*model);
  shared_ = std::make_shared<Shared>(Shared{std::move(model), std::move(tokenizer), settings});
}

TextStream Generator::stream(const Prompt& prompt, const GenerationOptions& options) const {
  return TextStream(std::make_unique<TextStream::State>(shared_, prompt, options));
}

Generation Generator::generate(const Prompt& prompt, const GenerationOptions& options) const {
  TextStream pieces = stream(prompt, options);
  while (pieces.next()) {
  }
  return pieces.result();
}

const ModulePtr& Generator::model() const { return shared_->model; }
const std::optional<Tokenizer>& Generator::tokenizer() const { return shared_->tokenizer; }
std::optional<int64_t> Generator::contextLength() const { return shared_->settings.contextLength; }
void Generator::clearCache() const { shared_->exchangeCache({}); }

}  // namespace lz
