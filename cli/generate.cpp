// `lazulite run --prompt` and `--chat`: text from a language model, printed as it is written.
#include <chrono>
#include <cstdio>
#include <iostream>
#include <random>

#include "commands.hpp"
#include "lazulite/generation.hpp"
#include "lazulite/random_state.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct GenerateArguments {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool chats = false;
  bool raw = false;
  bool greedy = false;
  std::string adapter;
  std::string weights;
  GenerationOptions options;
};

void printPiece(const std::string& piece) {
  std::fputs(printable(piece, "\n\t").c_str(), stdout);
  if (std::fflush(stdout) != 0) throw FileError("the text cannot be written");
}

std::string printReply(const Generator& generator, const Prompt& prompt, const GenerationOptions& options,
                       const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  TextStream stream = generator.stream(prompt, options);
  while (const std::optional<std::string> piece = stream.next()) {
    if (!arguments.json) printPiece(*piece);
  }
  const lz::Generation& result = stream.result();
  Report report;
  report.line("");
  report.json = {
      {"text", result.text},
      {"ids", result.ids},
      {"prompt_tokens", result.promptTokens},
      {"finish_reason", result.finish == FinishReason::Stop ? "stop" : "length"},
      {"ms", std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count()}};
  report.print(arguments);
  std::fflush(stdout);
  return result.text;
}

/// The next line of the standard input that is not empty.
std::optional<std::string> nextTurn() {
  for (std::string line; std::getline(std::cin, line);) {
    if (line.starts_with("\uFEFF")) line.erase(0, std::string_view("\uFEFF").size());
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) return line;
  }
  return {};
}

int generateText(const GenerateArguments& own, const Arguments& arguments) {
  const Generator generator =
      Generator::load(arguments.model, {own.weights, own.adapter, arguments.tokenizer});
  if (!generator.tokenizer())
    throw Error("the model carries no tokenizer and has none beside it; give --tokenizer");
  GenerationOptions options = own.options;
  if (own.greedy) options.sample = false;
  // The library's random state starts alike in every process.
  if (!options.seed) manualSeed(std::random_device()());
  if (own.raw || !(generator.tokenizer()->hasChatTemplate() || own.chats || own.system)) {
    printReply(generator, own.prompt.value_or(""), options, arguments);
    return 0;
  }
  Chat chat;
  if (own.system) chat.push_back({"system", *own.system});
  for (auto turn = own.prompt ? own.prompt : nextTurn(); turn; turn = own.chats ? nextTurn() : std::nullopt) {
    chat.push_back({"user", *turn});
    chat.push_back({"assistant", printReply(generator, chat, options, arguments)});
  }
  return 0;
}

void addDecodingOptions(CLI::App& group, GenerateArguments& own) {
  GenerationOptions& options = own.options;
  group.add_option("--max-new-tokens", options.maxNewTokens, "256, unless the model says otherwise");
  group.add_flag("--greedy", own.greedy,
                 "Take the likeliest token, even if the model's settings are to sample");
  group.add_option("--temperature", options.temperature, "Sample, with the logits divided by this");
  group.add_option("--top-k", options.topK, "Sample from so many tokens; 0 is all");
  group.add_option("--top-p", options.topP, "Sample from the fewest tokens that together are this likely");
  group.add_option("--min-p", options.minP, "Sample from tokens that are this likely beside the likeliest");
  group.add_option("--repetition-penalty", options.repetitionPenalty, "Above 1, tokens repeat less");
  group.add_option("--seed", options.seed, "Makes sampling repeat");
  addList(group, "--stop", options.stopTexts, "TEXT", "End before this text");
}

}  // namespace

Generation addGeneration(CLI::App& run) {
  const auto own = std::make_shared<GenerateArguments>();
  CLI::App& group = *run.add_option_group("Generating text");
  CLI::Option* prompt =
      group.add_option("-p,--prompt", own->prompt, "What to answer or, without a chat template, to continue");
  CLI::Option* chat =
      group.add_flag("--chat", own->chats, "Answer each line of the standard input, as one conversation");
  CLI::Option* system = group.add_option("--system", own->system, "The conversation's system message");
  group.add_flag("--raw", own->raw, "Continue the prompt as it is, without the chat template")
      ->needs(prompt)
      ->excludes(chat, system);
  group.add_option("--weights", own->weights,
                   "float32, bfloat16, float16, int8 or int4; otherwise as stored");
  group.add_option("--adapter", own->adapter, "A LoRA adapter in PEFT's format")->type_name("DIR");
  addDecodingOptions(group, *own);

  return [own, &run, &group](const Arguments& arguments) -> std::optional<int> {
    if (group.count_all() == 0) return {};
    if (!own->prompt && !own->chats) throw CLI::RequiredError("For generating text, --prompt or --chat");
    for (const char* other : {"FILES", "--input", "--text", "--output", "--top", "--tensor", "--draw"}) {
      if (run.count(other) > 0) throw CLI::ExcludesError(own->prompt ? "--prompt" : "--chat", other);
    }
    return generateText(*own, arguments);
  };
}

}  // namespace lz::cli
