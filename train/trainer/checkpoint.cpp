// A checkpoint is an .lz file without a graph, whose tensors are named "PART/NAME". docs/checkpoints.md lists
// them.
#include "lazulite/checkpoint.hpp"

#include <unordered_map>

#include "core/message.hpp"
#include "express/files/lz_layout.hpp"
#include "lazulite/random_state.hpp"
#include "train/trainer/prefixed_state.hpp"

namespace lz {
namespace {

constexpr const char* kVersionKey = "lazulite.checkpoint";
/// Raised only for a change that an older reader would misread.
constexpr const char* kVersion = "1";
constexpr const char* kOptimizedKey = "optimized_parameters";

TensorMap saveRandomState() {
  const RandomState state = randomState();
  return {{"state", Tensor::from(std::vector{state.seed, state.counter}, {2})}};
}

void loadRandomState(const TensorMap& state) {
  if (!state.contains("state") || state.at("state").type() != Type{DType::UInt64, {2}})
    fail("it is not two numbers");
  const std::span<const uint64_t> numbers = state.at("state").values<uint64_t>();
  setRandomState({numbers[0], numbers[1]});
}

/// The module's names for the parameters that the optimizer's state counts through.
std::string optimizedNames(const Module& model, const Optimizer& optimizer) {
  std::unordered_map<const Node*, std::string> paths;
  for (const auto& [path, parameter] : model.namedParameters()) paths[parameter.node().get()] = path;
  std::string names;
  for (size_t group = 0; group < optimizer.groupCount(); ++group) {
    for (const VARP& parameter : optimizer.parameters(group)) names += paths[parameter.node().get()] + '\n';
  }
  return names;
}

/// In the order in which they are loaded: a schedule sets its optimizer's rates. Saving calls no `load`.
std::vector<Named<Stateful>> partsOf(Module& model, Optimizer* optimizer, const CheckpointParts& parts) {
  const bool withFrozen = parts.frozenParameters;
  const auto loadModel = [&model, withFrozen](TensorMap state) {
    for (const auto& [name, slot] : model.namedState()) {
      if (!withFrozen && slot.kind() == Kind::Parameter && !slot.requiresGrad())
        state.try_emplace(name, slot.read());
    }
    model.loadParameters(state);
  };
  std::vector<Named<Stateful>> all{
      {"model",
       {[&model, withFrozen] { return withFrozen ? model.stateDict() : changingStateOf(model); },
        loadModel}}};
  if (optimizer != nullptr) all.push_back({"optimizer", Stateful::of(*optimizer)});
  if (parts.schedule != nullptr) all.push_back({"schedule", Stateful::of(*parts.schedule)});
  if (parts.loader != nullptr) all.push_back({"loader", Stateful::of(*parts.loader)});
  if (parts.randomState) all.push_back({"random", {saveRandomState, loadRandomState}});
  for (const auto& [name, part] : parts.others) {
    if (name.find('/') != std::string::npos) fail("the name of the part \"", name, "\" has a slash");
    all.push_back({"other." + name, part});
  }
  return all;
}

void write(const std::filesystem::path& path, const Module& model, const Optimizer* optimizer,
           const CheckpointParts& parts) {
  try {
    Model file{.metadata = {{kVersionKey, kVersion}}};
    if (optimizer != nullptr) file.metadata[kOptimizedKey] = optimizedNames(model, *optimizer);
    for (const auto& [key, text] : parts.identity) file.metadata["identity." + key] = text;
    for (const auto& [part, state] :
         partsOf(const_cast<Module&>(model), const_cast<Optimizer*>(optimizer), parts)) {
      file.metadata["part." + part] = "";
      for (const auto& [name, tensor] : state.save())
        file.slots.push_back({message(part, "/", name), buffer(tensor)});
    }
    writeAtomically(path, [&](const ByteSink& sink) { writeLz(file, sink); });
  } catch (const Error&) {
    rethrowWithContext(message("cannot save the checkpoint \"", path.string(), "\": "));
  }
}

Model readCheckpointFile(const std::filesystem::path& path) {
  const FileContents contents = FileContents::map(path);
  if (contents.bytes.empty() || !lzFormat().recognizes(contents.bytes)) {
    fail<FileError>("it is not a checkpoint, or its start is damaged");
  }
  Model file = readLz(contents);
  if (!file.metadata.contains(kVersionKey))
    fail<FileError>("it is a model, not a checkpoint; load it as a model");
  if (file.metadata[kVersionKey] != kVersion) {
    fail<FileError>("it has version ", file.metadata[kVersionKey],
                    " of the format, and this library reads version ", kVersion);
  }
  return file;
}

void loadAllOrNothing(const std::vector<Named<Stateful>>& parts, const TensorMap& tensors,
                      const Module& model) {
  // The file may hold parameters that are frozen by now, so all of the model is kept.
  std::vector<TensorMap> before{model.stateDict()};
  for (size_t i = 1; i < parts.size(); ++i) before.push_back(parts[i].value.save());
  size_t loaded = 0;
  try {
    for (; loaded < parts.size(); ++loaded)
      parts[loaded].value.load(partUnder(parts[loaded].name + "/", tensors));
  } catch (...) {
    for (size_t i = loaded; i-- > 0;) parts[i].value.load(before[i]);
    throw;
  }
}

void load(const std::filesystem::path& path, Module& model, Optimizer* optimizer,
          const CheckpointParts& parts) {
  try {
    Model file = readCheckpointFile(path);
    for (const auto& [key, text] : parts.identity) {
      const std::string& stored = file.metadata["identity." + key];
      if (stored != text)
        fail("it is from another run: its ", key, " is \"", stored, "\", not \"", text, "\"");
    }
    const std::vector<Named<Stateful>> wanted = partsOf(model, optimizer, parts);
    for (const Named<Stateful>& part : wanted) {
      if (!file.metadata.contains("part." + part.name))
        fail("it was saved without the part \"", part.name, "\"");
    }
    if (optimizer != nullptr && file.metadata[kOptimizedKey] != optimizedNames(model, *optimizer)) {
      fail("its optimizer had other parameters, or had them in another order");
    }
    TensorMap tensors;
    for (const ModelSlot& slot : file.slots) {
      // A tensor that read the mapping would keep the file's room on the disk after the next save.
      const Tensor mapped = slot.value.read();
      tensors[slot.name] = Tensor::copyOf(mapped.type(), mapped.data());
    }
    loadAllOrNothing(wanted, tensors, model);
  } catch (const Error&) {
    rethrowWithContext(message("cannot load the checkpoint \"", path.string(), "\": "));
  }
}

}  // namespace

void saveCheckpoint(const std::filesystem::path& path, const Module& model, const Optimizer& optimizer,
                    const CheckpointParts& parts) {
  write(path, model, &optimizer, parts);
}

void saveCheckpoint(const std::filesystem::path& path, const Module& model, const CheckpointParts& parts) {
  write(path, model, nullptr, parts);
}

void loadCheckpoint(const std::filesystem::path& path, Module& model, Optimizer& optimizer,
                    const CheckpointParts& parts) {
  load(path, model, &optimizer, parts);
}

void loadCheckpoint(const std::filesystem::path& path, Module& model, const CheckpointParts& parts) {
  load(path, model, nullptr, parts);
}

}  // namespace lz
