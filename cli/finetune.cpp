// `lazulite finetune`: turns Ctrl-C into a checkpoint, and prints the accuracy by class.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <tuple>

#include "commands.hpp"
#include "lazulite/error.hpp"
#include "lazulite/finetune.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct FinetuneArguments : Arguments {
  std::string output;
  FinetuneOptions tuning;
};

std::atomic<bool> interrupted = false;

/// A second signal ends the process at once, even within a step that never ends.
void noteInterruption(int signal) {
  interrupted = true;
  std::signal(signal, SIG_DFL);
  constexpr std::string_view kNote =
      "\nlazulite: stopping after this step; interrupt again to stop at once\n";
  std::ignore = ::write(STDERR_FILENO, kNote.data(), kNote.size());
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

int finetune(const FinetuneArguments& arguments) {
  FinetuneOptions options = arguments.tuning;
  options.cancelled = &interrupted;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, noteInterruption);
  const FinetuneResult result = lz::finetune(arguments.model, arguments.output, options);
  if (!result.finished) throw Error("stopped; run the same command again to go on");
  std::puts((arguments.json ? asJson(result) : printable(result.table(), "\n") + "saved " + arguments.output)
                .c_str());
  return 0;
}

}  // namespace

void addFinetune(CLI::App& app) {
  const auto [command, arguments] =
      addCommand(app, "finetune", "Fit an image classifier to new classes; a run that was stopped goes on",
                 "lazulite finetune model.onnx --data photos/ --output tuned.onnx", finetune);
  FinetuneOptions& tuning = arguments.tuning;
  const auto addPath = [&command = command](const char* name, std::filesystem::path& path, const char* help) {
    return command.add_option(name, path, help)->type_name("PATH");
  };
  command.add_option("MODEL", arguments.model, "The pretrained model")->required();
  addPath("-d,--data", tuning.data,
          "A folder with a folder of photos for each class, or a CSV file of labels")
      ->required();
  command
      .add_option("-o,--output", arguments.output,
                  "Ends in .onnx or .lz, or for a package in .zip or a slash")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--validation-share", tuning.validationShare,
                  "Of each class, unless there are photos for validation")
      ->capture_default_str()
      ->excludes(
          addPath("--validation", tuning.validationData, "Photos to validate on, laid out like --data"));
  addList(command, "--unfreeze", tuning.unfreeze, "PATTERN",
          "Parameters to train after the head, such as 'layer4.*' or '*'");
  command.add_option("--epochs", tuning.epochs, "Left out, it follows the number of photos")
      ->check(CLI::PositiveNumber);
  command.add_option("--lr", tuning.learningRate, "The peak learning rate: 0.01, or 0.0001 with --unfreeze")
      ->check(CLI::PositiveNumber);
  command.add_option("--batch-size", tuning.batchSize, "Photos in a step")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command.add_flag("--augment", tuning.augment, "Crop, mirror and recolour the photos at random");
  command.add_option("--size", tuning.imageSize,
                     "The images' side in pixels, where the model leaves it open");
  command
      .add_option("--mean", tuning.mean, "What the model's input is centred by; ImageNet's unless it says")
      ->type_name("R,G,B")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--std", tuning.deviation, "What it is then divided by")
      ->type_name("R,G,B")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--seed", tuning.seed, "Of the split and the order")->capture_default_str();
  command.add_flag("--restart", tuning.restart, "Discard an unfinished run's checkpoint");
  command.add_option("--checkpoint-seconds", tuning.checkpointSeconds, "The time between checkpoints")
      ->capture_default_str();
  command.add_option("--memory-budget", tuning.memoryBudget, "The most that the process may hold")
      ->type_name("MB")
      ->check(CLI::PositiveNumber);
  addPath("--log", tuning.log, "Write each epoch's scores to a CSV file");
  addPath("--curves", tuning.curves, "Draw them in an SVG file");
  command.add_flag_callback("-q,--quiet", [&tuning] { tuning.progress = false; }, "Show no progress");
  addComputing(command, arguments);
}

}  // namespace lz::cli
