// `lazulite run`: a model's outputs, or its labels, for arrays, images and text.
#include "commands.hpp"
#include "inputs.hpp"
#include "lazulite/error.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/image_classifier.hpp"
#include "lazulite/npy.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/pipeline_package.hpp"
#include "output_files.hpp"
#include "report.hpp"
#include "run_pipeline.hpp"

namespace lz::cli {
namespace {

struct RunArguments : Arguments {
  std::string outputFolder;
  std::string drawing;
  std::optional<int64_t> top;
  LoadOptions load;
  Generation generate;
};

void addOutputs(Report& report, const Strings& names, const std::vector<Tensor>& outputs,
                const std::string& folder) {
  constexpr int64_t kShown = 6;
  OutputFiles files(folder);
  std::vector<Strings> rows;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Json entry = jsonOf(names[i], outputs[i].type());
    std::string detail;
    if (folder.empty()) {
      const std::vector<double> values = outputs[i].toVector<double>();
      entry["values"] = isFloating(outputs[i].dtype()) ? Json(values) : Json(outputs[i].toVector<int64_t>());
      for (int64_t at = 0; at < std::min(kShown, std::ssize(values)); ++at)
        detail += number(values[at], 6) + " ";
      if (std::ssize(values) > kShown) detail += "...";
    } else {
      entry["file"] = detail = files.pathFor(names[i], ".npy");
      writeNpy(outputs[i], detail);
    }
    report.json["outputs"].push_back(std::move(entry));
    rows.push_back({names[i], toString(outputs[i].type()), detail});
  }
  report.table("outputs", rows);
}

void addPredictions(Report& report, const std::string& source, const std::vector<Prediction>& predictions) {
  Json labels = Json::array();
  std::vector<Strings> rows;
  for (const auto& [index, label, probability] : predictions) {
    labels.push_back({{"label", label}, {"index", index}, {"probability", probability}});
    rows.push_back({label, number(100 * probability) + "%"});
  }
  report.json["predictions"].push_back({{"input", source}, {"labels", labels}});
  report.table(source, rows);
}

int run(const RunArguments& arguments) {
  if (const std::optional<int> status = arguments.generate(arguments)) return *status;
  if (pipelines::Package::isAt(arguments.model)) {
    if (!arguments.load.outputs.empty()) throw Error("--tensor is for a model, not for a package");
    return runPipeline(arguments, arguments.outputFolder, arguments.drawing,
                       arguments.top.value_or(INT64_MAX));
  }
  if (!arguments.drawing.empty()) throw Error("--draw is for a package");
  const int64_t top = arguments.top.value_or(5);
  const auto model = Module::load(arguments.model, arguments.load);
  const GradMode noGradients(false);
  const Strings images = imagesAmong(arguments.files);
  const Strings classes = classNamesOf(*model);
  const std::vector<Named<Type>> declared = model->info().outputs;
  const bool givesScores =
      arguments.load.outputs.empty() && !declared.empty() && declared[0].value.rank() == 2;
  const bool onlyImages = images == arguments.files && arguments.named.empty() && arguments.texts.empty();
  Report report;
  if (!images.empty() && onlyImages && givesScores) {
    const ImageClassifier classifier(model);
    for (const std::string& image : images) addPredictions(report, image, classifier.classify(image, top));
    if (arguments.outputFolder.empty()) return report.print(arguments);
  }
  const std::vector<Tensor> outputs = read(model->forwardByName(givenInputs(*model, arguments)));
  for (size_t i = 0; givesScores && !classes.empty() && i < arguments.texts.size(); ++i) {
    const Tensor scores = select(constant(outputs[0]), 0, static_cast<int64_t>(i)).read();
    addPredictions(report, arguments.texts[i], topPredictions(scores, classes, top));
  }
  addOutputs(report, model->outputNames(), outputs, arguments.outputFolder);
  return report.print(arguments);
}

}  // namespace

void addRun(CLI::App& app) {
  const auto [command, arguments] =
      addCommand(app, "run", "Run a model or a package on arrays, images or text",
                 "lazulite run model.onnx --input x=batch.npy --output results", run);
  command.add_option("MODEL", arguments.model, "The model, or a package's folder or zip")->required();
  command.add_option("FILES", arguments.files,
                     "Images to classify, .npy files in the inputs' order, or an .npz file");
  command.add_option("-o,--output", arguments.outputFolder, "Write each output to DIR/NAME.npy")
      ->type_name("DIR");
  command
      .add_option("--top", arguments.top, "How many labels a classifier prints: 5, or what its package says")
      ->check(CLI::PositiveNumber);
  command
      .add_option("--draw", arguments.drawing,
                  "Draw a package's boxes and masks to a .png file, or into a folder")
      ->type_name("PATH");
  addList(command, "--tensor", arguments.load.outputs, "NAME",
          "An inner tensor to give in place of the outputs");
  addInputs(command, arguments, false);
  arguments.generate = addGeneration(command);
}

}  // namespace lz::cli
