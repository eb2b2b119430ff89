#include "pipeline/tasks/network.hpp"

#include <cstring>

#include "lazulite/grad.hpp"

namespace lz::pipelines {
namespace {

/// A scalar counts as having no rows.
int64_t rowsOf(const Type& type) { return type.shape.empty() ? -2 : type.shape[0]; }

int64_t commonBatch(const ModuleInfo& info) {
  if (info.inputs.empty()) return kFree;
  const int64_t batch = rowsOf(info.inputs[0].value);
  const auto agrees = [&](const Named<Type>& each) { return rowsOf(each.value) == batch; };
  const bool isCommon = std::ranges::all_of(info.inputs, agrees) && std::ranges::all_of(info.outputs, agrees);
  return isCommon && (batch == kFree || batch > 1) ? batch : 1;
}

/// Equal for the samples that can be joined.
Ints signatureOf(const Sample& sample) {
  Ints signature;
  for (const Tensor& tensor : sample) {
    signature.insert(signature.end(), tensor.shape().begin(), tensor.shape().end());
    signature.push_back(-1 - static_cast<int64_t>(tensor.dtype()));
  }
  return signature;
}

/// Of `count` samples: those of the batch, and then its last one again.
Tensor joinedInput(const std::vector<const Sample*>& batch, size_t input, int64_t count) {
  Type type = (*batch[0])[input].type();
  const size_t bytes = type.bytes();
  type.shape[0] *= count;
  Tensor joined(type);
  for (int64_t i = 0; i < count && bytes > 0; ++i) {
    const Sample& sample = *batch[std::min(i, std::ssize(batch) - 1)];
    std::memcpy(static_cast<std::byte*>(joined.mutableData()) + i * bytes, sample[input].data(), bytes);
  }
  return joined;
}

}  // namespace

Network::Network(ModulePtr model, int64_t maxBatch, std::shared_ptr<Executor> executor,
                 std::shared_ptr<RunCounts> counts)
    : model_(std::move(model)),
      maxBatch_(maxBatch),
      executor_(std::move(executor)),
      counts_(std::move(counts)) {
  ModuleInfo info = model_->info();
  declaredBatch_ = commonBatch(info);
  inputs_ = std::move(info.inputs);
  outputs_ = std::move(info.outputs);
}

int64_t Network::capacityFor(const Sample& sample) const {
  const int64_t rows = rowsOf(sample[0].type());
  const auto agrees = [&](const Tensor& each) { return rowsOf(each.type()) == rows; };
  if (!splits_ || rows < 0 || !std::ranges::all_of(sample, agrees)) return 1;
  return declaredBatch_ == kFree ? maxBatch_ : rows == 1 ? std::min(maxBatch_, declaredBatch_) : 1;
}

Sample Network::runModel(const Sample& batch, size_t samples) const {
  const NoGrad noGrad;
  std::optional<ExecutorScope> scope;
  if (executor_) scope.emplace(executor_);
  VARPS inputs;
  for (const Tensor& tensor : batch) inputs.push_back(constant(tensor));
  Sample outputs = read(model_->forward(inputs));
  ++counts_->runs;
  counts_->samples += static_cast<int64_t>(samples);
  return outputs;
}

std::vector<Sample> Network::runJoined(const std::vector<const Sample*>& batch) const {
  const size_t count = batch.size();
  const int64_t rows = rowsOf(batch[0]->front().type());
  const int64_t filled = declaredBatch_ > 1 && rows == 1 ? declaredBatch_ : std::ssize(batch);
  if (filled == 1) return std::vector(1, runModel(*batch[0], 1));
  Sample joined;
  for (size_t input = 0; input < batch[0]->size(); ++input)
    joined.push_back(joinedInput(batch, input, filled));
  std::vector<Sample> parts(count);
  for (const Tensor& output : runModel(joined, count)) {
    Type type = output.type();
    if (rowsOf(type) != rows * filled) return {};
    type.shape[0] = rows;
    for (size_t i = 0; i < count; ++i)
      parts[i].push_back(
          Tensor::copyOf(type, static_cast<const std::byte*>(output.data()) + i * type.bytes()));
  }
  return parts;
}

std::vector<Sample> Network::run(const std::vector<Sample>& samples) const {
  std::map<Ints, std::vector<size_t>> groups;
  for (size_t i = 0; i < samples.size(); ++i) groups[signatureOf(samples[i])].push_back(i);
  std::vector<Sample> results(samples.size());
  for (const auto& [signature, members] : groups) {
    for (size_t done = 0; done < members.size();) {
      std::vector<const Sample*> batch(
          std::min<size_t>(capacityFor(samples[members[0]]), members.size() - done));
      for (size_t i = 0; i < batch.size(); ++i) batch[i] = &samples[members[done + i]];
      std::vector<Sample> parts = runJoined(batch);
      if (parts.empty() && batch.size() == 1) fail<ShapeError>("the model's outputs have no batch axis");
      if (parts.empty()) splits_ = false;
      for (Sample& part : parts) results[members[done++]] = std::move(part);
    }
  }
  return results;
}

}  // namespace lz::pipelines
