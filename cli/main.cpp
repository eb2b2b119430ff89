// The `lazulite` command: its arguments, its help and its exit statuses.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "commands.hpp"
#include "lazulite/error.hpp"

namespace lz::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", LAZULITE_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(
        "A MODEL is a .lz file, an .onnx file or a Hugging Face folder. `lazulite COMMAND --help` tells "
        "more.\n"
        "Exit status: 0 done, 1 failed, 2 wrong arguments, 3 the compared models differ.");
    addInfo();
    addRun();
    addConvert();
    addCompare();
    addBench();
    addFinetune();
  }

  int parseAndRun(int count, char** words) {
    try {
      app_.parse(count, words);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadUsage;
    }
    if (!app_.get_subcommands().empty()) return status_;
    std::fputs(app_.help().c_str(), stderr);
    return kBadUsage;
  }

 private:
  CLI::App& addCommand(const char* name, const char* summary, const char* example,
                       int (*action)(const Arguments&)) {
    CLI::App& command = *app_.add_subcommand(name, summary);
    command.footer(std::string("Example: ") + example);
    command.add_flag("--json", arguments_.json, "Print one JSON object");
    command.callback([this, action] {
      Executor::global()->setThreads(threads_);
      Executor::global()->setPrecision(precision_ == "bf16" ? Precision::BFloat16 : Precision::Float32);
      status_ = action(arguments_);
    });
    return command;
  }

  /// Repeated for more values, so that it never swallows a positional argument.
  static void addList(CLI::App& command, const char* name, Strings& values, const char* form,
                      const char* help) {
    command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
  }

  void addInputs(CLI::App& command, bool madeUpUnlessGiven) {
    addList(command, "-i,--input", arguments_.named, "NAME=FILE", "An input from a .npy file or an image");
    if (madeUpUnlessGiven) {
      addList(command, "--shape", arguments_.shapes, "NAME=1,3,224,224",
              "The shape of an input that is made up");
    }
    addList(command, "--text", arguments_.texts, "TEXT", "Text for a language model; several make a batch");
    command
        .add_option("--tokenizer", arguments_.tokenizer,
                    "A tokenizer.json or its folder, unless it is with the model")
        ->type_name("PATH");
    addComputing(command);
  }

  void addComputing(CLI::App& command) {
    command.add_option("--threads", threads_, "0 is one for each CPU")->capture_default_str();
    command.add_option("--precision", precision_, "Of matrix products and convolutions")
        ->check(CLI::IsMember({"float32", "bf16"}))
        ->capture_default_str();
  }

  void addInfo() {
    CLI::App& command =
        addCommand("info", "Show a model's inputs, outputs, parameters, ops, FLOPs and planned memory",
                   "lazulite info model.onnx --shape input=8,3,224,224", info);
    command.add_option("MODEL", arguments_.model, "The model")->required();
    command.add_flag("--parameters", arguments_.listsParameters, "List every parameter");
    addInputs(command, true);
  }

  void addRun() {
    CLI::App& command = addCommand("run", "Run a model on arrays, images or text",
                                   "lazulite run model.onnx --input x=batch.npy --output results", run);
    command.add_option("MODEL", arguments_.model, "The model")->required();
    command.add_option("FILES", arguments_.files,
                       "Images to classify, .npy files in the inputs' order, or an .npz file");
    command.add_option("-o,--output", arguments_.outputFolder, "Write each output to DIR/NAME.npy")
        ->type_name("DIR");
    command.add_option("--top", arguments_.top, "How many labels a classifier prints")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    addList(command, "--tensor", arguments_.load.outputs, "NAME",
            "An inner tensor to give in place of the outputs");
    addInputs(command, false);
  }

  void addConvert() {
    CLI::App& command = addCommand("convert", "Write a model in another format",
                                   "lazulite convert distilgpt2/ distilgpt2.onnx", convert);
    command.add_option("IN", arguments_.model, "The model")->required();
    command
        .add_option("OUT", arguments_.other,
                    "Ends in .lz, .onnx or .safetensors, or is a Hugging Face folder")
        ->required();
    addList(command, "--from", arguments_.load.inputs, "NAME", "An inner tensor that becomes an input");
    addList(command, "--to", arguments_.load.outputs, "NAME", "An inner tensor that becomes an output");
    addList(command, "--metadata", arguments_.metadata, "KEY=VALUE", "Text to store with the model");
    command
        .add_option("--max-file-mb", arguments_.maxFileMegabytes,
                    "Past this size, ONNX weights go to a second file and a folder's are sharded")
        ->check(CLI::Range(1, 1'000'000));
  }

  void addCompare() {
    CLI::App& command = addCommand("compare", "Name the first node at which two models differ",
                                   "lazulite compare model.onnx tuned.lz", compare);
    command.add_option("A", arguments_.model, "The first model, whose input names count")->required();
    command.add_option("B", arguments_.other, "The second model")->required();
    command
        .add_option("--tolerance", arguments_.tolerance,
                    "The largest difference allowed, relative to a tensor's largest value")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    addInputs(command, true);
  }

  void addBench() {
    CLI::App& command = addCommand("bench", "Measure a model's latency and memory",
                                   "lazulite bench model.onnx --threads 1 --profile", bench);
    command.add_option("MODEL", arguments_.model, "The model")->required();
    TimingOptions& timing = arguments_.timing;
    command.add_flag("--profile", timing.profile, "Also show the time by op");
    command.add_option("--runs", timing.runs, "The fewest calls to time")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    command.add_option("--seconds", timing.seconds, "The least time to measure for")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    addInputs(command, true);
  }

  void addFinetune() {
    CLI::App& command =
        addCommand("finetune", "Fit an image classifier to new classes; a run that was stopped goes on",
                   "lazulite finetune model.onnx --data photos/ --output tuned.onnx", finetune);
    FinetuneOptions& tuning = arguments_.tuning;
    const auto addPath = [&](const char* name, std::filesystem::path& path, const char* help) {
      return command.add_option(name, path, help)->type_name("PATH");
    };
    command.add_option("MODEL", arguments_.model, "The pretrained model")->required();
    addPath("-d,--data", tuning.data,
            "A folder with a folder of photos for each class, or a CSV file of labels")
        ->required();
    command.add_option("-o,--output", arguments_.other, "Ends in .onnx or .lz")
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
    command
        .add_option("--lr", tuning.learningRate, "The peak learning rate: 0.01, or 0.0001 with --unfreeze")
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
    addComputing(command);
  }

  CLI::App app_{"Inspects, runs, converts and fine-tunes models on the CPU.", "lazulite"};
  Arguments arguments_;
  int threads_ = 0;
  std::string precision_ = "float32";
  int status_ = 0;
};

}  // namespace
}  // namespace lz::cli

int main(int count, char** words) {
  try {
    const int status = lz::cli::CommandLine().parseAndRun(count, words);
    if (std::fflush(stdout) != 0) throw lz::FileError("the report cannot be written");
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("lazulite: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lazulite: %s\n", error.what());
  }
  return lz::cli::kFailed;
}
