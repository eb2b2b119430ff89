// `lazulite quantize`: a smaller model, and its size, speed and error beside the original's.
#include "lazulite/quantize.hpp"

#include <algorithm>

#include "commands.hpp"
#include "inputs.hpp"
#include "lazulite/error.hpp"
#include "lazulite/image.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/save.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

struct QuantizeArguments : Arguments {
  std::string output;
  std::string weights = "int8";
  std::string method = "mse";
  NarrowOptions layers;
  Strings calibration;
  bool dynamic = false;
  double seconds = 0.5;
};

/// Spread evenly over the folder's sorted paths, so that every class takes part.
Strings someImagesUnder(const std::string& folder) {
  constexpr size_t kMostImages = 256;
  Strings all;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && !entry.path().filename().string().starts_with('.'))
      all.push_back(entry.path().string());
  }
  all = imagesAmong(std::move(all));
  if (all.empty()) throw Error("there are no images under \"" + folder + "\"");
  std::ranges::sort(all);
  Strings some(std::min(all.size(), kMostImages));
  for (size_t i = 0; i < some.size(); ++i) some[i] = all[i * all.size() / some.size()];
  return some;
}

VARPS inModelOrder(const PipelineModule& model, const NamedVariables& inputs) {
  VARPS ordered;
  for (const std::string& name : model.inputNames()) {
    const auto found = std::ranges::find(inputs, name, &Named<VARP>::name);
    if (found != inputs.end()) ordered.push_back(found->value);
    if (found == inputs.end() && ordered.size() < inputs.size())
      throw Error("no input \"" + name + "\" is given");
  }
  if (ordered.size() != inputs.size())
    throw Error("an input is given twice, or under a name that the model lacks");
  return ordered;
}

/// Cuts samples along their first axis, into batches that the model takes.
void addBatches(const PipelineModule& model, const VARPS& inputs, SampleBatches& batches) {
  constexpr int64_t kUsualBatch = 8;
  const auto hasSamples = [&](const VARP& x) { return x.rank() > 0 && x.size(0) == inputs[0].size(0); };
  const Shape declared = inputs.empty() ? Shape() : model.info().inputs[0].value.shape;
  if (declared.empty() || !std::ranges::all_of(inputs, hasSamples)) return batches.push_back(inputs);
  const int64_t size = declared[0] > 0 ? declared[0] : kUsualBatch;
  for (int64_t first = 0; first < inputs[0].size(0); first += size) {
    VARPS& batch = batches.emplace_back();
    for (const VARP& x : inputs) batch.push_back(slice(x, 0, first, first + size));
  }
}

SampleBatches calibrationBatches(const PipelineModule& model, const QuantizeArguments& arguments) {
  SampleBatches batches;
  for (const std::string& path : arguments.calibration) {
    const Arguments source{.files =
                               std::filesystem::is_directory(path) ? someImagesUnder(path) : Strings{path}};
    addBatches(model, inModelOrder(model, givenInputs(model, source)), batches);
  }
  return batches;
}

int quantizeModel(const QuantizeArguments& arguments) {
  QuantizeOptions options{.weights = arguments.layers, .calibration = calibrationNamed(arguments.method)};
  options.weights.format = weightFormatNamed(arguments.weights);
  if (arguments.dynamic) options.activations = Activations::Dynamic;
  if (!arguments.calibration.empty()) options.activations = Activations::Static;
  const auto model = Module::load(arguments.model);
  SampleBatches samples = calibrationBatches(*model, arguments);
  const ModulePtr quantized = quantize(*model, options, samples);
  save(*quantized, arguments.output);

  const bool isGiven = !arguments.named.empty() || !arguments.texts.empty();
  const bool isCalibration = !samples.empty() && !isGiven && arguments.shapes.empty();
  if (!isCalibration) samples.assign(1, inModelOrder(*model, givenOrMadeUp(*model, arguments)));
  const char* source = isCalibration ? "calibration" : isGiven ? "given" : "made-up";
  const QuantizationReport found = compareQuantized(*model, *quantized, samples, arguments.seconds);

  Report report;
  report.json = {{"written", arguments.output},
                 {"original_bytes", found.originalBytes},
                 {"quantized_bytes", found.quantizedBytes},
                 {"original_seconds", found.originalSeconds},
                 {"quantized_seconds", found.quantizedSeconds},
                 {"inputs", source},
                 {"largest_error", found.largestError},
                 {"relative_error", found.relativeError},
                 {"agreement", found.agreement ? Json(*found.agreement) : Json()}};
  report.line("wrote " + arguments.output);
  const double shrinking =
      static_cast<double>(found.originalBytes) / static_cast<double>(found.quantizedBytes);
  report.table("size and speed",
               {{"", "original", "quantised", "gain"},
                {"weights", amount(found.originalBytes, "B"), amount(found.quantizedBytes, "B"),
                 number(shrinking) + "x"},
                {"one call", milliseconds(found.originalSeconds), milliseconds(found.quantizedSeconds),
                 number(found.originalSeconds / found.quantizedSeconds) + "x"}});
  std::vector<Strings> errors = {{"relative", number(found.relativeError)},
                                 {"largest", number(found.largestError)}};
  if (found.agreement) errors.push_back({"same top choice", number(100 * *found.agreement, 4) + "%"});
  report.table(std::string("error on the ") + source + " inputs", errors);
  return report.print(arguments);
}

}  // namespace

void addQuantize(CLI::App& app) {
  const auto [command, arguments] =
      addCommand(app, "quantize", "Write a model with smaller weights, or in int8",
                 "lazulite quantize resnet.onnx resnet-int8.lz --calibration photos/", quantizeModel);
  command.add_option("IN", arguments.model, "The model")->required();
  command.add_option("OUT", arguments.output, "Ends in .lz or .onnx")->required();
  command.add_option("--weights", arguments.weights, "float16, bfloat16, int8 or int4")
      ->capture_default_str();
  command.add_option("--group-size", arguments.layers.groupSize,
                     "The weights that share a scale; 0 for a whole channel");
  addList(command, "--calibration", arguments.calibration, "PATH",
          "Samples for static int8 activations: a .npy or .npz file, an image, or a folder of images");
  command.add_option("--method", arguments.method, "How ranges are calibrated: mse or minmax")
      ->capture_default_str()
      ->needs("--calibration");
  command.add_flag("--dynamic", arguments.dynamic, "Int8 activations that are scaled in each call")
      ->excludes("--calibration");
  addList(command, "--target", arguments.layers.targets, "PATTERN", "Quantise only these layers");
  addList(command, "--exclude", arguments.layers.exclude, "PATTERN", "Leave these layers in float32");
  command.add_option("--seconds", arguments.seconds, "For how long each model is timed")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  addInputs(command, arguments, true);
}

}  // namespace lz::cli
