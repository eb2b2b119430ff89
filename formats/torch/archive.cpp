// Finds an exported program's graph, its signature and its raw tensors in the archive.
#include "formats/torch/archive.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/message.hpp"
#include "formats/torch/json_graph.hpp"
#include "formats/torch/strided_tensors.hpp"

namespace lz::torch_reader {
namespace {

using nlohmann::json;

constexpr int kSchemaVersion = 8;
constexpr int kStridedLayout = 7;
constexpr size_t kLongestOutputName = 1024;

/// The names of the leaves of a result's tree: the keys of its dictionaries, and positions under those.
// NOLINTNEXTLINE(misc-no-recursion): as deep as containers nest
void collectLeafNames(const json& tree, const std::string& name, std::vector<std::string>& names, int depth) {
  requireContainerDepth(depth);
  if (tree.at("type").is_null()) return names.push_back(name);
  const json& context = tree.at("context");
  // A dictionary's context lists its keys; that of a class may be any text.
  const std::string text = context.is_string() ? context.get<std::string>() : "";
  requireJsonWithin(text, kGraphJsonLimits);
  const json keys = json::parse(text, nullptr, /*allow_exceptions=*/false);
  size_t position = 0;
  for (const json& child : tree.at("children_spec")) {
    const bool hasKey = keys.is_array() && position < keys.size() && keys[position].is_string();
    const std::string part = hasKey         ? keys[position].get<std::string>()
                             : name.empty() ? ""
                                            : std::to_string(position);
    if (name.size() + part.size() > kLongestOutputName)
      fail<FileError>("the name of an output is past the limit of ", kLongestOutputName, " bytes");
    collectLeafNames(child, message(name, name.empty() ? "" : ".", part), names, depth + 1);
    ++position;
  }
}

std::string_view textIn(const FileContents& entry) {
  return {reinterpret_cast<const char*>(entry.bytes.data()), entry.bytes.size()};
}

class ArchiveReader {
 public:
  ArchiveReader(const ZipReader& zip, std::string root) : zip_(zip), root_(std::move(root)), tensors_(zip) {}

  StoredProgram read() {
    if (zip_.contains(root_ + "byteorder") && textIn(smallEntry("byteorder")) != "little")
      fail<FileError>("it was written on a big-endian machine");
    model_ = modelName();
    const json stored = jsonOf(message("models/", model_, ".json"));
    if (const int64_t major = integerFrom(stored.at("schema_version").at("major")); major != kSchemaVersion)
      fail<FileError>("its schema has version ", major, ", but only version ", kSchemaVersion,
                      " is supported");
    for (const char* folder : {"weights", "constants"}) readTable(folder);
    const json& module = stored.at("graph_module");
    program_.graph = graphFrom(module.at("graph"));
    program_.isExported = true;
    for (const json& spec : module.at("signature").at("input_specs")) addInput(spec, module.at("graph"));
    addOutputs(module);
    return std::move(program_);
  }

 private:
  struct Entry {
    std::string folder;
    json description;
  };

  /// Any but a tensor's.
  FileContents smallEntry(const std::string& name) const {
    requireJsonBytes(zip_.sizeOf(root_ + name), kGraphJsonLimits);
    return zip_.read(root_ + name);
  }

  json jsonOf(const std::string& name) const try {
    return parseGraphJson(textIn(smallEntry(name)));
  } catch (const Error&) {
    rethrowWithContext(message(name, ": "));
  }

  std::string modelName() const {
    constexpr std::string_view kEnding = ".json";
    const std::string folder = root_ + "models/";
    std::vector<std::string> names;
    for (const std::string& entry : zip_.names()) {
      if (entry.starts_with(folder) && entry.ends_with(kEnding))
        names.push_back(entry.substr(folder.size(), entry.size() - folder.size() - kEnding.size()));
    }
    if (names.empty())
      fail<FileError>("it holds no exported program; compiled AOTInductor code is never run");
    if (names.size() > 1 && std::ranges::count(names, "model") == 0)
      fail<FileError>("it holds ", names.size(), " programs, and none of them is named \"model\"");
    return names.size() == 1 ? names[0] : "model";
  }

  void readTable(const std::string& folder) {
    const std::string path = message("data/", folder, "/");
    const std::string table = message(path, model_, "_", folder, "_config.json");
    if (!zip_.contains(root_ + table)) {
      fail<FileError>(
          "its ", folder, " are missing or pickled, as older versions of PyTorch stored them. ",
          "Pickles are never executed; if you trust the file, load and save it with a current PyTorch");
    }
    json stored = jsonOf(table);
    for (const auto& [name, description] : stored.at("config").items())
      entries_[name] = {path, std::move(description)};
  }

