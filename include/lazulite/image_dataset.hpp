// Image files with a class each: finding them, and a data set that decodes them.
#pragma once

#include "lazulite/data.hpp"
#include "lazulite/image.hpp"

namespace lz {

struct LabelledImages {
  std::vector<std::filesystem::path> files;
  /// Positions in `classNames`.
  Ints labels;
  std::vector<std::string> classNames;
  /// The files that were passed over: hidden ones, those of other kinds, and those outside a class's folder.
  std::vector<std::filesystem::path> skipped = {};

  /// The images at `indices`, with all the class names.
  LabelledImages subset(const Ints& indices) const;
};

/// `source` is a folder with one folder for each class, searched to any depth, or a CSV file with a column of
/// image paths, relative to itself, and a column of labels. Classes are numbered in the order of their names,
/// unless `classNames` gives the order, as that of the training images must for validation images.
LabelledImages findImages(const std::filesystem::path& source,
                          const std::vector<std::string>& classNames = {});

struct ImageDatasetOptions {
  DecodeOptions decoding = {};
  /// Images are kept in memory as they are before the first random step, until they take this much.
  size_t cacheBytes = size_t{256} << 20;
};

/// Its fields are the transformed images, which must come out in one shape, and their int64 labels.
class ImageDataset : public Dataset {
 public:
  ImageDataset(LabelledImages images, const Transform& transform, const ImageDatasetOptions& options = {});
  ~ImageDataset() override;

  int64_t size() const override { return std::ssize(images_.files); }
  /// Random steps follow the process's random state.
  VARPS batch(std::span<const int64_t> indices) const override;
  VARPS batchForKey(std::span<const int64_t> indices, uint64_t key) const override;
  bool isRepeatable() const override { return !laterSteps_.isRandom(); }
  bool gainsFromWorkers() const override { return true; }
  const LabelledImages& images() const { return images_; }

 private:
  struct Cache;
  Tensor sample(int64_t index, uint64_t key) const;

  LabelledImages images_;
  DecodeOptions decoding_;
  Transform fixedSteps_;
  /// From the first random step on.
  Transform laterSteps_;
  std::unique_ptr<Cache> cache_;
};

}  // namespace lz
