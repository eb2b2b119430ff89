// The reader of pipeline configs, with a tiny model for each kind of task.

#include "lazulite/pipeline.hpp"

#include "express/files/file_contents.hpp"
#include "lazulite/lazulite.hpp"
#include "tests/fuzz/listed_zip.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {
namespace {

FileContents storedImageModel(const std::string& name, int64_t batch,
                              const std::function<NamedVariables(const VARP& images)>& outputsOf) {
  const VARP images = input({batch, 3, kFree, kFree}, DType::Float32, "input");
  VARPS outputs;
  for (const auto& [called, output] : outputsOf(images)) {
    output.setName(called);
    outputs.push_back(output);
  }
  const std::filesystem::path path = scratchFile(name, {});
  save(*Module::extract({images}, outputs), path);
  return FileContents::map(path);
}

NamedVariables meanColours(const VARP& images) { return {{"output", mean(images, {2, 3})}}; }

NamedVariables brightestChannels(const VARP& images) { return {{"output", argmax(images, 1, true)}}; }

NamedVariables halvedPixels(const VARP& images) { return {{"output", images / 2}}; }

/// They move with the pixels, so the steps before the model can make them huge, or NaN.
NamedVariables threeBoxes(const VARP& images) {
  const VARP colours = mean(images, {2, 3});
  const std::vector<float> rows = {1, 1, 6, 5, 0.9F, -4, 2, 40, 3, 0.7F, 3, 3, 3, 3, 0.6F};
  return {{"dets", constant(rows, {3, 5}) + unsqueeze(colours, {2}) / 1000},
          {"labels", argsort(colours)},
          {"masks", sigmoid(images)}};
}

const std::vector<ZipEntry>& imageModels() {
  static const std::vector<FileContents> files = {
      storedImageModel("scores.lz", kFree, meanColours), storedImageModel("triple.lz", 3, meanColours),
      storedImageModel("classes.lz", kFree, brightestChannels),
      storedImageModel("pixels.lz", kFree, halvedPixels), storedImageModel("boxes.lz", 1, threeBoxes)};
  static const std::vector<ZipEntry> entries = [] {
    std::vector<ZipEntry> all;
    for (const char* folder : {"", "inner/"}) {
      for (const FileContents& file : files)
        all.push_back({folder + file.path.filename().string(), {file.bytes}});
    }
    return all;
  }();
  return entries;
}

Tensor stripedImage(const Shape& shape) {
  Tensor image(DType::UInt8, shape);
  uint8_t shade = 0;
  for (uint8_t& value : image.mutableValues<uint8_t>()) value = shade += 37;
  return image;
}

}  // namespace

void usePipeline(Bytes input) {
  const Pipeline pipeline(zipListedBy(input, imageModels()));
  const std::vector images = {stripedImage({9, 14, 3}), stripedImage({9, 14, 3}), stripedImage({5, 1, 1})};
  pipelines::List samples;
  for (const Tensor& image : images) {
    pipelines::Fields all;
    for (const std::string& name : pipeline.inputNames()) all[name] = image;
    samples.push_back(pipeline.inputNames().size() == 1 ? pipelines::Value(image) : all);
  }
  const pipelines::List results = pipeline(samples);
  for (size_t i = 0; i < images.size(); ++i) drawResult(images[i], results.at(i));
}

}  // namespace lz::fuzz