  StridedPlace placeOf(const Entry& entry) const {
    if (entry.description.at("use_pickle").get<bool>())
      fail<FileError>("it is a pickled object, such as a subclass of Tensor, and pickles are never executed");
    const json& tensor = entry.description.at("tensor_meta");
    if (tensor.contains("layout") && tensor["layout"] != kStridedLayout)
      fail<TypeError>("sparse tensors are not supported");
    StridedPlace place{.entry = root_ + entry.folder + entry.description.at("path_name").get<std::string>(),
                       .type = tensorTypeFrom(tensor),
                       .offset = integerFrom(tensor.at("storage_offset").at("as_int"))};
    for (const json& stride : tensor.at("strides")) place.strides.push_back(integerFrom(stride.at("as_int")));
    return place;
  }

  size_t addWeight(const std::string& name, Kind kind, bool isPersistent) {
    try {
      const auto entry = entries_.find(name);
      if (entry == entries_.end()) fail<FileError>("the archive lacks it");
      if (positions_.contains(name)) fail<FileError>("the signature lists it twice");
      const StridedPlace place = placeOf(entry->second);
      // Names for the same elements are one tied weight.
      const std::string key = message(static_cast<int>(kind), place.type, listText(place.strides),
                                      place.offset, " ", place.entry);
      const auto [tied, isNew] = byPlace_.try_emplace(key, program_.weights.size());
      if (isNew) {
        const bool isTrainable = entry->second.description.at("tensor_meta").at("requires_grad").get<bool>();
        program_.weights.push_back({{}, tensors_.read(place), kind, isTrainable, isPersistent});
      }
      program_.weights[tied->second].names.push_back(name);
      return positions_[name] = tied->second;
    } catch (const Error&) {
      rethrowWithContext(message("the tensor \"", name, "\": "));
    }
  }

  StoredProgram::Input userInput(const json& graph) const {
    const Argument& argument = program_.graph.inputs.at(program_.inputs.size());
    const std::string& name = argument.reference;
    if (name.empty()) return argument.constant;
    if (graph.at("tensor_values").contains(name))
      return Named<Type>{name, tensorTypeFrom(graph.at("tensor_values").at(name))};
    return Named<Type>{name, {graph.at("sym_int_values").contains(name) ? DType::Int64 : DType::Float64, {}}};
  }

  void addInput(const json& spec, const json& graph) {
    if (!spec.is_object() || spec.empty()) fail<FileError>("an input has no kind");
    const std::string kind = spec.begin().key();
    const json& details = spec.front();
    if (kind == "user_input" || kind == "constant_input") return program_.inputs.push_back(userInput(graph));
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant")
      fail<FileError>("it has an input of the kind \"", kind, "\", which is not supported");
    const Kind slot = kind == "parameter" ? Kind::Parameter
                      : kind == "buffer"  ? Kind::Buffer
                                          : Kind::Constant;
    program_.inputs.emplace_back(StoredProgram::WeightAt{
        addWeight(details.at(kind + "_name").get<std::string>(), slot, details.value("persistent", true))});
  }

  void addOutputs(const json& module) {
    std::vector<std::string> names;
    const json tree = parseGraphJson(
        module.at("module_call_graph").at(0).at("signature").at("out_spec").get<std::string>());
    collectLeafNames(tree.at(1), "", names, 0);
    size_t results = 0;
    for (const json& spec : module.at("signature").at("output_specs")) {
      StoredProgram::Output output{.isResult = spec.contains("user_output") || spec.contains("loss_output")};
      if (output.isResult && results < names.size()) output.name = names[results++];
      for (const std::string kind : {"buffer", "parameter"}) {
        if (spec.contains(kind + "_mutation"))
          output.weight = positions_.at(spec.at(kind + "_mutation").at(kind + "_name").get<std::string>());
      }
      program_.outputs.push_back(output);
    }
  }

  const ZipReader& zip_;
  std::string root_;
  std::string model_;
  StridedTensors tensors_;
  std::map<std::string, Entry> entries_;
  /// These give positions among the program's weights.
  std::map<std::string, size_t> positions_;
  std::map<std::string, size_t> byPlace_;
  StoredProgram program_;
};

}  // namespace

StoredProgram readArchive(const ZipReader& zip, const std::string& root) {
  try {
    return ArchiveReader(zip, root).read();
  } catch (const json::exception& error) {
    fail<FileError>("its description is damaged (", error.what(), ")");
  } catch (const std::logic_error& error) {
    fail<FileError>("its description is damaged (", error.what(), ")");
  }
}

}  // namespace lz::torch_reader
