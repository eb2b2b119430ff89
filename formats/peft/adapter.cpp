// Reads and writes LoRA adapters as PEFT stores them: a folder with a JSON configuration and safetensors.
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/message.hpp"
#include "express/files/atomic_write.hpp"
#include "express/files/file_contents.hpp"
#include "formats/text/unicode.hpp"
#include "lazulite/lora.hpp"
#include "lazulite/safetensors.hpp"
#include "train/data/bounded_json.hpp"
#include "train/weights/adapters.hpp"

namespace lz {
namespace {

using Json = nlohmann::json;

constexpr const char* kConfigFile = "adapter_config.json";
constexpr const char* kWeightsFile = "adapter_model.safetensors";
/// The path from PEFT's wrapper to the model.
constexpr std::string_view kRoot = "base_model.model.";
/// PEFT moves an adapted layer's own parameters into this child.
constexpr std::string_view kBaseLayer = "base_layer.";

std::string parentOf(const std::string& path) { return path.substr(0, path.rfind('.')); }
bool isBias(std::string_view path) { return path == "bias" || path.ends_with(".bias"); }

void describeLayers(const std::vector<LoraLayer>& layers, Json& config, TensorMap& tensors) {
  const LoraLayer& first = layers[0];
  config.update({{"r", first.down.size(0)}, {"lora_alpha", first.alpha}, {"lora_dropout", first.dropout}});
  for (const LoraLayer& layer : layers) {
    if (layer.path.empty()) fail("PEFT names each layer, so put a lone layer in a container");
    config["target_modules"].push_back(layer.path);
    const std::string only = "^" + layer.path;
    if (layer.down.size(0) != first.down.size(0)) config["rank_pattern"][only] = layer.down.size(0);
    if (layer.alpha != first.alpha) config["alpha_pattern"][only] = layer.alpha;
    const LoraNames names(message(kRoot, layer.path, "."),
                          layer.isEmbedding ? WeightUse::Table : WeightUse::Dense);
    tensors[names.down] = layer.down.read();
    tensors[names.up] = layer.up.read();
  }
}

/// PEFT stores whole modules, or else all biases.
void describeOtherTrained(const Module& model, const std::vector<LoraLayer>& layers, Json& config,
                          TensorMap& tensors) {
  std::set<std::string> adapted;
  for (const LoraLayer& layer : layers) adapted.insert(layer.path);
  std::set<std::string> whole;
  bool biases = false;
  for (const auto& [path, value] : model.namedParameters()) {
    if (!value.requiresGrad() || isLoraFactor(path)) continue;
    biases |= isBias(path) && !whole.contains(parentOf(path));
    if (isBias(path)) continue;
    if (path == parentOf(path) || adapted.contains(parentOf(path))) {
      fail("PEFT's format has no place for the trainable \"", path, "\"; freeze it, and save it apart");
    }
    whole.insert(parentOf(path));
  }
  for (const auto& [path, value] : model.namedState()) {
    const std::string parent = parentOf(path);
    const bool inWhole =
        std::ranges::any_of(whole, [&](const std::string& module) { return path.starts_with(module + "."); });
    if (isLoraFactor(path) || (!inWhole && !(biases && isBias(path)))) continue;
    tensors[adapted.contains(parent) ? message(kRoot, parent, ".", kBaseLayer, path.substr(parent.size() + 1))
                                     : message(kRoot, path)] = value.read();
  }
  config["bias"] = biases ? "all" : "none";
  if (!whole.empty()) config["modules_to_save"] = whole;
}

/// The keys of "alpha_pattern" as they are written, for PEFT tries them in that order. The library's ordered
/// objects take quadratic time to read.
std::vector<std::string> alphaPatternsIn(std::string_view text) {
  std::vector<std::string> patterns;
  std::set<Json> seen;
  bool isWithin = false;
  const auto noteKey = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (event != Json::parse_event_t::key) return depth == 0 || (isWithin && depth == 1);
    if (depth == 1) isWithin = parsed == "alpha_pattern";
    if (depth == 2 && isWithin && seen.insert(parsed).second) patterns.push_back(parsed.get<std::string>());
    return depth == 1 && isWithin;
  };
  std::ignore = Json::parse(text, noteKey);
  return patterns;
}

struct AdapterConfig {
  /// Without those that are null.
  Json settings;
  std::vector<std::pair<text::Finder, double>> alphaPatterns = {};

