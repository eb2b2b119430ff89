// Reads an image processor's settings as the steps that prepare an image.
#include "formats/hugging_face/config.hpp"
#include "formats/hugging_face/json_keys.hpp"

namespace lz::hugging_face {

ImagePreprocessing readPreprocessing(std::string_view text, int64_t channels) {
  constexpr const char* kFile = "preprocessor_config.json";
  Json json = parseObject(text, kFile);
  const Keys keys(json, kFile, false);
  ImagePreprocessing result{.channels = static_cast<int>(channels)};
  const auto readSize = [&](const char* key) {
    if (!keys.has(key)) return;
    const bool isObject = json[key].is_object();
    const Keys holder = isObject ? keys.under(key) : keys;
    const char* both = isObject ? "shortest_edge" : key;
    holder.size(holder.has("height") ? "height" : both, result.height);
    holder.size(holder.has("width") ? "width" : both, result.width);
  };
  readSize("size");
  // ConvNeXt's processor, which ResNets use, crops only below this size.
  constexpr int64_t kLargestCropped = 383;
  double keptShare = 0;
  bool crops = false;
  if (keys.has("crop_pct")) keys("crop_pct", keptShare);
  if (keys.has("do_center_crop")) keys("do_center_crop", crops);
  if (keptShare > 0.01 && result.height <= kLargestCropped) {
    result.resizeTo = static_cast<int64_t>(static_cast<double>(result.height) / keptShare);
  } else if (crops && keys.has("crop_size")) {
    result.resizeTo = result.height;
    readSize("crop_size");
  }

  // Pillow's numbers for its filters.
  int filter = 2;
  keys("resample", filter);
  result.filter = filter == 0   ? ImageFilter::Nearest
                  : filter == 2 ? ImageFilter::Bilinear
                                : ImageFilter::Bicubic;
  bool rescales = true;
  bool normalizes = true;
  double factor = 1.0 / 255;
  keys("do_rescale", rescales);
  keys("do_normalize", normalizes);
  keys("rescale_factor", factor);
  const auto perChannel = [&](const char* key, float unlessNormalized) {
    std::vector<float> values(channels, normalizes ? 0.5F : unlessNormalized);
    if (normalizes && keys.has(key) && json[key].is_number())
      json[key] = std::vector<Json>(channels, json[key]);
    if (normalizes && keys.has(key)) keys(key, values);
    for (float& value : values) value = static_cast<float>(value / (255 * (rescales ? factor : 1)));
    return values;
  };
  result.mean = perChannel("image_mean", 0);
  result.deviation = perChannel("image_std", 1);
  return result;
}

}  // namespace lz::hugging_face
