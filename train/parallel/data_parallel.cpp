// Sums gradients over the processes in buckets, between the backward pass and the optimizer's update.
#include "lazulite/data_parallel.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/hash.hpp"
#include "core/message.hpp"
#include "lazulite/ops/elementwise.hpp"
#include "lazulite/ops/movement.hpp"
#include "train/optim/kept_gradient.hpp"
#include "train/weights/layer_weights.hpp"

namespace lz {
namespace {

/// Writes `factor` times its sum over the processes to each of the slots that are summed as `T`. A bucket is
/// on its way while the next is filled, and is emptied while that one travels.
template <typename T>
class BucketedSum {
 public:
  BucketedSum(Communicator& world, size_t bucketBytes, double factor)
      : world_(world),
        capacity_(std::max<size_t>(1, bucketBytes / sizeof(T))),
        factor_(static_cast<T>(factor)) {}

  void run(const VARPS& slots) {
    std::vector<std::pair<VARP, Tensor>> sums;
    for (const VARP& slot : slots) {
      if (promote(slot.dtype(), DType::Float32) != dtypeOf<T>()) continue;
      Tensor& contents = sums.emplace_back(slot, slot.read().to(dtypeOf<T>())).second;
      // With the slot's reference gone, the sum is made in the memory that it had.
      slot.write(Tensor(slot.type()));
      for (std::span<T> left = contents.mutableValues<T>(); !left.empty();) left = left.subspan(fill(left));
    }
    send();
    send();
    for (const auto& [slot, contents] : sums) slot.write(contents.to(slot.dtype()));
  }

 private:
  struct Bucket {
    std::vector<T> values;
    std::vector<std::span<T>> sources;
  };

  size_t fill(std::span<T> values) {
    const std::span<T> part = filling_.sources.emplace_back(
        values.first(std::min(values.size(), capacity_ - filling_.values.size())));
    filling_.values.insert(filling_.values.end(), part.begin(), part.end());
    if (filling_.values.size() == capacity_) send();
    return part.size();
  }

  void send() {
    world_.wait();
    std::swap(filling_, travelling_);
    if (!travelling_.values.empty()) world_.startSum(std::span(travelling_.values));
    const T* arrived = filling_.values.data();
    for (const std::span<T> part : filling_.sources) {
      for (T& value : part) value = *arrived++ * factor_;
    }
    filling_.values.clear();
    filling_.sources.clear();
  }

  Communicator& world_;
  size_t capacity_;
  T factor_;
  Bucket filling_;
  Bucket travelling_;
};

void sumSlots(Communicator& world, const VARPS& slots, size_t bucketBytes, double factor) {
  BucketedSum<float>(world, bucketBytes, factor).run(slots);
  BucketedSum<double>(world, bucketBytes, factor).run(slots);
}

VARPS parametersOf(const Optimizer& optimizer) {
  VARPS all;
  for (size_t group = 0; group < optimizer.groupCount(); ++group) {
    for (const VARP& parameter : optimizer.parameters(group)) all.push_back(parameter);
  }
  return all;
}

uint64_t layoutOf(const VARPS& variables) {
  Hasher hasher;
  for (const VARP& variable : variables) {
    hasher.addType(variable.type());
    hasher.add(variable.requiresGrad());
  }
  return hasher.digest().low;
}

/// What the processes tell each other before any gradient.
enum Tally : uint8_t { TotalWeight, TotalLoss, NonFinite, Failed, FirstReached };

}  // namespace

DataParallel::DataParallel(Communicator& world, Module& model, Optimizer& optimizer,
                           const DataParallelOptions& options)
    : world_(world), model_(model), optimizer_(optimizer), options_(options) {
  VARPS state = model.parameters();
  for (const auto& buffer : model.namedBuffers()) state.push_back(buffer.value);
  const std::array<uint64_t, 3> own{layoutOf(state), layoutOf(parametersOf(optimizer)), options.bucketBytes};
  std::array<uint64_t, 3> first = own;
  world.broadcast(std::as_writable_bytes(std::span(first)));
  if (sum(first == own ? 0 : 1) > 0) {
    fail(
        "DataParallel: the processes differ in their models' shapes, in what they train, or in their bucket "
        "size");
  }
  if (world.size() == 1) return;
  for (const VARP& slot : state) {
    const Tensor contents = slot.read();
    Tensor shared = contents;
    world.broadcast({static_cast<std::byte*>(shared.mutableData()), shared.bytes()});
    // Weights that are equal already stay mapped from their file.
    if (std::memcmp(shared.data(), contents.data(), shared.bytes()) != 0) slot.write(std::move(shared));
  }
}

VARP DataParallel::shard(const VARP& batch) const {
  const int64_t count = batch.size(0);
  return slice(batch, 0, count * world_.rank() / world_.size(), count * (world_.rank() + 1) / world_.size());
}

double DataParallel::sum(double value) const {
  world_.startSum(std::span(&value, 1));
  world_.wait();
  return value;
}

void DataParallel::accumulate(const VARP& loss, double weight) {
  // Thrown here, it would leave the other processes waiting.
  try {
    if (!(weight >= 0 && std::isfinite(weight)))
      fail("DataParallel: a loss's weight must be at least 0, not ", weight);
    if (weight == 0 || failure_) return;
    const VARP weighted = loss * weight;
    optimizer_.accumulate(weighted);
    weightedLoss_ += weighted.item<double>();
    weight_ += weight;
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

double DataParallel::step(const VARP& loss, double weight) {
  accumulate(loss, weight);
  const VARPS parameters = parametersOf(optimizer_);
  std::vector<double> tally{std::exchange(weight_, 0), std::exchange(weightedLoss_, 0), 0, 0};
  const std::exception_ptr failure = std::exchange(failure_, nullptr);
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const NonFiniteLoss&) {
    tally[Tally::NonFinite] = 1;
  } catch (const std::exception&) {
    tally[Tally::Failed] = 1;
  }
  for (const VARP& parameter : parameters) tally.push_back(KeptGradient::of(parameter)->present ? 1 : 0);
  world_.startSum(std::span(tally));
  world_.wait();

  try {
    if (failure) std::rethrow_exception(failure);
    if (tally[Tally::Failed] > 0) fail("step: another process failed; nothing was updated");
    if (tally[Tally::NonFinite] > 0)
      fail<NonFiniteLoss>("step: another process's loss is not finite; nothing was updated");
    if (tally[Tally::TotalWeight] == 0) fail("step: every process gave its loss a weight of 0");
    VARPS gradients;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (tally[Tally::FirstReached + i] == 0) continue;
      const std::shared_ptr<KeptGradient> kept = KeptGradient::of(parameters[i]);
      gradients.push_back(kept->sumFor(parameters[i]));
      if (!std::exchange(kept->present, true)) gradients.back().write(Tensor::zeros(parameters[i].type()));
    }
    sumSlots(world_, gradients, options_.bucketBytes, 1 / tally[Tally::TotalWeight]);
    optimizer_.step();
  } catch (...) {
    optimizer_.zeroGrad();
    throw;
  }
  optimizer_.zeroGrad();
  return tally[Tally::TotalLoss] / tally[Tally::TotalWeight];
}

void DataParallel::averageBuffers() {
  VARPS buffers;
  for (const auto& [path, buffer] : model_.namedBuffers()) {
    if (isFloating(buffer.dtype()) && !isWeightStorage(path)) buffers.push_back(buffer);
  }
  sumSlots(world_, buffers, options_.bucketBytes, 1.0 / world_.size());
}

}  // namespace lz
