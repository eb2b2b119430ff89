// Snapshots are clones, whose tensors share memory with the model's until a step writes those.
#include "lazulite/serving.hpp"

#include "express/execution/repeated_call.hpp"

namespace lz {

int64_t ServedModel::publish(const Module& model) {
  ModulePtr clone = model.clone();
  clone->setIsTraining(false);
  clone->freeze();
  auto call = std::make_shared<const RepeatedCall>(clone);
  const std::scoped_lock lock(mutex_);
  // The old ones go with `clone` and `call`, after the lock.
  call_.swap(call);
  latest_.model.swap(clone);
  return ++latest_.version;
}

ServedModel::Snapshot ServedModel::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

std::shared_ptr<const RepeatedCall> ServedModel::latestCall() const {
  const std::scoped_lock lock(mutex_);
  return call_;
}

std::vector<Tensor> ServedModel::run(const VARPS& inputs) const { return latestCall()->run(inputs); }

void ServedModel::run(const std::vector<InputBuffer>& inputs,
                      const std::vector<OutputBuffer>& outputs) const {
  latestCall()->run(inputs, outputs);
}

}  // namespace lz
