// Reads the context length and generation_config.json, and settles a generation's options.
#include "formats/generation/model_settings.hpp"

#include "core/message.hpp"
#include "formats/hugging_face/carried_files.hpp"
#include "formats/hugging_face/config.hpp"
#include "formats/tokenizer/setting.hpp"
#include "train/models/described.hpp"

namespace lz {
namespace {

void readStopTokens(const text::Setting& file, GenerationOptions& defaults) {
  const text::Setting ends = file["eos_token_id"];
  if (!ends) return;
  Ints& ids = defaults.stopTokens.emplace();
  for (const text::Setting& id : ends.isList() ? ends.list() : std::vector{ends}) ids.push_back(id.natural());
}

void readGenerationConfig(const text::Setting& file, GenerationOptions& defaults) {
  readStopTokens(file, defaults);
  defaults.sample = file["do_sample"].flag(false);
  for (const auto& [key, value] :
       {std::pair("max_new_tokens", &defaults.maxNewTokens), std::pair("top_k", &defaults.topK)}) {
    if (file[key]) *value = file[key].natural();
  }
  for (const auto& [key, value] :
       {std::pair("temperature", &defaults.temperature), std::pair("top_p", &defaults.topP),
        std::pair("min_p", &defaults.minP), std::pair("repetition_penalty", &defaults.repetitionPenalty)}) {
    if (file[key]) *value = file[key].real();
  }
}

void requireLanguageModel(Task task) {
  if (task != Task::CausalLm)
    fail("cannot generate with this model: its task is ", nameOf(task), ", not ", nameOf(Task::CausalLm));
}

}  // namespace

ModelSettings::ModelSettings(const Module& model) {
  if (const auto* described = dynamic_cast<const Described*>(&model)) {
    requireLanguageModel(described->architecture.task);
    isKnownFamily = true;
    if (const auto* config = std::get_if<Gpt2Config>(&described->architecture.config))
      contextLength = config->maxPositions;
  }
  const std::map<std::string, std::string> metadata = model.info().metadata;
  hugging_face::withCarriedFile(metadata, hugging_face::kConfigFile, [&](std::string_view contents) {
    constexpr int64_t kUsualLlamaContext = 2048;
    const Architecture architecture = hugging_face::readConfig(contents).architecture;
    requireLanguageModel(architecture.task);
    isKnownFamily = true;
    const text::Setting file = text::Setting::parse(contents);
    const text::Setting positions = file["max_position_embeddings"];
    const auto* config = std::get_if<Gpt2Config>(&architecture.config);
    contextLength = config ? config->maxPositions : positions ? positions.natural() : kUsualLlamaContext;
    readStopTokens(file, defaults);
  });
  hugging_face::withCarriedFile(metadata, hugging_face::kGenerationFile, [&](std::string_view contents) {
    readGenerationConfig(text::Setting::parse(contents), defaults);
  });
}

SamplingRule ModelSettings::samplingRule(const GenerationOptions& options) const {
  const auto settled = [&](auto member, auto usual) {
    return (options.*member).value_or((defaults.*member).value_or(usual));
  };
  const bool shapesDraws =
      options.temperature.value_or(0) != 0 || options.topK || options.topP || options.minP;
  if (shapesDraws && options.sample == false)
    fail("a temperature, top-k, top-p or min-p is given, but sampling is turned off");
  const double penalty = settled(&GenerationOptions::repetitionPenalty, 1);
  if (!shapesDraws && !settled(&GenerationOptions::sample, false)) return {.repetitionPenalty = penalty};
  constexpr int64_t kUsualTopK = 50;
  return {settled(&GenerationOptions::temperature, 1), settled(&GenerationOptions::topK, kUsualTopK),
          settled(&GenerationOptions::topP, 1), settled(&GenerationOptions::minP, 0), penalty};
}

int64_t ModelSettings::newTokens(const GenerationOptions& options, int64_t promptTokens) const {
  constexpr int64_t kUsualCount = 256;
  const int64_t context = contextLength.value_or(INT64_MAX);
  const int64_t room = context - promptTokens;
  if (promptTokens == 0) fail("the prompt is empty");
  if (room < 1) {
    fail("the prompt has ", promptTokens, " tokens, which leaves no room in the model's context of ", context,
         "; shorten it");
  }
  const int64_t count =
      options.maxNewTokens.value_or(std::min(room, defaults.maxNewTokens.value_or(kUsualCount)));
  if (count < 0) fail("the number of new tokens must not be negative, but is ", count);
  if (count > room) {
    fail("the prompt's ", promptTokens, " tokens and ", count, " new ones pass the model's context of ",
         context, "; ask for at most ", room);
  }
  return count;
}

}  // namespace lz
