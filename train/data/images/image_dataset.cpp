// Decodes and transforms the images of a batch, and keeps what every epoch would compute again.
#include "lazulite/image_dataset.hpp"

#include <cstring>
#include <mutex>

#include "lazulite/random_state.hpp"
#include "train/data/sample_indices.hpp"
#include "train/data/seeded_random.hpp"

namespace lz {

struct ImageDataset::Cache {
  struct Entry {
    Tensor image;
    /// Whether it has been through the fixed steps.
    bool isPrepared = false;
  };

  Entry find(int64_t index) {
    const std::scoped_lock lock(mutex);
    return entries[index];
  }
  void offer(int64_t index, const Entry& entry) {
    const std::scoped_lock lock(mutex);
    if (entries[index].image || entry.image.bytes() > bytesLeft) return;
    bytesLeft -= entry.image.bytes();
    entries[index] = entry;
  }

  std::mutex mutex;
  std::vector<Entry> entries;
  size_t bytesLeft = 0;
};

ImageDataset::ImageDataset(LabelledImages images, const Transform& transform,
                           const ImageDatasetOptions& options)
    : images_(std::move(images)), decoding_(options.decoding), cache_(std::make_unique<Cache>()) {
  if (images_.labels.size() != images_.files.size()) {
    fail("ImageDataset: there are ", images_.files.size(), " files but ", images_.labels.size(), " labels");
  }
  for (const Transform::Step& step : transform.steps()) {
    // Floats would take four times the room to save one cheap pass.
    const bool isKept =
        options.cacheBytes > 0 && !step.isRandom && !step.givesFloats && laterSteps_.steps().empty();
    Transform& part = isKept ? fixedSteps_ : laterSteps_;
    part = part | Transform(step);
  }
  cache_->entries.resize(images_.files.size());
  cache_->bytesLeft = options.cacheBytes;
}

ImageDataset::~ImageDataset() = default;

Tensor ImageDataset::sample(int64_t index, uint64_t key) const {
  Cache::Entry kept = cache_->find(index);
  if (!kept.image) kept.image = readImage(images_.files[index], decoding_);
  try {
    const Tensor image = kept.isPrepared ? kept.image : fixedSteps_(kept.image);
    if (image.dtype() == DType::UInt8) kept = {image, true};
    cache_->offer(index, kept);
    return laterSteps_(image, SeededRandom(key, index)());
  } catch (const Error&) {
    rethrowWithContext(message("the image \"", images_.files[index].string(), "\": "));
  }
}

VARPS ImageDataset::batch(std::span<const int64_t> indices) const {
  return batchForKey(indices, isRepeatable() ? 0 : drawRandomKeys());
}

VARPS ImageDataset::batchForKey(std::span<const int64_t> indices, uint64_t key) const {
  requireSamples("ImageDataset", indices, size());
  if (indices.empty()) fail<IndexError>("ImageDataset: a batch needs at least one image");
  Tensor stacked;
  Type first;
  Ints labels;
  for (const int64_t index : indices) {
    const Tensor image = sample(index, key);
    if (!stacked) {
      first = image.type();
      Shape shape = first.shape;
      shape.insert(shape.begin(), std::ssize(indices));
      stacked = Tensor(first.dtype, shape);
    }
    if (image.type() != first) {
      fail<ShapeError>("ImageDataset: \"", images_.files[index].string(), "\" comes out as ", image.type(),
                       " but \"", images_.files[indices[0]].string(), "\" as ", first,
                       "; resize or crop them to one size");
    }
    std::memcpy(static_cast<std::byte*>(stacked.mutableData()) + labels.size() * image.bytes(), image.data(),
                image.bytes());
    labels.push_back(images_.labels[index]);
  }
  return {constant(stacked), constant(labels, {std::ssize(labels)})};
}

}  // namespace lz
