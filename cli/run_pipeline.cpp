#include "run_pipeline.hpp"

#include "lazulite/image.hpp"
#include "lazulite/npy.hpp"
#include "lazulite/pipeline.hpp"
#include "output_files.hpp"
#include "report.hpp"

namespace lz::cli {
namespace {

pipelines::Value sampleInFile(const std::filesystem::path& file) {
  if (file.extension() == ".npy") return readNpy(file);
  if (file.extension() != ".npz") return readImage(file);
  const TensorMap arrays = readNpz(file);
  return pipelines::Fields(arrays.begin(), arrays.end());
}

/// Each tensor is written to `files`, if there are any, under the keys that lead to it.
Json resultAsJson(const pipelines::Value& value, const std::string& name, std::optional<OutputFiles>& files) {
  using enum pipelines::Value::Kind;
  Json json;
  switch (value.kind()) {
    case Boolean:
      return value.boolean();
    case Integer:
      return value.integer();
    case Real:
      return value.real();
    case Text:
      return value.text();
    case Tensor:
      json = {{"dtype", nameOf(value.tensor().dtype())}, {"shape", value.tensor().shape()}};
      if (files) writeNpy(value.tensor(), (json["file"] = files->pathFor(name, ".npy")).get<std::string>());
      return json;
    case List:
      json = Json::array();
      for (const pipelines::Value& each : value.list())
        json.push_back(resultAsJson(each, name + "." + std::to_string(json.size()), files));
      return json;
    case Fields:
      json = Json::object();
      for (const auto& [key, each] : value.fields())
        json[key] = resultAsJson(each, std::string(name).append(".").append(key), files);
      return json;
    default:
      return json;
  }
}

std::string resultAsText(const Json& result) {
  if (result.is_number_float()) return number(result.get<double>(), 4);
  if (result.is_string()) return result.get<std::string>();
  if (!result.is_structured()) return result.dump();
  std::string text;
  for (const auto& [key, each] : result.items()) {
    text += text.empty() ? "" : ", ";
    text += (result.is_object() ? key + " " : "") + resultAsText(each);
  }
  return result.is_object() ? "{" + text + "}" : "[" + text + "]";
}

bool isScoredClass(const Json& result) { return result.contains("label_id") && result.contains("score"); }

/// A row for each label or detection, and for each field of anything else.
void addResultRows(std::vector<Strings>& rows, const Json& result) {
  if (isScoredClass(result)) {
    Strings& row = rows.emplace_back();
    row.push_back(resultAsText(result[result.contains("label") ? "label" : "label_id"]));
    row.push_back(resultAsText(result["score"]));
    if (result.contains("bbox")) row.push_back(resultAsText(result["bbox"]));
  } else if (result.is_array() && !result.empty() && isScoredClass(result[0])) {
    for (const Json& each : result) addResultRows(rows, each);
  } else if (result.is_object()) {
    for (const auto& [key, each] : result.items()) rows.push_back({key, resultAsText(each)});
  } else {
    rows.push_back({result.empty() ? "nothing found" : resultAsText(result)});
  }
}

}  // namespace

int runPipeline(const Arguments& arguments, const std::string& outputFolder, const std::string& drawing,
                size_t top) {
  if (!arguments.named.empty() || !arguments.texts.empty() || !arguments.tokenizer.empty() ||
      arguments.files.empty())
    throw Error("a package takes one file after it for each sample: an image, a .npy file or an .npz file");
  const bool drawsOneFile = isImageFile(drawing);
  if (drawsOneFile &&
      (arguments.files.size() > 1 || (!drawing.ends_with(".png") && !drawing.ends_with(".PNG"))))
    throw Error("--draw takes a .png file for one image, or a folder");
  const Pipeline pipeline{std::filesystem::path(arguments.model)};
  std::optional<OutputFiles> arrays;
  if (!outputFolder.empty()) arrays.emplace(outputFolder);
  OutputFiles pictures(drawsOneFile ? "" : drawing);
  Report report;
  for (const std::string& file : arguments.files) {
    const pipelines::Value sample = sampleInFile(file);
    const pipelines::Value result = pipeline.runOne(sample);
    const std::string stem = std::filesystem::path(file).stem().string();
    Json json = resultAsJson(result, stem, arrays);
    if (json.is_array() && json.size() > top && isScoredClass(json[0]) && !json[0].contains("bbox"))
      json.get_ref<Json::array_t&>().resize(top);
    std::vector<Strings> rows;
    addResultRows(rows, json);
    report.table(file, rows);
    Json& entry = report.json["results"].emplace_back(Json{{"input", file}, {"result", std::move(json)}});
    if (drawing.empty()) continue;
    const std::string picture = drawsOneFile ? drawing : pictures.pathFor(stem, ".png");
    std::error_code missing;
    if (std::ranges::any_of(arguments.files, [&](const std::string& given) {
          return std::filesystem::equivalent(given, picture, missing);
        }))
      throw Error("--draw would replace the image \"" + picture + "\"");
    writePng(drawResult(sample.tensor(), result), picture);
    entry["drawing"] = picture;
    report.line("drew " + picture);
  }
  return report.print(arguments);
}

}  // namespace lz::cli
