// Writes an image classifier as a model package in mmdeploy's SDK layout.
#include "train/classifier/classifier_package.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "core/message.hpp"
#include "express/files/atomic_write.hpp"
#include "express/files/file_contents.hpp"
#include "lazulite/image_classifier.hpp"
#include "lazulite/save.hpp"
#include "train/data/letter_case.hpp"
#include "train/data/zip_writer.hpp"

namespace lz {
namespace {

using PackageJson = nlohmann::ordered_json;

constexpr const char* kPackagedName = "classifier";

PackageJson packagedTransforms(const ImagePreprocessing& preprocessing) {
  constexpr const char* kInterpolations[] = {"nearest", "bilinear", "bicubic"};
  const auto& [height, width, channels, channelsLast, resizeTo, filter, mean, deviation] = preprocessing;
  const auto onByteScale = [count = channels](const std::vector<float>& values) {
    std::vector<double> scaled;
    for (int c = 0; c < count; ++c) scaled.push_back(255 * values.at(c % values.size()));
    return scaled;
  };
  PackageJson steps;
  steps.push_back({{"type", "LoadImageFromFile"}, {"color_type", channels == 1 ? "grayscale" : "color"}});
  steps.push_back({{"type", "Resize"},
                   {"size", resizeTo == 0 ? Ints{width, height} : Ints{resizeTo, -1}},
                   {"interpolation", kInterpolations[static_cast<int>(filter)]},
                   {"antialias", true}});
  if (resizeTo != 0) steps.push_back({{"type", "CenterCrop"}, {"crop_size", Ints{height, width}}});
  steps.push_back({{"type", "Normalize"},
                   {"mean", onByteScale(mean)},
                   {"std", onByteScale(deviation)},
                   {"to_rgb", channels == 3}});
  if (!channelsLast) steps.push_back({{"type", "ImageToTensor"}, {"keys", PackageJson::array({"img"})}});
  steps.push_back({{"type", "Collect"}, {"keys", PackageJson::array({"img"})}});
  return steps;
}

PackageJson packagedPipeline(const Module& model) {
  constexpr int kShownClasses = 5;
  const auto task = [](const char* module, const char* name, const char* input, const char* output,
                       const PackageJson& more) {
    PackageJson node = {{"type", "Task"},
                        {"module", module},
                        {"name", name},
                        {"input", PackageJson::array({input})},
                        {"output", PackageJson::array({output})}};
    node.update(more);
    return node;
  };
  const ModuleInfo info = model.info();
  const PackageJson tasks = {
      task("Transform", "Preprocess", "img", "prep_output",
           {{"transforms", packagedTransforms(preprocessingOf(model))}}),
      task("Net", kPackagedName, "prep_output", "infer_output",
           {{"input_map", {{"img", info.inputs.at(0).name}}},
            {"output_map", {{"output", info.outputs.at(0).name}}}}),
      task("mmcls", "postprocess", "infer_output", "post_output",
           {{"component", "LinearClsHead"},
            {"params", {{"topk", kShownClasses}, {"softmax", true}, {"class_names", classNamesOf(model)}}}})};
  return {{"pipeline",
           {{"input", PackageJson::array({"img"})},
            {"output", PackageJson::array({"post_output"})},
            {"tasks", tasks}}}};
}

PackageJson packagedDeployment() {
  const PackageJson model = {{"name", kPackagedName},    {"net", kPackagedModel}, {"weights", ""},
                             {"backend", "onnxruntime"}, {"precision", "FP32"},   {"batch_size", 1},
                             {"dynamic_shape", true}};
  // The version is that of the layout.
  return {{"version", "1.3.1"},
          {"task", "Classifier"},
          {"models", PackageJson::array({model})},
          {"customs", PackageJson::array()}};
}

/// The writer of ONNX needs a path, so the model passes through a file beside the zip.
FileContents asOnnx(Module& model, const std::filesystem::path& beside) {
  const std::filesystem::path passing = message(beside.string(), ".", ::getpid(), ".onnx");
  save(model, passing);
  FileContents contents = FileContents::map(passing);
  std::filesystem::remove(passing);
  return contents;
}

}  // namespace

bool namesZip(const std::filesystem::path& path) { return lowerCase(path.extension().string()) == ".zip"; }

void saveClassifierPackage(Module& model, const std::filesystem::path& path) {
  try {
    std::map<std::string, std::string> configs;
    for (const auto& [name, json] : {std::pair("deploy.json", packagedDeployment()),
                                     std::pair("pipeline.json", packagedPipeline(model))})
      configs[name] = json.dump(2, ' ', false, PackageJson::error_handler_t::replace) + "\n";
    if (namesZip(path)) {
      const FileContents onnx = asOnnx(model, path);
      std::vector<ZipEntry> entries;
      for (const auto& [name, text] : configs) entries.push_back({name, {std::as_bytes(std::span(text))}});
      entries.push_back({kPackagedModel, {onnx.bytes}});
      return writeZip(entries, path, false);
    }
    std::error_code error;
    std::filesystem::create_directory(path, error);
    if (error) fail<FileError>(error.message());
    save(model, path / kPackagedModel);
    for (const auto& config : configs)
      writeAtomically(path / config.first,
                      [&](const ByteSink& sink) { sink(std::as_bytes(std::span(config.second))); });
  } catch (const Error&) {
    rethrowWithContext(message("cannot save the package \"", path.string(), "\": "));
  }
}

}  // namespace lz
