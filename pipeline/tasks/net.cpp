// The Net task: from samples of named tensors to the model's inputs, and from its outputs to names again.
#include "pipeline/backends.hpp"
#include "pipeline/tasks/batcher.hpp"

namespace lz::pipelines {
namespace {

Names namesOf(const std::vector<Named<Type>>& declared) {
  Names names;
  for (const auto& [name, type] : declared) names.push_back(name);
  return names;
}

int64_t maxBatchOf(const TaskSetup& setup) {
  const bool isBatched = Settings(setup.config).flag("is_batched", true);
  return setup.options.batching ? setup.options.batching->maxBatch : isBatched ? INT64_MAX : 1;
}

class Net {
 public:
  explicit Net(const TaskSetup& setup)
      : name_(Settings(setup.config).text("name")),
        network_(loadModel(setup.package, name_), maxBatchOf(setup), setup.options.executor, setup.counts) {
    const Names inputs = network_.inputs().empty() ? Names(1, "input") : namesOf(network_.inputs());
    keys_ = inputs;
    for (const auto& [key, input] : Settings(setup.config).renaming("input_map")) {
      const auto found = std::ranges::find(inputs, input);
      if (found == inputs.end())
        fail("\"input_map\" names \"", input, "\", but the model's inputs are ", quotedList(inputs));
      keys_[found - inputs.begin()] = key;
    }
    const Names outputs = namesOf(network_.outputs());
    for (const auto& [key, output] : Settings(setup.config).renaming("output_map")) {
      outputMap_[output] = key;
      if (!outputs.empty() && std::ranges::find(outputs, output) == outputs.end())
        fail("\"output_map\" names \"", output, "\", but the model's outputs are ", quotedList(outputs));
    }
    if (setup.options.batching) batcher_ = std::make_unique<Batcher>(network_, *setup.options.batching);
  }

  List run(const List& given) const {
    std::vector<Sample> samples(given.size());
    std::vector<bool> lackBatchAxis;
    for (size_t i = 0; i < given.size(); ++i)
      lackBatchAxis.push_back(withContext([&] { return takeInputs(given[i], samples[i]); }, "Net \"", name_,
                                          "\": sample ", i, ": "));
    const std::vector<Sample> outputs = batcher_ ? batcher_->run(samples) : network_.run(samples);
    List results;
    for (size_t i = 0; i < outputs.size(); ++i) results.emplace_back(named(outputs[i], lackBatchAxis[i]));
    return results;
  }

 private:
  /// Returns whether the sample came without the batch axis.
  bool takeInputs(const Value& given, Sample& sample) const {
    bool lacksBatchAxis = false;
    for (size_t i = 0; i < keys_.size(); ++i) {
      const Value& field = given[keys_[i]];
      Tensor& tensor =
          sample.emplace_back(withContext([&] { return field.tensor(); }, "\"", keys_[i], "\": "));
      if (network_.inputs().empty()) continue;
      Type declared = network_.inputs()[i].value;
      if (tensor.type().rank() + 1 == declared.rank()) {
        Shape shape = tensor.shape();
        shape.insert(shape.begin(), 1);
        tensor = tensor.reshaped(shape);
        lacksBatchAxis = true;
      }
      if (isFloating(declared.dtype) || (isInteger(declared.dtype) && isInteger(tensor.dtype())))
        tensor = tensor.to(declared.dtype);
      // One row can fill a fixed batch.
      if (declared.rank() > 0 && tensor.type().rank() > 0 && tensor.shape()[0] == 1)
        declared.shape[0] = kFree;
      if (!declared.accepts(tensor.type()))
        fail<ShapeError>("\"", keys_[i], "\" is ", field.tensor().type(), ", but the model takes ",
                         network_.inputs()[i].value);
    }
    return lacksBatchAxis;
  }

  Fields named(const Sample& outputs, bool dropsBatchAxis) const {
    Fields fields;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string name = i < network_.outputs().size() ? network_.outputs()[i].name
                               : i == 0                      ? "output"
                                                             : message("output_", i);
      const auto renamed = outputMap_.find(name);
      const Shape& shape = outputs[i].shape();
      const bool drops = dropsBatchAxis && !shape.empty() && shape[0] == 1;
      const std::string& key = renamed == outputMap_.end() ? name : renamed->second;
      if (!fields.emplace(key, drops ? outputs[i].reshaped({shape.begin() + 1, shape.end()}) : outputs[i])
               .second)
        fail("Net \"", name_, "\": two outputs are named \"", key, "\"");
    }
    return fields;
  }

  std::string name_;
  Network network_;
  /// For each input of the model, a sample's key.
  Names keys_;
  /// From the model's names to a result's keys.
  std::map<std::string, std::string> outputMap_;
  std::unique_ptr<Batcher> batcher_;
};

}  // namespace

BuiltTask netTask(const TaskSetup& setup) {
  setup.requireInputs(1, 1);
  return {[net = std::make_shared<const Net>(setup)](const Columns& inputs) {
    return Columns(1, net->run(inputs[0]));
  }};
}

}  // namespace lz::pipelines
