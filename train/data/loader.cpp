// Orders a data set's samples into batches, and keeps count of where a run has come to.
#include <numeric>
#include <random>

#include "core/message.hpp"
#include "lazulite/data.hpp"
#include "lazulite/executor.hpp"
#include "lazulite/random_state.hpp"
#include "train/data/prefetcher.hpp"
#include "train/data/progress_bar.hpp"
#include "train/data/seeded_random.hpp"

namespace lz {
namespace {

/// Each worker holds a batch in memory, and this many keep up with any model.
constexpr int kMostDefaultWorkers = 4;
constexpr int kMostWorkers = 256;

void sortBucketsByLength(Ints& order, const Ints& lengths, int64_t bucketSize) {
  for (int64_t start = 0; start < std::ssize(order); start += bucketSize) {
    std::stable_sort(order.begin() + start, order.begin() + std::min(start + bucketSize, std::ssize(order)),
                     [&](int64_t a, int64_t b) { return lengths[a] < lengths[b]; });
  }
}

/// A last batch that is not full stays last.
void shuffleBatches(Ints& order, int64_t batchSize, std::mt19937_64& random) {
  Ints batches(order.size() / batchSize);
  std::iota(batches.begin(), batches.end(), 0);
  shuffleWith(random, batches);
  const Ints before = order;
  for (int64_t i = 0; i < std::ssize(batches); ++i) {
    std::copy_n(before.begin() + batches[i] * batchSize, batchSize, order.begin() + i * batchSize);
  }
}

Ints orderOf(const Dataset& dataset, const LoaderOptions& options, uint64_t seed, uint64_t epoch) {
  // The standard fixes both of these.
  std::seed_seq seeds{seed, seed >> 32, epoch, epoch >> 32};
  std::mt19937_64 random(seeds);
  Ints order(dataset.size());
  std::iota(order.begin(), order.end(), 0);
  if (options.shuffle) shuffleWith(random, order);
  if (options.dropLast) order.resize(order.size() - order.size() % options.batchSize);
  if (options.bucketBatches > 0) {
    const int64_t batches = std::min(options.bucketBatches, std::ssize(order) / options.batchSize + 1);
    sortBucketsByLength(order, dataset.lengths(), batches * options.batchSize);
    if (options.shuffle) shuffleBatches(order, options.batchSize, random);
  }
  return order;
}

/// What a position means nothing without.
std::map<std::string, int64_t> batchingOf(const DataLoader& loader) {
  const LoaderOptions& options = loader.options();
  return {{"samples", loader.dataset()->size()},
          {"batch_size", options.batchSize},
          {"shuffle", options.shuffle},
          {"drop_last", options.dropLast},
          {"bucket_batches", options.bucketBatches}};
}

}  // namespace

struct DataLoader::Epoch::State {
  std::span<const int64_t> indicesOf(int64_t batch) const {
    const std::span rest = std::span(order).subspan(batch * batchSize);
    return rest.first(std::min(batchSize, std::ssize(rest)));
  }
  VARPS build(int64_t batch) const { return dataset->batchForKey(indicesOf(batch), key); }

