// Builds the formulas of an ncnn model layer by layer, and makes them a model.
#include "formats/ncnn/ncnn_format.hpp"

#include <unordered_map>
#include <unordered_set>

#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "formats/import/known_values.hpp"
#include "formats/import/unsupported_ops.hpp"
#include "formats/import/user_converters.hpp"
#include "formats/ncnn/input_types.hpp"
#include "formats/ncnn/layer.hpp"

namespace lz {
namespace ncnn_reader {
namespace {

const ConversionTable<Layer>& builtInLayers() {
  static const ConversionTable<Layer> table = {arithmeticLayers(), windowLayers(),   normLayers(),
                                               productLayers(),    sequenceLayers(), shapeLayers(),
                                               detectionLayers(),  mmdeployLayers()};
  return table;
}

std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

VARPS convertedByUser(const Converter& converter, Layer& layer) {
  const StoredLayer& stored = layer.stored();
  ForeignNode node{.name = stored.name,
                   .op = stored.type,
                   .inputs = layer.inputs(),
                   .outputCount = static_cast<int>(layer.outputCount())};
  for (const VARP& input : node.inputs) node.constants.push_back(knownContents(input));
  for (const auto& [id, value] : stored.settings) node.attributes[std::to_string(id)] = value;
  // A converter may keep its node for longer than the file is open.
  const auto current = std::make_shared<Layer*>(&layer);
  node.readWeight = [held = std::weak_ptr(current)](const std::string& name, const Shape& shape,
                                                    bool tagged) {
    const std::shared_ptr<Layer*> open = held.lock();
    if (!open) fail("a layer's weights can be read only while its converter runs");
    return (*open)->readWeight(name, shape, tagged ? Coding::Tagged : Coding::Plain);
  };
  return converter(node);
}

/// The blobs that no layer reads. Where pnnx has numbered the outputs, they are those, in that order.
std::vector<std::string> outputBlobs(const std::vector<StoredLayer>& layers) {
  std::unordered_set<std::string> consumed;
  for (const StoredLayer& layer : layers) consumed.insert(layer.inputs.begin(), layer.inputs.end());
  std::vector<std::string> unread;
  for (const StoredLayer& layer : layers) {
    if (layer.inputs.empty()) continue;
    for (const std::string& blob : layer.outputs) {
      if (!consumed.contains(blob)) unread.push_back(blob);
    }
  }
  const std::unordered_set<std::string> candidates(unread.begin(), unread.end());
  std::vector<std::string> numbered;
  while (candidates.contains(message("out", numbered.size())))
    numbered.push_back(message("out", numbered.size()));
  if (unread.empty()) fail<FileError>("its graph has no outputs");
  return numbered.empty() ? unread : numbered;
}

class NetReader {
 public:
  NetReader(const FileContents& file, std::string_view text)
      : layers_(parseParam(text)), weights_(file, text.size()), inputTypes_(inputTypes(layers_)) {}

  Model model() {
    UnsupportedOps unsupported;
    for (const StoredLayer& layer : layers_) {
      if (layer.type != "Input" && !custom_.contains(layer.type) && !builtInLayers().find(layer.type))
        unsupported.note(layer.type, layer.name);
    }
    unsupported.requireNone();
    for (const StoredLayer& layer : layers_) {
      try {
        add(layer);
      } catch (const Error&) {
        rethrowWithContext(message("layer \"", layer.name, "\" (", layer.type, "): "));
      }
    }
    weights_.requireEnd();
    NamedVariables outputs;
    for (const std::string& name : outputBlobs(layers_)) outputs.push_back({name, blobs_.at(name)});
    return import_.finish(inputs_, outputs);
  }

 private:
  VARPS addInputs(const StoredLayer& stored) {
    VARPS slots;
    for (const std::string& name : stored.outputs) {
      Type type = inputTypes_.at(name);
      type.shape.insert(type.shape.begin(), 1);
      slots.push_back(input(type.shape, type.dtype, name));
      inputs_.push_back({name, slots.back()});
    }
    return slots;
  }

  VARPS convert(const StoredLayer& stored, const VARPS& inputs) {
    if (stored.type == "Input") return addInputs(stored);
    Layer layer(stored, inputs, weights_, import_);
    if (const auto found = custom_.find(stored.type); found != custom_.end())
      return convertedByUser(found->second, layer);
    VARPS results = (*builtInLayers().find(stored.type))(layer);
    layer.requireAllUsed();
    return results;
  }

  void add(const StoredLayer& stored) {
    VARPS inputs;
    for (const std::string& name : stored.inputs) {
      if (!blobs_.contains(name)) fail<FileError>("no layer before it gives the blob \"", name, "\"");
      inputs.push_back(blobs_.at(name));
    }
    const VARPS results = convert(stored, inputs);
    for (size_t i = 0; i < stored.outputs.size(); ++i) {
      const std::string& name = stored.outputs[i];
      if (i >= results.size() || !results[i])
        fail<FileError>("it does not give output ", i, " (\"", name, "\")");
      if (dimsOf(results[i]) < 1 || dimsOf(results[i]) > 4) {
        fail<ShapeError>("a blob has a batch axis and 1 to 4 more, but \"", name, "\" is ",
                         declaredType(results[i]));
      }
      if (!blobs_.emplace(name, results[i]).second) fail<FileError>("two blobs are named \"", name, "\"");
      if (results[i].kind() == Kind::Formula && results[i].name().empty()) results[i].setName(name);
    }
    // A Split only renames, and must not stand for the layer before it.
    if (stored.type != "Split") import_.addNode(stored.name, results);
  }

  std::vector<StoredLayer> layers_;
  WeightStream weights_;
  std::map<std::string, Type> inputTypes_;
  UserConverters custom_ = userConverters("ncnn");
  ModelImport import_;
  std::unordered_map<std::string, VARP> blobs_;
  NamedVariables inputs_;
};

/// The magic number as an int32.
bool isBinaryParam(std::string_view file) { return file.starts_with(std::string_view("\xDD\x85\x76\0", 4)); }

bool isParam(std::span<const std::byte> bytes) {
  return startsAsParam(asText(bytes)) || isBinaryParam(asText(bytes));
}

Model readNet(const FileContents& file) {
  const std::string_view all = asText(file.bytes);
  if (isBinaryParam(all))
    fail<FileError>("it is ncnn's binary .param.bin; give the text .param that it was made from");
  const BuildAs settings(Precision::Float32, nullptr);
  const RecordingScope recording;
  return NetReader(file, all.substr(0, all.find('\0'))).model();
}

}  // namespace
}  // namespace ncnn_reader

ModelFormat ncnnFormat() {
  return {.extension = ".param", .recognizes = ncnn_reader::isParam, .read = ncnn_reader::readNet};
}

std::map<std::string, std::string> builtInNcnnLayers() {
  std::map<std::string, std::string> layers = ncnn_reader::builtInLayers().notes();
  layers["Input"];
  return layers;
}

}  // namespace lz
