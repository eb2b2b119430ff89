// Snapshots are clones, whose tensors share memory with the model's until a step writes those.
#include "lazulite/serving.hpp"

#include "lazulite/grad.hpp"

namespace lz {

int64_t ServedModel::publish(const Module& model) {
  ModulePtr clone = model.clone();
  clone->setIsTraining(false);
  clone->freeze();
  const std::scoped_lock lock(mutex_);
  // The old one goes with `clone`, after the lock.
  latest_.model.swap(clone);
  return ++latest_.version;
}

ServedModel::Snapshot ServedModel::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

std::vector<Tensor> ServedModel::run(const VARPS& inputs) const {
  const NoGrad noGrad;
  return read(snapshot().model->forward(inputs));
}

}  // namespace lz