  std::shared_ptr<const Dataset> dataset;
  Ints order;
  int64_t batchSize = 1;
  uint64_t key = 0;
  int64_t current = 0;
  std::shared_ptr<int64_t> handedOut;
  std::optional<ProgressBar> bar;
  /// Last, so that its threads end before what they read.
  std::optional<Prefetcher> prefetcher;
};

DataLoader::Epoch::Epoch(std::unique_ptr<State> state) : state_(std::move(state)) {}
DataLoader::Epoch::Epoch(Epoch&& other) noexcept = default;
DataLoader::Epoch& DataLoader::Epoch::operator=(Epoch&& other) noexcept = default;
DataLoader::Epoch::~Epoch() = default;

int64_t DataLoader::Epoch::samplesLeft() const {
  return std::max<int64_t>(std::ssize(state_->order) - state_->current * state_->batchSize, 0);
}

std::span<const int64_t> DataLoader::Epoch::indices() const {
  if (done()) fail<IndexError>("DataLoader: the epoch is over");
  *state_->handedOut = state_->current + 1;
  return state_->indicesOf(state_->current);
}

VARPS DataLoader::Epoch::batch(std::optional<size_t> fields) const {
  indices();
  VARPS batch =
      state_->prefetcher ? state_->prefetcher->get(state_->current) : state_->build(state_->current);
  if (fields && batch.size() != *fields) {
    fail("DataLoader: the loop takes ", *fields, " fields but the data set has ", batch.size(),
         "; loop over batches<", batch.size(), ">()");
  }
  return batch;
}

void DataLoader::Epoch::advance() {
  indices();
  ++state_->current;
  state_->bar->advance();
}

DataLoader::DataLoader(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
  if (!dataset_) fail("DataLoader: the data set is null");
  if (options.batchSize < 1) fail("DataLoader: the batch size must be at least 1, not ", options.batchSize);
  if (options.workers && (*options.workers < 0 || *options.workers > kMostWorkers)) {
    fail("DataLoader: the number of workers must be from 0 to ", kMostWorkers, ", not ", *options.workers);
  }
  if (options.bucketBatches < 0) fail("DataLoader: a bucket cannot hold ", options.bucketBatches, " batches");
  if (options.bucketBatches > 0 && std::ssize(dataset_->lengths()) != dataset_->size()) {
    fail("DataLoader: buckets need a data set that gives each sample's length, such as a SequenceDataset");
  }
  // A loader that keeps its order leaves the random state alone.
  seed_ = options.seed ? *options.seed : drawRandomKeys(options.shuffle ? 1 : 0);
}

DataLoader::DataLoader(std::vector<Tensor> fields, const LoaderOptions& options)
    : DataLoader(std::make_shared<TensorDataset>(std::move(fields)), options) {}

DataLoader::Epoch DataLoader::nextEpoch(std::shared_ptr<const Dataset> standIn) {
  if (standIn && standIn->size() != dataset_->size()) {
    fail("DataLoader: the stand-in has ", standIn->size(), " samples, not ", dataset_->size());
  }
  auto state = std::make_unique<Epoch::State>();
  state->dataset = dataset_;
  if (standIn) state->dataset = std::move(standIn);
  state->order = orderOf(*dataset_, options_, seed_, epoch_);
  state->batchSize = options_.batchSize;
  state->key = SeededRandom(seed_, epoch_)();
  state->current = skippedBatches_;
  state->handedOut = std::make_shared<int64_t>(skippedBatches_);
  state->bar.emplace(message("epoch ", epoch_ + 1), size() - skippedBatches_, options_.progress);
  const int workers = options_.workers.value_or(
      state->dataset->gainsFromWorkers() ? std::min(Executor::global()->threads(), kMostDefaultWorkers) : 0);
  if (workers > 0) {
    state->prefetcher.emplace([&source = *state](int64_t batch) { return source.build(batch); },
                              skippedBatches_, size(), workers);
  }
  setEpoch(epoch_ + 1);
  handedOut_ = state->handedOut;
  return Epoch(std::move(state));
}

int64_t DataLoader::size() const {
  const int64_t samples = dataset_->size();
  return samples / options_.batchSize + (options_.dropLast || samples % options_.batchSize == 0 ? 0 : 1);
}

void DataLoader::setEpoch(int64_t epoch, int64_t skippedBatches) {
  if (epoch < 0 || epoch > kMaxElements || skippedBatches < 0 || skippedBatches > size()) {
    fail<IndexError>("DataLoader: there is no batch ", skippedBatches, " of epoch ", epoch, "; an epoch has ",
                     size());
  }
  epoch_ = epoch;
  skippedBatches_ = skippedBatches;
  handedOut_ = nullptr;
}

std::map<std::string, Tensor> DataLoader::stateDict() const {
  const bool underWay = handedOut_ && *handedOut_ < size();
  std::map<std::string, int64_t> numbers = batchingOf(*this);
  numbers["seed"] = static_cast<int64_t>(seed_);
  numbers["epoch"] = underWay ? epoch_ - 1 : epoch_;
  numbers["batch"] = underWay ? *handedOut_ : skippedBatches_;
  std::map<std::string, Tensor> state;
  for (const auto& [name, number] : numbers) state[name] = Tensor::scalar(number, DType::Int64);
  return state;
}

void DataLoader::loadStateDict(const std::map<std::string, Tensor>& state) {
  const auto number = [&](const std::string& name) {
    if (!state.contains(name)) fail("loadStateDict: a loader needs \"", name, "\"");
    return state.at(name).item<int64_t>();
  };
  for (const auto& [name, own] : batchingOf(*this)) {
    if (number(name) == own) continue;
    fail("loadStateDict: the position is that of a loader with ", name, " = ", number(name), ", not ", own);
  }
  const auto seed = static_cast<uint64_t>(number("seed"));
  setEpoch(number("epoch"), number("batch"));
  seed_ = seed;
}

}  // namespace lz
