#include "train/trainer/frozen_trunk.hpp"

#include <cmath>
#include <cstring>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/random_state.hpp"

namespace lz {
namespace {

constexpr size_t kMostBytesInACheckpoint = size_t{64} << 20;

bool isWorthSplitting(size_t trunkTensors, const Module& model) {
  return trunkTensors > 0 && 4 * trunkTensors >= model.parameters().size();
}

VARPS inputsOf(VARPS batch, size_t targets) {
  batch.resize(batch.size() - std::min(targets, batch.size()));
  return batch;
}

/// Null if the module does what a trace cannot hold, such as reading values. It then trains as a whole.
std::shared_ptr<PipelineModule> traceIfPossible(Module& model, const VARPS& examples) {
  const RandomState before = randomState();
  std::shared_ptr<PipelineModule> traced;
  try {
    traced = trace(model, examples);
  } catch (const Interrupted&) {
    throw;
  } catch (const Error&) {
    traced = nullptr;
  }
  setRandomState(before);
  return traced;
}

bool firstRowsAgree(const Tensor& a, const Tensor& b) {
  const std::vector<double> x = a.toVector<double>();
  const std::vector<double> y = b.toVector<double>();
  return std::equal(x.begin(), x.begin() + std::ssize(x) / a.shape()[0], y.begin(),
                    [](double p, double q) { return p == q || std::abs(p - q) <= 1e-4 * (1 + std::abs(p)); });
}

}  // namespace

ModelParts splitOffTrunk(Module& model, const Dataset& data, size_t targets) {
  const VARPS parameters = model.parameters();
  if (std::ranges::all_of(parameters, &VARP::requiresGrad) ||
      std::ranges::none_of(parameters, &VARP::requiresGrad))
    return {};
  const auto* recorded = dynamic_cast<const PipelineModule*>(&model);
  std::shared_ptr<PipelineModule> traced;
  if (recorded == nullptr) {
    const size_t leading = std::ranges::find_if(parameters, &VARP::requiresGrad) - parameters.begin();
    if (!isWorthSplitting(leading, model) || !data.isRepeatable() || data.size() < 2) return {};
    traced = traceIfPossible(model, inputsOf(data.batch(Ints{0, 1}), targets));
    if (!traced) return {};
  }
  ModelParts parts = splitFrozen(traced ? *traced : *recorded);
  if (!parts.trunk || !isWorthSplitting(parts.trunk->parameters().size(), model)) return {};
  parts.trunk->setIsTraining(false);
  parts.trunk->setExecutor(model.executor());
  parts.rest->setExecutor(model.executor());
  return parts;
}

FeatureCache::FeatureCache(Module& trunk, const DataLoader& loader, size_t targets)
    : trunk_(trunk),
      loader_(loader.dataset(),
              {.batchSize = loader.options().batchSize, .seed = 0, .workers = loader.options().workers}),
      targets_(targets) {}

std::unique_ptr<FeatureCache> FeatureCache::of(Module& trunk, const DataLoader& loader, size_t targets,
                                               size_t& bytesLeft) {
  const Dataset& data = *loader.dataset();
  if (!data.isRepeatable() || data.size() < 2) return nullptr;
  auto cache = std::make_unique<FeatureCache>(trunk, loader, targets);
  const VARPS pair = data.batch(Ints{0, 1});
  std::vector<Type> types;
  if (!cache->sortFields(cache->featuresOf(pair), cache->featuresOf(data.batch(Ints{0, 1, 1})), types))
    return nullptr;
  size_t bytes = 0;
  for (const Type& type : types) bytes += type.bytes();
  if (bytes > bytesLeft) return nullptr;
  // A trunk may mix the samples of a batch, as by subtracting their mean.
  if (!std::ranges::equal(cache->compute(pair), cache->compute(data.batch(Ints{0, 0})), firstRowsAgree))
    return nullptr;
  bytesLeft -= bytes;
  for (const Type& type : types) cache->fields_.push_back(Tensor::zeros(type));
  return cache;
}

bool FeatureCache::sortFields(const VARPS& two, const VARPS& three, std::vector<Type>& types) {
  for (size_t i = 0; i < two.size(); ++i) {
    Type type = two[i].type();
    if (type == three[i].type() && type.dtype == DType::Int64 && type.rank() == 1) {
      Shape shape = two[i].toVector<int64_t>();
      Shape larger = three[i].toVector<int64_t>();
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 2 && larger[axis] == 3) shape[axis] = larger[axis] = kFree;
      }
      if (shape != larger) return false;
      shapeFields_.push_back({i, shape});
      continue;
    }
    if (type.rank() == 0 || type.shape[0] != 2) return false;
    type.shape[0] = 3;
    if (type != three[i].type()) return false;
    type.shape[0] = loader_.dataset()->size();
    types.push_back(type);
  }
  return !types.empty();
}

