// Data sets, a loader that draws batches from them, and a reader of IDX files.
#pragma once

#include <array>
#include <filesystem>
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
};

/// Fields that are in memory, each with the samples along its first axis.
class TensorDataset : public Dataset {
 public:
  explicit TensorDataset(std::vector<Tensor> fields);

  int64_t size() const override { return fields_[0].shape()[0]; }
  VARPS batch(std::span<const int64_t> indices) const override;

 private:
  std::vector<Tensor> fields_;
};

struct LoaderOptions {
  int64_t batchSize = 1;
  bool shuffle = false;
  /// Leaves out a last batch that is smaller than the others.
  bool dropLast = false;
  /// Left out, it is drawn from the process's random state, and so follows `manualSeed`.
  std::optional<uint64_t> seed = {};
  /// Shows a bar for each pass, if the standard error stream is a terminal.
  bool progress = false;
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

    bool done() const { return start_ >= order_.size(); }
    /// Of the current batch's samples.
    std::span<const int64_t> indices() const;
    /// The current batch. Throws unless it has `fields` fields, where that is given.
    VARPS batch(std::optional<size_t> fields = {}) const;
    void advance();

   private:
    friend class DataLoader;
    class Bar;
    explicit Epoch(const DataLoader& loader);

    std::shared_ptr<const Dataset> dataset_;
    Ints order_;
    size_t batchSize_;
    size_t start_ = 0;
    std::unique_ptr<Bar> bar_;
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
  Epoch nextEpoch();

  /// The number of batches in an epoch.
  int64_t size() const;
  const std::shared_ptr<const Dataset>& dataset() const { return dataset_; }
  /// The number of epochs begun. It and the seed alone decide the order, on every platform.
  int64_t epoch() const { return epoch_; }
  void setEpoch(int64_t epoch) { epoch_ = epoch; }

 private:
  std::shared_ptr<const Dataset> dataset_;
  LoaderOptions options_;
  uint64_t seed_ = 0;
  int64_t epoch_ = 0;
};

/// A tensor in the format of MNIST and Fashion-MNIST, compressed with gzip or not.
Tensor readIdx(const std::filesystem::path& path);

}  // namespace lz