  double alphaOf(const std::string& path, int64_t rank) const {
    const auto own =
        std::ranges::find_if(alphaPatterns, [&](const auto& each) { return !each.first(path).empty(); });
    const double alpha =
        own != alphaPatterns.end() ? own->second : settings.value("lora_alpha", LoraOptions().alpha);
    // Rank-stabilised LoRA divides by the root of the rank.
    return settings.value("use_rslora", false) ? alpha * std::sqrt(static_cast<double>(rank)) : alpha;
  }
};

AdapterConfig readConfig(const std::filesystem::path& folder) try {
  constexpr size_t kMostPatterns = 16'384;
  const FileContents file = FileContents::map(folder / kConfigFile);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  AdapterConfig config{parseJson(text, {.bytes = size_t{16} << 20, .values = size_t{1} << 20})};
  std::erase_if(config.settings.get_ref<Json::object_t&>(),
                [](const auto& entry) { return entry.second.is_null(); });
  if (config.settings.value("alpha_pattern", Json()).size() > kMostPatterns)
    fail<FileError>("it has more patterns than the limit of ", kMostPatterns);
  for (const std::string& pattern : alphaPatternsIn(text)) {
    config.alphaPatterns.emplace_back(text::regexFinder(message("^(.*\\.)?(", pattern, ")$")),
                                      config.settings.at("alpha_pattern").at(pattern).get<double>());
  }
  return config;
} catch (const Error&) {
  rethrowWithContext(message(kConfigFile, ": "));
}

void requirePlainLora(const Json& config) {
  if (const std::string type = config.at("peft_type"); type != "LORA") {
    fail<FileError>("it is of the type ", type, ", and only LORA is supported");
  }
  for (const char* key :
       {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "layer_replication", "target_parameters",
        "trainable_token_indices", "alora_invocation_tokens", "arrow_config"}) {
    const auto value = config.find(key);
    if (value != config.end() && *value != false && !value->empty())
      fail<FileError>("its \"", key, "\" is not supported");
  }
  const auto start = config.find("init_lora_weights");
  if (start == config.end() || !start->is_string()) return;
  for (const char* method : {"pissa", "olora", "corda", "loftq"}) {
    if (!start->get<std::string>().starts_with(method)) continue;
    fail<FileError>("its \"init_lora_weights\", ", method,
                    ", changed the base model; have PEFT convert it to plain LoRA");
  }
}

/// By their paths in the model.
TensorMap readTensors(const std::filesystem::path& folder) {
  TensorMap tensors;
  for (const auto& [key, tensor] : loadSafetensors(folder / kWeightsFile)) {
    std::string path = key.starts_with(kRoot) ? key.substr(kRoot.size()) : key;
    if (const size_t at = path.rfind(kBaseLayer); at != path.npos) path.erase(at, kBaseLayer.size());
    tensors[path] = tensor;
  }
  return tensors;
}

/// Takes the layer's factors out of `tensors`.
Adapter takeAdapter(const WeightSite& site, const AdapterConfig& config, TensorMap& tensors) {
  const LoraNames names(site.ownerPrefix + site.layerPrefix, site.use);
  const Shape given = tensors.at(names.down).shape();
  const int64_t rank = given.empty() ? 0 : given[0];
  const auto take = [&](const std::string& name, const Shape& shape) {
    const auto entry = tensors.extract(name);
    if (!entry) fail<FileError>("\"", name, "\" is missing");
    if (entry.mapped().shape() != shape || !isFloating(entry.mapped().dtype())) {
      fail<ShapeError>("\"", name, "\" is ", entry.mapped().type(),
                       ", but the model's layer needs floats of shape ", shape);
    }
    Tensor factor = entry.mapped().to(factorType(site));
    factor.mutableData();  // a copy, so that the file is not kept mapped
    return parameter(std::move(factor));
  };
  const auto [down, up] = factorShapes(site, rank);
  const Adapter adapter{site.use, take(names.down, down), take(names.up, up),
                        config.alphaOf(site.path(), rank), config.settings.value("lora_dropout", 0.0)};
  requireLoraSettings(rank, adapter.alpha, adapter.dropout);
  return adapter;
}

void readAdapter(Module& model, const AdapterConfig& config, TensorMap tensors) {
  WeightSites sites;
  std::map<std::string, Adapter> adapters;
  bool replaces = false;
  for (const WeightSite& site : weightSites(model)) {
    if (const auto present = Adapter::find(*site.owner, site.layerPrefix, site.use)) {
      if (present->merged) fail("the model has a merged adapter; unmerge or remove it first");
      replaces = true;
    }
    if (!tensors.contains(LoraNames(site.ownerPrefix + site.layerPrefix, site.use).down)) continue;
    adapters[site.path()] = takeAdapter(site, config, tensors);
    sites.push_back(site);
  }
  VARPS trained;
  for (const auto& [path, tensor] : tensors) {
    const VARP value = isLoraFactor(path) ? VARP() : model.findVariable(path).value_or(VARP());
    if (!value) {
      fail("the model has no place for \"", path, "\". ",
           model.findVariable(message(path, kCodesSuffix))
               ? "Load the adapter before that weight becomes narrow"
               : "Is the adapter for another model, or for a part of this one?");
    }
    // PEFT also stores the frozen table under an adapted embedding.
    if (value.kind() == Kind::Parameter && (isBias(path) || !adapters.contains(parentOf(path))))
      trained.push_back(value);
  }
  if (sites.empty()) fail<FileError>("it adapts no layer");
  model.loadParameters(tensors, /*strict=*/false);
  if (replaces) removeLora(model);
  attachAdapters(sites, [&](const WeightSite& site) { return adapters.at(site.path()); });
  trainOnlyAdapters(model, trained);
}

}  // namespace

