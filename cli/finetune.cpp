// `lazulite finetune`: turns Ctrl-C into a checkpoint, and prints the accuracy by class.
#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "lazulite/error.hpp"

namespace lz::cli {
namespace {

using Json = nlohmann::ordered_json;

std::atomic<bool> interrupted = false;

/// A second signal ends the process at once.
void noteInterruption(int signal) {
  interrupted = true;
  std::signal(signal, SIG_DFL);
}

Json scoresOf(const ClassResult& result) {
  const auto held = static_cast<double>(result.validationImages);
  return {{"accuracy", held > 0 ? Json(static_cast<double>(result.right) / held) : Json()},
          {"right", result.right},
          {"validation_images", result.validationImages},
          {"training_images", result.trainingImages}};
}

std::string asJson(const FinetuneResult& result) {
  Json json = scoresOf(result.total());
  json["skipped_files"] = result.skippedFiles;
  json["resumed"] = result.resumed;
  for (const ClassResult& each : result.classes) json["classes"][each.name] = scoresOf(each);
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

int finetune(const Arguments& arguments) {
  FinetuneOptions options = arguments.tuning;
  options.cancelled = &interrupted;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, noteInterruption);
  const FinetuneResult result = lz::finetune(arguments.model, arguments.other, options);
  if (!result.finished) throw Error("stopped; run the same command again to go on");
  std::puts((arguments.json ? asJson(result) : result.table() + "saved " + arguments.other).c_str());
  return 0;
}

}  // namespace lz::cli
