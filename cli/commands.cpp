// Each subcommand calls the library and prints what it returns, as text or as JSON.
#include "commands.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "lazulite/error.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/image_classifier.hpp"
#include "lazulite/npy.hpp"
#include "lazulite/ops/movement.hpp"
#include "lazulite/save.hpp"
#include "lazulite/tokenizer.hpp"

namespace lz::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

/// Gathers both forms of a report, and prints the one that was asked for.
class Report {
 public:
  Json json = Json::object();

  /// Names come from files, so their control characters are kept from the terminal.
  void line(std::string text) {
    std::replace_if(
        text.begin(), text.end(), [](unsigned char each) { return each < ' ' || each == 127; }, ' ');
    text_ += text + "\n";
  }

  /// Indented, with its cells in columns.
  void table(const std::string& title, const std::vector<Strings>& rows) {
    if (rows.empty()) return;
    line(title);
    std::map<size_t, size_t> widths;
    for (const Strings& row : rows) {
      for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    for (const Strings& row : rows) {
      std::string text;
      for (size_t i = 0; i < row.size(); ++i)
        text += "  " + row[i] + std::string(widths[i] - row[i].size(), ' ');
      line(text.substr(0, text.find_last_not_of(' ') + 1));
    }
  }

  int print(const Arguments& arguments, int status = 0) const {
    const std::string text =
        arguments.json ? json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n" : text_;
    std::fputs(text.c_str(), stdout);
    return status;
  }

 private:
  std::string text_;
};

std::string number(double value, int digits = 3) {
  char text[32];
  std::snprintf(text, sizeof(text), "%.*g", digits, value);
  return text;
}

/// "11.7 M" followed by `unit`.
std::string amount(int64_t count, const std::string& unit) {
  constexpr const char* kPrefixes[] = {" ", " k", " M", " G", " T", " P", " E"};
  auto value = static_cast<double>(count);
  size_t prefix = 0;
  for (; value >= 999.5; value /= 1000) ++prefix;
  return number(value) + kPrefixes[prefix] + unit;
}

std::string milliseconds(double seconds) { return number(seconds * 1000, seconds < 1 ? 4 : 6) + " ms"; }

Json jsonOf(const std::string& name, const Type& type) {
  return {{"name", name}, {"dtype", nameOf(type.dtype)}, {"shape", type.shape}};
}

void addTypes(Report& report, const char* key, const std::string& title,
              const std::vector<Named<Type>>& tensors) {
  std::vector<Strings> rows;
  report.json[key] = Json::array();
  for (const auto& [name, type] : tensors) {
    rows.push_back({name, toString(type)});
    report.json[key].push_back(jsonOf(name, type));
  }
  report.table(title, rows);
}

std::vector<Named<Type>> typesOf(const NamedVariables& variables) {
  std::vector<Named<Type>> types;
  for (const auto& [name, value] : variables) types.push_back({name, value.type()});
  return types;
}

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
  const fs::path home = fs::is_directory(arguments.model) ? fs::path(arguments.model)
                                                          : fs::absolute(arguments.model).parent_path();
  const Tokenizer tokenizer =
      Tokenizer::load(arguments.tokenizer.empty() ? home : fs::path(arguments.tokenizer));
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
  for (const fs::path file : arguments.files) {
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

NamedVariables givenOrMadeUp(const PipelineModule& model, const Arguments& arguments) {
  std::map<std::string, Shape> shapes;
  for (const std::string& text : arguments.shapes) {
    const auto [name, sizes] = assignment(text, model);
    shapes[name] = parseShape(sizes);
  }
  return sampleInputs(model, givenInputs(model, arguments), shapes);
}

/// An output's name may hold anything, and must not lead out of the folder or to another output's file.
std::string fileNameFor(std::string name, std::set<std::string>& taken) {
  constexpr size_t kLongest = 200;
  std::replace_if(
      name.begin(), name.end(), [](unsigned char each) { return each < ' ' || each == '/' || each == '\\'; },
      '_');
  name.resize(std::min(name.size(), kLongest));
  std::string unused = name;
  for (int suffix = 1; !taken.insert(unused).second; ++suffix) unused = name + "_" + std::to_string(suffix);
  return unused + ".npy";
}

void addOutputs(Report& report, const Strings& names, const std::vector<Tensor>& outputs,
                const std::string& folder) {
  constexpr int64_t kShown = 6;
  if (!folder.empty()) fs::create_directories(folder);
  std::set<std::string> taken;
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
      entry["file"] = detail = (fs::path(folder) / fileNameFor(names[i], taken)).string();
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

std::string textOf(const Difference& difference) {
  if (difference.first.shape != difference.second.shape)
    return toString(difference.first) + " against " + toString(difference.second);
  if (difference.absolute == 0) return "equal";
  return "off by " + number(difference.absolute) + " (relative " + number(difference.relative) + ")";
}

/// JSON has no infinity, so that is null.
Json jsonOf(const Difference& difference) {
  return {{"name", difference.name},
          {"shapes", {difference.first.shape, difference.second.shape}},
          {"absolute", difference.absolute},
          {"relative", difference.relative},
          {"agrees", difference.isWithinTolerance}};
}

}  // namespace

int info(const Arguments& arguments) {
  constexpr size_t kLongestValue = 70;
  const auto model = Module::load(arguments.model);
  const ModuleInfo facts = model->info();
  Report report;
  addTypes(report, "inputs", "inputs", facts.inputs);
  addTypes(report, "outputs", "outputs", facts.outputs);
  report.json["parameters"] = facts.parameterCount;
  report.json["trainable_parameters"] = facts.trainableCount;
  report.json["weight_bytes"] = facts.bytes;
  report.table("parameters", {{"all", std::to_string(facts.parameterCount),
                               "in " + std::to_string(model->parameters().size()) + " tensors"},
                              {"trainable", std::to_string(facts.trainableCount)},
                              {"memory", amount(facts.bytes, "B")}});
  if (arguments.listsParameters)
    addTypes(report, "parameter_list", "each parameter", typesOf(model->namedParameters()));

  std::vector<Strings> rows;
  const std::map<std::string, int64_t> ops = countOps(*model);
  report.json["ops"] = ops;
  for (const auto& [op, count] : ops) rows.push_back({op, std::to_string(count)});
  report.table("ops", rows);
  rows.clear();
  report.json["metadata"] = facts.metadata;
  for (const auto& [key, value] : facts.metadata)
    rows.push_back({key, value.size() > kLongestValue ? value.substr(0, kLongestValue) + "..." : value});
  report.table("metadata", rows);

  try {
    const NamedVariables inputs = givenOrMadeUp(*model, arguments);
    const Costs costs = costsOf(*model, inputs);
    addTypes(report, "measured_on", "one call on", typesOf(inputs));
    report.json["flops"] = costs.flops;
    report.json["planned_bytes"] = costs.arenaBytes;
    report.table("takes", {{"arithmetic", amount(costs.flops, "FLOPs")},
                           {"planned memory", amount(costs.arenaBytes, "B")}});
  } catch (const Error& error) {
    if (!arguments.shapes.empty() || !arguments.named.empty() || !arguments.texts.empty()) throw;
    report.json["flops"] = report.json["planned_bytes"] = nullptr;
    report.line(std::string("FLOPs and planned memory need --shape or --input, since made-up inputs fail: ") +
                error.what());
  }
  return report.print(arguments);
}

int run(const Arguments& arguments) {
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
    for (const std::string& image : images)
      addPredictions(report, image, classifier.classify(image, arguments.top));
    if (arguments.outputFolder.empty()) return report.print(arguments);
  }
  const std::vector<Tensor> outputs = read(model->forwardByName(givenInputs(*model, arguments)));
  for (size_t i = 0; givesScores && !classes.empty() && i < arguments.texts.size(); ++i) {
    const Tensor scores = select(constant(outputs[0]), 0, static_cast<int64_t>(i)).read();
    addPredictions(report, arguments.texts[i], topPredictions(scores, classes, arguments.top));
  }
  addOutputs(report, model->outputNames(), outputs, arguments.outputFolder);
  return report.print(arguments);
}

int convert(const Arguments& arguments) {
  SaveOptions options;
  for (const std::string& text : arguments.metadata) {
    const size_t sign = text.find('=');
    if (sign == std::string::npos) throw Error("--metadata takes KEY=VALUE, not \"" + text + "\"");
    options.metadata[text.substr(0, sign)] = text.substr(sign + 1);
  }
  if (arguments.maxFileMegabytes) options.maxFileBytes = *arguments.maxFileMegabytes * 1'000'000;
  const auto model = Module::load(arguments.model, arguments.load);
  save(*model, arguments.other, options);
  Report report;
  report.json = {{"written", arguments.other}, {"parameters", model->info().parameterCount}};
  report.line("wrote " + arguments.other);
  return report.print(arguments);
}

int compare(const Arguments& arguments) {
  constexpr size_t kWeightsShown = 5;
  const auto first = Module::load(arguments.model);
  const auto second = Module::load(arguments.other);
  const NamedVariables inputs = givenOrMadeUp(*first, arguments);
  const Comparison comparison = compareModels(*first, *second, inputs, arguments.tolerance);
  Report report;
  report.json = {{"agree", comparison.outputsAgree()},
                 {"nodes_compared", comparison.nodesCompared},
                 {"first_difference", nullptr}};
  addTypes(report, "inputs", "inputs", typesOf(inputs));
  const auto addDifferences = [&](const char* key, const std::string& title,
                                  const std::vector<Difference>& differences, size_t shown) {
    std::vector<Strings> rows;
    report.json[key] = Json::array();
    for (const Difference& each : differences) {
      report.json[key].push_back(jsonOf(each));
      if (rows.size() < shown) rows.push_back({each.name, textOf(each)});
    }
    if (differences.size() > shown)
      rows.push_back({"and " + std::to_string(differences.size() - shown) + " more"});
    report.table(title, rows);
  };
  addDifferences("outputs", "outputs", comparison.outputs, comparison.outputs.size());
  addDifferences("weights", "weights that differ", comparison.weights, kWeightsShown);
  if (const std::optional<Difference>& node = comparison.firstNode) {
    Json& entry = report.json["first_difference"] = jsonOf(*node);
    entry["op"] = node->op;
    entry["weights"] = node->weights;
    std::string source = node->op;
    for (size_t i = 0; i < node->weights.size(); ++i) source += (i == 0 ? " with " : ", ") + node->weights[i];
    report.table("first node that differs", {{node->name, source, textOf(*node)}});
  }
  report.line(std::string(comparison.outputsAgree() ? "The outputs agree" : "The outputs differ") + "; " +
              std::to_string(comparison.nodesCompared) + " inner tensors were compared.");
  return report.print(arguments, comparison.outputsAgree() ? 0 : kModelsDiffer);
}

int bench(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const auto model = Module::load(arguments.model);
  const double loading = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const NamedVariables inputs = givenOrMadeUp(*model, arguments);
  const Timing timing = timeModel(*model, inputs, arguments.timing);
  const int threads = Executor::global()->threads();
  Report report;
  report.json = {{"threads", threads},
                 {"runs", timing.runs},
                 {"load_ms", loading * 1000},
                 {"first_call_ms", timing.firstCall * 1000},
                 {"min_ms", timing.fastest * 1000},
                 {"median_ms", timing.median * 1000},
                 {"p99_ms", timing.percentile99 * 1000},
                 {"weight_bytes", model->info().bytes},
                 {"planned_bytes", timing.arenaBytes},
                 {"peak_bytes", timing.peakBytes}};
  addTypes(report, "inputs", "inputs", typesOf(inputs));
  report.table(
      "latency (calls: " + std::to_string(timing.runs) + ", threads: " + std::to_string(threads) + ")",
      {{"median", milliseconds(timing.median)},
       {"fastest", milliseconds(timing.fastest)},
       {"99th percentile", milliseconds(timing.percentile99)},
       {"first call", milliseconds(timing.firstCall)},
       {"loading", milliseconds(loading)}});
  report.table("memory", {{"weights", amount(model->info().bytes, "B")},
                          {"planned", amount(timing.arenaBytes, "B")},
                          {"peak of the process", amount(timing.peakBytes, "B")}});
  double total = 0;
  for (const ProfileRow& row : timing.profile) total += row.seconds;
  std::vector<Strings> rows;
  for (const auto& [op, calls, seconds] : timing.profile) {
    report.json["profile"].push_back({{"op", op}, {"calls", calls}, {"ms", seconds * 1000}});
    rows.push_back(
        {milliseconds(seconds), number(100 * seconds / total) + "%", std::to_string(calls) + " x", op});
  }
  report.table("time by op, for one call", rows);
  return report.print(arguments);
}

}  // namespace lz::cli