void saveAdapter(Module& model, const std::filesystem::path& folder, const AdapterInfo& info) {
  const std::string context = message("cannot save the adapter to \"", folder.string(), "\": ");
  try {
    const std::vector<LoraLayer> layers = loraLayers(model);
    if (layers.empty()) fail("the model has none; add one with addLora");
    Json config{{"peft_type", "LORA"}};
    if (!info.baseModel.empty()) config["base_model_name_or_path"] = info.baseModel;
    if (!info.taskType.empty()) config["task_type"] = info.taskType;
    TensorMap tensors;
    describeLayers(layers, config, tensors);
    describeOtherTrained(model, layers, config, tensors);
    const std::string text = config.dump(2) + "\n";

    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail<FileError>(error.message());
    saveSafetensors(tensors, folder / kWeightsFile, {{"format", "pt"}});
    writeAtomically(folder / kConfigFile,
                    [&](const ByteSink& sink) { sink(std::as_bytes(std::span(text))); });
  } catch (const Json::exception& error) {
    fail(context, "names must be UTF-8: ", error.what());
  } catch (const Error&) {
    rethrowWithContext(context);
  }
}

AdapterInfo loadAdapter(Module& model, const std::filesystem::path& folder) {
  const std::string context = message("cannot load the adapter \"", folder.string(), "\": ");
  try {
    const AdapterConfig config = readConfig(folder);
    requirePlainLora(config.settings);
    AdapterInfo info{config.settings.value("base_model_name_or_path", ""),
                     config.settings.value("task_type", "")};
    readAdapter(model, config, readTensors(folder));
    return info;
  } catch (const Json::exception& error) {
    fail<FileError>(context, kConfigFile, " is damaged: ", error.what());
  } catch (const Error&) {
    rethrowWithContext(context);
  }
}

}  // namespace lz