class FeatureCache::Features : public TensorDataset {
 public:
  explicit Features(const FeatureCache& cache)
      : TensorDataset(cache.fields_), shapeFields_(cache.shapeFields_) {}

  VARPS batch(std::span<const int64_t> indices) const override {
    VARPS batch = TensorDataset::batch(indices);
    for (ShapeField field : shapeFields_) {
      std::ranges::replace(field.shape, kFree, std::ssize(indices));
      batch.insert(batch.begin() + static_cast<ptrdiff_t>(field.position),
                   constant(field.shape, {std::ssize(field.shape)}));
    }
    return batch;
  }

 private:
  std::vector<ShapeField> shapeFields_;
};

std::shared_ptr<const Dataset> FeatureCache::dataset() const { return std::make_shared<Features>(*this); }

VARPS FeatureCache::featuresOf(const VARPS& batch) const {
  const NoGrad noGrad;
  const VARPS inputs = inputsOf(batch, targets_);
  VARPS fields = trunk_.forward(inputs);
  fields.insert(fields.end(), batch.begin() + std::ssize(inputs), batch.end());
  return fields;
}

std::vector<Tensor> FeatureCache::compute(const VARPS& batch) const {
  // A read that found the threads busy would run alone, and give other last bits.
  const Lock team(LockRank::Team);
  VARPS fields = featuresOf(batch);
  for (auto field = shapeFields_.rbegin(); field != shapeFields_.rend(); ++field) {
    fields.erase(fields.begin() + static_cast<ptrdiff_t>(field->position));
  }
  return read(fields);
}

void FeatureCache::fill(const std::function<bool()>& afterBatch) {
  loader_.setEpoch(0, batchesDone_);
  for (DataLoader::Epoch epoch = loader_.nextEpoch(); !epoch.done(); epoch.advance()) {
    const std::vector<Tensor> features = compute(epoch.batch());
    for (size_t i = 0; i < fields_.size(); ++i) {
      Type expected = fields_[i].type();
      expected.shape[0] = std::ssize(epoch.indices());
      if (features.at(i).type() != expected) {
        fail<ShapeError>("the frozen trunk gives ", features[i].type(), " from sample ", epoch.indices()[0],
                         " on, but ", expected,
                         " before; its features can be kept only if all have one shape");
      }
      const size_t start = fields_[i].bytes() / loader_.dataset()->size() * epoch.indices()[0];
      std::memcpy(static_cast<std::byte*>(fields_[i].mutableData()) + start, features[i].data(),
                  features[i].bytes());
    }
    ++batchesDone_;
    if (!afterBatch()) return;
  }
}

TensorMap FeatureCache::stateDict() const {
  TensorMap state{{"batches", Tensor::scalar(batchesDone_, DType::Int64)}};
  size_t bytes = 0;
  for (size_t i = 0; i < fields_.size(); ++i) bytes += (state[message(i)] = fields_[i]).bytes();
  return bytes <= kMostBytesInACheckpoint ? state : TensorMap();
}

void FeatureCache::loadStateDict(const TensorMap& state) {
  if (state.size() != fields_.size() + 1 || !state.contains("batches")) return;
  std::vector<Tensor> fields;
  for (size_t i = 0; i < fields_.size(); ++i) {
    const auto stored = state.find(message(i));
    if (stored == state.end() || stored->second.type() != fields_[i].type()) return;
    fields.push_back(stored->second);
  }
  batchesDone_ = std::clamp<int64_t>(state.at("batches").item<int64_t>(), 0, loader_.size());
  fields_ = std::move(fields);
}

}  // namespace lz
