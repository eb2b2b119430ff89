// From an image to an answer, by the steps that a model package configures.
#pragma once

#include <chrono>
#include <optional>

#include "lazulite/error.hpp"
#include "lazulite/pipeline_registry.hpp"

namespace lz {

/// A call that was turned away because too many were waiting. It may be tried again.
class QueueFull : public Error {
 public:
  using Error::Error;
};

/// How each model joins the samples of callers on several threads.
struct DynamicBatching {
  /// In samples.
  int64_t maxBatch = 16;
  /// How long a call waits for others to fill its batch. Calls that come during a run join the next anyway.
  std::chrono::duration<double> maxWait = std::chrono::milliseconds(1);
  /// The calls that may wait for one model.
  int64_t maxQueue = 256;
};

enum class ChannelOrder : uint8_t { Rgb, Bgr };

struct PipelineOptions {
  /// Of the images that are given as tensors. OpenCV's are BGR.
  ChannelOrder channelOrder = ChannelOrder::Rgb;
  std::optional<DynamicBatching> batching = {};
  /// What an Inference node may name as its model, besides the folders and zips within its own package.
  std::map<std::string, pipelines::Package> packages = {};
  std::shared_ptr<Executor> executor = {};
};

/// Summed over a pipeline's models.
struct PipelineStatistics {
  int64_t runs = 0;
  int64_t samples = 0;
};

/// Threads may share one.
class Pipeline {
 public:
  explicit Pipeline(const pipelines::Package& package, const PipelineOptions& options = {});
  /// A package's folder or zip.
  explicit Pipeline(const std::filesystem::path& path, const PipelineOptions& options = {});
  /// `config` is what a "pipeline.json" holds. Its models are `options.packages`.
  static Pipeline fromConfig(const pipelines::Value& config, const PipelineOptions& options = {});

  /// A result for each sample. With several inputs or outputs, each has them as fields under their names.
  /// An image is uint8 [height, width, channels], a file's path, or a file's bytes as a uint8 vector.
  pipelines::List operator()(const pipelines::List& samples) const;
  pipelines::Value runOne(const pipelines::Value& sample) const;

  const std::vector<std::string>& inputNames() const;
  const std::vector<std::string>& outputNames() const;
  PipelineStatistics statistics() const;

 private:
  struct State;

  Pipeline(const pipelines::Value& config, const pipelines::Package& package, const PipelineOptions& options);

  std::shared_ptr<const State> state_;
};

/// `image` in colour, with the boxes and the masks that a pipeline found in it, in a colour for each class.
Tensor drawResult(const Tensor& image, const pipelines::Value& result);

}  // namespace lz
