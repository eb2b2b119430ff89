#include "inputs.hpp"

#include <algorithm>
#include <charconv>

#include "lazulite/analysis.hpp"
#include "lazulite/error.hpp"
#include "lazulite/image_classifier.hpp"
#include "lazulite/npy.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/tokenizer.hpp"

namespace lz::cli {
namespace {

/// "NAME=VALUE". Without a name, it is for the model's first input.
Named<std::string> assignment(const std::string& text, const PipelineModule& model) {
  const size_t sign = text.find('=');
  if (sign != std::string::npos) return {text.substr(0, sign), text.substr(sign + 1)};
  if (model.inputNames().empty()) throw Error("the model has no inputs");
  return {model.inputNames()[0], text};
}

Shape parseShape(const std::string& text) {
  Shape shape;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(",x", start), text.size());
    const auto [stop, error] = std::from_chars(text.data() + start, text.data() + end, shape.emplace_back());
    if (error != std::errc() || stop != text.data() + end || shape.back() < 0) {
      throw Error("\"" + text + "\" is not a shape such as 1,3,224,224");
    }
    start = end + 1;
  }
  return shape;
}

VARP imageBatch(const PipelineModule& model, const Strings& paths) {
  const ImagePreprocessing preprocessing = preprocessingOf(model);
  VARPS images;
  for (const std::string& path : paths)
    images.push_back(constant(preprocessing.transform()(readImage(path, preprocessing.decoding()))));
  return constant(stack(images).read());
}

NamedVariables textInputs(const PipelineModule& model, const Arguments& arguments) {
  const std::filesystem::path home = std::filesystem::is_directory(arguments.model)
                                         ? std::filesystem::path(arguments.model)
                                         : std::filesystem::absolute(arguments.model).parent_path();
  const std::optional<Tokenizer> chosen =
      arguments.tokenizer.empty() ? Tokenizer::carriedBy(model) : Tokenizer::load(arguments.tokenizer);
  const Tokenizer tokenizer = chosen ? *chosen : Tokenizer::load(home);
  const EncodedBatch batch =
      tokenizer.encodeBatch(arguments.texts, {}, {.id = tokenizer.padId().value_or(0)});
  NamedVariables inputs;
  for (const auto& [name, type] : model.info().inputs) {
    const Tensor* part = inputs.empty()             ? &batch.ids
                         : name == "attention_mask" ? &batch.attentionMask
                         : name == "token_type_ids" ? &batch.typeIds
                                                    : nullptr;
    if (part) inputs.push_back({name, constant(part->to(type.dtype))});
  }
  return inputs;
}

}  // namespace

Strings imagesAmong(Strings files) {
  std::erase_if(files, [](const std::string& file) { return !isImageFile(file); });
  return files;
}

NamedVariables givenInputs(const PipelineModule& model, const Arguments& arguments) {
  if (arguments.texts.empty() && !arguments.tokenizer.empty()) throw Error("--tokenizer is for --text");
  NamedVariables inputs = arguments.texts.empty() ? NamedVariables() : textInputs(model, arguments);
  const auto addNext = [&, names = model.inputNames()](const VARP& value) {
    if (inputs.size() >= names.size()) throw Error("more files were given than the model has inputs");
    inputs.push_back({names[inputs.size()], value});
  };
  if (const Strings images = imagesAmong(arguments.files); !images.empty())
    addNext(imageBatch(model, images));
  for (const std::filesystem::path file : arguments.files) {
    if (file.extension() == ".npz") {
      for (const auto& [name, array] : readNpz(file)) inputs.push_back({name, constant(array)});
    } else if (!isImageFile(file)) {
      addNext(constant(readNpy(file)));
    }
  }
  for (const std::string& text : arguments.named) {
    const auto [name, file] = assignment(text, model);
    inputs.push_back({name, isImageFile(file) ? imageBatch(model, {file}) : constant(readNpy(file))});
  }
  return inputs;
}

std::map<std::string, Shape> givenShapes(const PipelineModule& model, const Arguments& arguments) {
  std::map<std::string, Shape> shapes;
  for (const std::string& text : arguments.shapes) {
    const auto [name, sizes] = assignment(text, model);
    shapes[name] = parseShape(sizes);
  }
  return shapes;
}

NamedVariables givenOrMadeUp(const PipelineModule& model, const Arguments& arguments) {
  return sampleInputs(model, givenInputs(model, arguments), givenShapes(model, arguments));
}

}  // namespace lz::cli
