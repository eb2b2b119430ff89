// Gives a PyTorch graph its weights and inputs, walks it, and makes the results a model.
#include "formats/torch/stored_program.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "express/apply.hpp"
#include "express/graph/context.hpp"
#include "express/import/model_import.hpp"
#include "formats/torch/walk.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/elementwise.hpp"

namespace lz::torch_reader {
namespace {

/// The tensors and numbers in a result. Those of a dictionary are called by their keys.
// NOLINTNEXTLINE(misc-no-recursion): as deep as containers nest
void collectOutputs(const Value& result, const std::string& name, NamedVariables& outputs) {
  if (result.tag == Tag::None || result.tag == Tag::Text) return;
  if (result.tag == Tag::Tensor || result.isNumeric() || result.isStack()) {
    outputs.push_back({name, result.variable()});
    return;
  }
  const Values& items = result.items();
  const size_t step = result.tag == Tag::Dictionary ? 2 : 1;
  for (size_t i = 0; i < items.size(); i += step) {
    const bool hasKey = step == 2 && items[i].tag == Tag::Text;
    const std::string part = hasKey ? items[i].text : name.empty() ? "" : std::to_string(i / step);
    collectOutputs(items.at(i + step - 1), message(name, name.empty() ? "" : ".", part), outputs);
  }
}

void claimOutputNames(const NamedVariables& inputs, NamedVariables& outputs, size_t results) {
  std::unordered_set<std::string> taken;
  for (const auto& each : inputs) taken.insert(each.name);
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::string& name = outputs[i].name;
    name = claimName(!name.empty() ? name : results == 1 ? "output" : message("output_", i), taken);
  }
}

void describeSlots(const std::vector<TorchWeight>& weights, Model& model) {
  std::unordered_map<std::string, const TorchWeight*> byName;
  for (const TorchWeight& weight : weights) byName.emplace(weight.names.at(0), &weight);
  for (ModelSlot& slot : model.slots) {
    const auto found = byName.find(slot.name);
    if (found == byName.end()) continue;
    slot.aliases.assign(found->second->names.begin() + 1, found->second->names.end());
    slot.persistent = found->second->isPersistent;
  }
}

class ProgramConversion {
 public:
  ProgramConversion(const StoredProgram& program, std::optional<int64_t> freedBatch) : program_(program) {
    walk_.freedBatch = freedBatch;
    for (const TorchWeight& weight : program.weights) {
      // PyTorch also has parameters of integers, which cannot be trained.
      const bool isBuffer = weight.kind == Kind::Parameter && !isFloating(weight.contents.dtype());
      slots_.push_back(import_.stored(weight.names.at(0), weight.contents,
                                      isBuffer ? std::optional(Kind::Buffer) : weight.kind));
      if (!weight.isTrainable && slots_.back().kind() == Kind::Parameter)
        slots_.back().setRequiresGrad(false);
      weights_.emplace_back(slots_.back());
    }
  }

  Model run() {
    Values arguments;
    for (const StoredProgram::Input& each : program_.inputs) arguments.push_back(argumentFor(each));
    NamedVariables outputs = outputsOf(resultsOf(arguments));
    const size_t results = outputs.size();
    if (results == 0) fail<FileError>("its graph gives no tensor");
    for (auto& [name, value] : outputs) {
      const Shape shape = declaredType(value).shape;
      if (walk_.freedBatch && (shape.empty() || shape[0] != kFree))
        fail<ShapeError>("an output has no batch");
      value = walk_.checked(value);
    }
    addUpdates(outputs);
    claimOutputNames(inputs_, outputs, results);
    Model model = import_.finish(inputs_, outputs);
    describeSlots(program_.weights, model);
    return model;
  }

 private:
  Value argumentFor(const StoredProgram::Input& given) {
    if (const auto* weight = std::get_if<StoredProgram::WeightAt>(&given))
      return weights_.at(weight->position);
    const auto* declared = std::get_if<Named<Type>>(&given);
    if (declared == nullptr) return std::get<Value>(given);
    Shape shape = declared->value.shape;
    if (!shape.empty() && shape[0] == walk_.freedBatch) shape[0] = kFree;
    inputs_.push_back({declared->name, input(shape, declared->value.dtype, declared->name)});
    return inputs_.back().value;
  }

  Values resultsOf(const Values& arguments) {
    Values results;
    try {
      results = walk_.run(program_.graph, arguments);
    } catch (const Error&) {
      // An op that was passed over is the likelier cause.
      walk_.unsupported.requireNone();
      throw;
    }
    walk_.unsupported.requireNone();
    return results;
  }

  NamedVariables outputsOf(const Values& results) {
    NamedVariables outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      const StoredProgram::Output role =
          i < program_.outputs.size() ? program_.outputs[i] : StoredProgram::Output();
      if (role.isResult) collectOutputs(results[i].copy(), role.name, outputs);
      if (role.weight) weights_.at(*role.weight) = results[i];
    }
    return outputs;
  }

  /// A call never changes a model, so what PyTorch would write to a buffer is a further output.
  void addUpdates(NamedVariables& outputs) const {
    for (size_t i = 0; i < slots_.size(); ++i) {
      const std::string& name = program_.weights[i].names[0];
      const VARP contents = weights_[i].variable();
      if (contents.isSame(slots_[i]) || program_.weights[i].kind == Kind::Constant ||
          name.ends_with("num_batches_tracked"))
        continue;
      outputs.push_back({name + ".updated", contents});
    }
  }

  const StoredProgram& program_;
  ModelImport import_;
  Walk walk_;
  VARPS slots_;
  Values weights_;
  NamedVariables inputs_;
};

/// The first size of the first input, if it is above 1 and all sizes are fixed. `ModelImport` frees a 1.
std::optional<int64_t> fixedBatchOf(const StoredProgram& program) {
  std::optional<int64_t> batch;
  for (const StoredProgram::Input& each : program.inputs) {
    const auto* declared = std::get_if<Named<Type>>(&each);
    if (declared == nullptr) continue;
    if (!isFixed(declared->value.shape)) return {};
    if (!batch && declared->value.rank() > 1) batch = declared->value.shape[0];
  }
  return program.isExported && batch > 1 ? batch : std::nullopt;
}

}  // namespace

Model convertProgram(const StoredProgram& program) {
  const BuildAs settings(Precision::Float32, nullptr);
  const RecordingScope recording;
  const GradMode gradMode(true);
  if (const std::optional<int64_t> batch = fixedBatchOf(program)) {
    try {
      return ProgramConversion(program, batch).run();
    } catch (const ShapeError&) {  // NOLINT(bugprone-empty-catch): its sizes then stay as they were exported
    } catch (const TypeError&) {   // NOLINT(bugprone-empty-catch)
    }
  }
  return ProgramConversion(program, {}).run();
}

}  // namespace lz::torch_reader
