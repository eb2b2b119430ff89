// A classifier's class names and preprocessing, as JSON in its metadata.
#include <nlohmann/json.hpp>

#include "core/message.hpp"
#include "lazulite/image_classifier.hpp"
#include "train/data/bounded_json.hpp"

namespace lz {
namespace {

using Json = nlohmann::json;

constexpr const char* kClassNamesKey = "class_names";
constexpr const char* kPreprocessingKey = "image_preprocessing";
constexpr int kVersion = 1;
constexpr JsonLimits kEntryLimits{.bytes = 100'000'000, .values = 2'000'000};
/// In the order of `ImageFilter`.
constexpr std::string_view kFilterNames[] = {"nearest", "bilinear", "bicubic"};

template <typename Read>
auto readEntry(const ModuleInfo& info, const char* key, Read read) {
  try {
    return read(parseJson(info.metadata.at(key), kEntryLimits));
  } catch (const std::exception& error) {
    fail<FileError>("the model's metadata \"", key, "\" is not valid: ", error.what());
  }
}

ImagePreprocessing preprocessingIn(const Json& json) {
  if (json.at("version") != kVersion) fail("it is from a later version of Lazulite");
  const auto* filter = std::ranges::find(kFilterNames, json.at("filter").get<std::string>());
  if (filter == std::end(kFilterNames)) fail("it names an unknown filter");
  return {.height = json.at("height"),
          .width = json.at("width"),
          .channels = json.at("channels"),
          .channelsLast = json.at("channels_last"),
          .resizeTo = json.at("resize_to"),
          .filter = static_cast<ImageFilter>(filter - std::begin(kFilterNames)),
          .mean = json.at("mean"),
          .deviation = json.at("std")};
}

ImagePreprocessing defaultsFor(const Type& input) {
  const Shape& shape = input.shape;
  const auto isChannels = [&](int axis) { return shape[axis] == 1 || shape[axis] == 3; };
  if (input.rank() != 4 || !isFloating(input.dtype) ||
      !(isChannels(1) || isChannels(3) || shape[1] == kFree)) {
    fail<ShapeError>("the model takes ", input,
                     ", not a batch of floating-point images with 1 or 3 channels");
  }
  ImagePreprocessing fitted{.channelsLast = !isChannels(1) && isChannels(3)};
  const int heightAxis = fitted.channelsLast ? 1 : 2;
  if (shape[heightAxis] != kFree) fitted.height = shape[heightAxis];
  if (shape[heightAxis + 1] != kFree) fitted.width = shape[heightAxis + 1];
  if (fitted.height == fitted.width) fitted.resizeTo = fitted.height;
  if (shape[fitted.channelsLast ? 3 : 1] == 1) {
    fitted.channels = 1;
    fitted.mean.assign(1, 0);
    fitted.deviation.assign(1, 1);
  }
  return fitted;
}

/// A folder's name need not be UTF-8.
std::string textOf(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace

ImagePreprocessing preprocessingOf(const Module& model) {
  const ModuleInfo info = model.info();
  if (info.inputs.size() > 1)
    fail("the model has ", info.inputs.size(), " inputs, but an image classifier has one");
  if (info.metadata.contains(kPreprocessingKey)) return readEntry(info, kPreprocessingKey, preprocessingIn);
  return defaultsFor(info.inputs.empty() ? Type{DType::Float32, {kFree, 3, kFree, kFree}}
                                         : info.inputs[0].value);
}

std::vector<std::string> classNamesOf(const Module& model) {
  const ModuleInfo info = model.info();
  if (!info.metadata.contains(kClassNamesKey)) return {};
  return readEntry(info, kClassNamesKey,
                   [](const Json& json) { return json.get<std::vector<std::string>>(); });
}

std::map<std::string, std::string> classifierMetadata(const std::vector<std::string>& classNames,
                                                      const ImagePreprocessing& preprocessing) {
  const Json steps = {{"version", kVersion},
                      {"height", preprocessing.height},
                      {"width", preprocessing.width},
                      {"channels", preprocessing.channels},
                      {"channels_last", preprocessing.channelsLast},
                      {"resize_to", preprocessing.resizeTo},
                      {"filter", kFilterNames[static_cast<int>(preprocessing.filter)]},
                      {"mean", preprocessing.mean},
                      {"std", preprocessing.deviation}};
  return {{kClassNamesKey, textOf(classNames)}, {kPreprocessingKey, textOf(steps)}};
}

}  // namespace lz
