// Orders a data set's samples into batches, and shows how far an epoch has come.
#include <unistd.h>

#include <indicators/progress_bar.hpp>
#include <numeric>
#include <random>

#include "core/message.hpp"
#include "lazulite/data.hpp"
#include "lazulite/random_state.hpp"

namespace lz {
namespace {

/// The standard fixes `seed_seq` and `mt19937_64`, but not `std::shuffle`.
void shuffle(Ints& order, uint64_t seed, uint64_t epoch) {
  std::seed_seq seeds{seed, seed >> 32, epoch, epoch >> 32};
  std::mt19937_64 random(seeds);
  for (size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[random() % left]);
}

}  // namespace

class DataLoader::Epoch::Bar {
 public:
  Bar(int64_t epoch, size_t batches)
      : bar_(indicators::option::PrefixText{message("epoch ", epoch + 1, " ")},
             indicators::option::BarWidth{30}, indicators::option::MaxProgress{batches},
             indicators::option::ShowPercentage{true}, indicators::option::ShowElapsedTime{true},
             indicators::option::ShowRemainingTime{true}, indicators::option::Stream{std::cerr}),
        batches_(batches) {
    bar_.set_progress(0);
  }
  Bar(const Bar&) = delete;
  Bar& operator=(const Bar&) = delete;
  ~Bar() {
    if (done_ < batches_) std::cerr << '\n';
  }

  void advance() {
    constexpr size_t kRedraws = 200;
    ++done_;
    if (done_ * kRedraws / batches_ != (done_ - 1) * kRedraws / batches_) bar_.set_progress(done_);
  }

 private:
  indicators::ProgressBar bar_;
  size_t batches_;
  size_t done_ = 0;
};

DataLoader::Epoch::Epoch(const DataLoader& loader)
    : dataset_(loader.dataset_), order_(dataset_->size()), batchSize_(loader.options_.batchSize) {
  std::iota(order_.begin(), order_.end(), 0);
  if (loader.options_.shuffle) shuffle(order_, loader.seed_, loader.epoch_);
  if (loader.options_.dropLast) order_.resize(order_.size() - order_.size() % batchSize_);
  if (loader.options_.progress && !done() && isatty(STDERR_FILENO) != 0) {
    bar_ = std::make_unique<Bar>(loader.epoch_, loader.size());
  }
}

DataLoader::Epoch::Epoch(Epoch&& other) noexcept = default;
DataLoader::Epoch& DataLoader::Epoch::operator=(Epoch&& other) noexcept = default;
DataLoader::Epoch::~Epoch() = default;

std::span<const int64_t> DataLoader::Epoch::indices() const {
  if (done()) fail<IndexError>("DataLoader: the epoch is over");
  return {order_.data() + start_, std::min(batchSize_, order_.size() - start_)};
}

VARPS DataLoader::Epoch::batch(std::optional<size_t> fields) const {
  VARPS batch = dataset_->batch(indices());
  if (fields && batch.size() != *fields) {
    fail("DataLoader: the loop takes ", *fields, " fields but the data set has ", batch.size(),
         "; loop over batches<", batch.size(), ">()");
  }
  return batch;
}

void DataLoader::Epoch::advance() {
  start_ += indices().size();
  if (bar_) bar_->advance();
}

DataLoader::DataLoader(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
  if (!dataset_) fail("DataLoader: the data set is null");
  if (options.batchSize < 1) fail("DataLoader: the batch size must be at least 1, not ", options.batchSize);
  if (options.shuffle) seed_ = options.seed ? *options.seed : drawRandomKeys();
}

DataLoader::DataLoader(std::vector<Tensor> fields, const LoaderOptions& options)
    : DataLoader(std::make_shared<TensorDataset>(std::move(fields)), options) {}

DataLoader::Epoch DataLoader::nextEpoch() {
  Epoch next(*this);
  ++epoch_;
  return next;
}

int64_t DataLoader::size() const {
  const int64_t samples = dataset_->size();
  return samples / options_.batchSize + (options_.dropLast || samples % options_.batchSize == 0 ? 0 : 1);
}

}  // namespace lz
