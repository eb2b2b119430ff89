// Data sets, a loader that draws batches from them, and a reader of IDX files.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "lazulite/varp.hpp"

namespace lz {

class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual int64_t size() const = 0;
  /// The samples at `indices`: one variable for each field, with the samples along its first axis.
  virtual VARPS batch(std::span<const int64_t> indices) const = 0;
  /// What a loader calls. A data set that draws random numbers takes them from `key` and each sample's index
  /// alone, so that a run repeats whichever thread builds a batch. The key changes with each epoch.
  virtual VARPS batchForKey(std::span<const int64_t> indices, uint64_t /*key*/) const {
    return batch(indices);
  }

  /// Whether a sample is the same in every epoch and every batch, so that what follows from it can be kept.
  virtual bool isRepeatable() const { return false; }
  /// Whether batches take long to build, and several threads may build them at once.
  virtual bool gainsFromWorkers() const { return false; }
  /// Each sample's length, where samples differ in it.
  virtual Ints lengths() const { return {}; }
};

/// Fields that are in memory, each with the samples along its first axis.
class TensorDataset : public Dataset {
 public:
  explicit TensorDataset(std::vector<Tensor> fields);

  int64_t size() const override { return fields_[0].shape()[0]; }
  VARPS batch(std::span<const int64_t> indices) const override;
  bool isRepeatable() const override { return true; }
  const std::vector<Tensor>& fields() const { return fields_; }

 private:
  std::vector<Tensor> fields_;
};

struct Padding {
  /// What each field is padded with. Fields past the end of the list get 0.
  std::vector<Scalar> values = {};
  /// A batch's length is rounded up to a multiple of this, since each length needs a plan of its own.
  int64_t multiple = 8;
  /// Adds an int64 field after the first one, which is 1 on that field's elements and 0 on its padding.
  bool mask = false;
};

/// Samples of different lengths, which a batch pads at the end of their first axis.
class SequenceDataset : public Dataset {
 public:
  /// `fields[f][i]` is field `f` of sample `i`. A field of scalars, such as labels, is only stacked.
  explicit SequenceDataset(std::vector<std::vector<Tensor>> fields, Padding padding = {});

  int64_t size() const override { return std::ssize(fields_[0]); }
  VARPS batch(std::span<const int64_t> indices) const override;
  /// Of the first field.
  Ints lengths() const override;

 private:
  std::vector<std::vector<Tensor>> fields_;
  Padding padding_;
};

/// Some samples of another data set.
class Subset : public Dataset {
 public:
  Subset(std::shared_ptr<const Dataset> whole, Ints indices);

  int64_t size() const override { return std::ssize(indices_); }
  VARPS batch(std::span<const int64_t> indices) const override;
  VARPS batchForKey(std::span<const int64_t> indices, uint64_t key) const override;
  bool isRepeatable() const override { return whole_->isRepeatable(); }
  bool gainsFromWorkers() const override { return whole_->gainsFromWorkers(); }
  Ints lengths() const override;

 private:
  Ints inWhole(std::span<const int64_t> indices) const;

  std::shared_ptr<const Dataset> whole_;
  Ints indices_;
};

/// Indices of samples, ascending.
struct HoldOut {
  Ints training;
  Ints validation;
};

/// Sets aside `share` of the samples, chosen by `seed` alone.
HoldOut holdOut(int64_t samples, double share, uint64_t seed = 0);
/// The same within each class. A class of two samples or more has at least one on each side.
HoldOut holdOutByClass(const Ints& labels, double share, uint64_t seed = 0);

struct LoaderOptions {
  int64_t batchSize = 1;
  bool shuffle = false;
  /// Leaves out a last batch that is smaller than the others.
  bool dropLast = false;
  /// Of the order and of random transforms. Left out, it follows `manualSeed`.
  std::optional<uint64_t> seed = {};
  /// Shows a bar for each pass, if the standard error stream is a terminal.
  bool progress = false;
  /// Threads that build batches ahead of the loop. Left out: a few if the data set gains from them, else 0.
  std::optional<int> workers = {};
  /// Sorts the samples of this many batches at a time by length, so that a batch needs little padding.
  int64_t bucketBatches = 0;
};

/// Each loop over a loader is one epoch: `for (auto [images, labels] : loader)`.
class DataLoader {
 public:
  /// One epoch's batches in turn. It may outlive its loader.
  class Epoch {
   public:
    Epoch(Epoch&& other) noexcept;
    Epoch& operator=(Epoch&& other) noexcept;
    ~Epoch();

    bool done() const { return samplesLeft() == 0; }
    /// Counting those of the current batch.
    int64_t samplesLeft() const;
    /// Of the current batch's samples.
    std::span<const int64_t> indices() const;
    /// The current batch. Throws unless it has `fields` fields, where that is given.
    VARPS batch(std::optional<size_t> fields = {}) const;
    void advance();

   private:
    friend class DataLoader;
    struct State;
    explicit Epoch(std::unique_ptr<State> state);

    std::unique_ptr<State> state_;
  };

  struct End {};

  template <size_t Fields>
  struct Iterator {
    std::array<VARP, Fields> operator*() const {
      std::array<VARP, Fields> fields;
      std::ranges::move(epoch.batch(Fields), fields.begin());
      return fields;
    }
    void operator++() { epoch.advance(); }
    bool operator==(End /*end*/) const { return epoch.done(); }

    Epoch epoch;
  };

  template <size_t Fields>
  struct Batches {
    Iterator<Fields> begin() const { return {loader->nextEpoch()}; }
    End end() const { return {}; }

    DataLoader* loader;
  };

  explicit DataLoader(std::shared_ptr<const Dataset> dataset, const LoaderOptions& options = {});
  explicit DataLoader(std::vector<Tensor> fields, const LoaderOptions& options = {});

  Iterator<2> begin() { return {nextEpoch()}; }
  End end() const { return {}; }
  /// For another number of fields than two: `for (auto [ids, mask, labels] : loader.batches<3>())`.
  template <size_t Fields>
  Batches<Fields> batches() {
    return {this};
  }
  /// With a `standIn` of the same size, the samples come from it, in the order that this loader gives them.
  Epoch nextEpoch(std::shared_ptr<const Dataset> standIn = nullptr);

  /// The number of batches in an epoch.
  int64_t size() const;
  const std::shared_ptr<const Dataset>& dataset() const { return dataset_; }
  const LoaderOptions& options() const { return options_; }
  /// The number of the next loop, from 0. It and the seed alone decide the order, on every platform.
  int64_t epoch() const { return epoch_; }
  /// The next loop is that epoch, less its first `skippedBatches`.
  void setEpoch(int64_t epoch, int64_t skippedBatches = 0);

  /// The seed, and the position after the batch that was last handed out.
  std::map<std::string, Tensor> stateDict() const;
  /// Throws if the state is from another number of samples or another way of batching them.
  void loadStateDict(const std::map<std::string, Tensor>& state);

 private:
  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
  uint64_t seed_ = 0;
  int64_t epoch_ = 0;
  int64_t skippedBatches_ = 0;
  /// The batches that the latest loop has handed out. Null if none has begun since `setEpoch`.
  std::shared_ptr<int64_t> handedOut_;
};

/// A tensor in the format of MNIST and Fashion-MNIST, compressed with gzip or not.
Tensor readIdx(const std::filesystem::path& path);

}  // namespace lz
