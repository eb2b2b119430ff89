// A pipeline's front: from samples to the graph's inputs, and from its outputs to results.
#include "lazulite/pipeline.hpp"

#include "pipeline/graph/node.hpp"
#include "train/data/images/pixels.hpp"

namespace lz {
namespace pipelines {
namespace {

void requireLimits(const DynamicBatching& limits) {
  if (limits.maxBatch < 1 || limits.maxQueue < 1)
    fail("the largest batch and the longest queue must be at least 1, not ", limits.maxBatch, " and ",
         limits.maxQueue);
  const double seconds = limits.maxWait.count();
  if (!(seconds >= 0 && seconds <= 3600))
    fail("the longest wait must be from 0 to 3600 seconds, not ", seconds);
}

/// Only what the caller gives is decoded, so that no package can name a file.
Value decodedIfFile(const Value& given, ChannelOrder order) {
  const bool isBytes =
      given.kind() == Value::Kind::Tensor && given.tensor().type().accepts({DType::UInt8, {kFree}});
  if (!isBytes && given.kind() != Value::Kind::Text) return given;
  const Tensor image =
      isBytes ? decodeImage(std::as_bytes(given.tensor().values<uint8_t>())) : readImage(given.text());
  return order == ChannelOrder::Bgr ? withReversedChannels(image) : image;
}

}  // namespace
}  // namespace pipelines

struct Pipeline::State {
  pipelines::GraphNode graph;
  std::vector<std::string> inputNames;
  std::vector<std::string> outputNames;
  ChannelOrder channelOrder = ChannelOrder::Rgb;
  std::shared_ptr<pipelines::RunCounts> counts = std::make_shared<pipelines::RunCounts>();
};

Pipeline::Pipeline(const pipelines::Value& config, const pipelines::Package& package,
                   const PipelineOptions& options) {
  if (options.batching) pipelines::requireLimits(*options.batching);
  const auto state = std::make_shared<State>();
  state->graph =
      pipelines::withContext([&] { return pipelines::buildGraph(config, package, options, state->counts); },
                             "cannot build the pipeline: ");
  for (const pipelines::Wire& wire : state->graph.inputs) state->inputNames.push_back(wire.outer);
  for (const pipelines::Wire& wire : state->graph.outputs) state->outputNames.push_back(wire.outer);
  state->channelOrder = options.channelOrder;
  state_ = state;
}

Pipeline::Pipeline(const pipelines::Package& package, const PipelineOptions& options)
    : Pipeline(package.readJson("pipeline.json"), package, options) {}

Pipeline::Pipeline(const std::filesystem::path& path, const PipelineOptions& options)
    : Pipeline(pipelines::Package(path), options) {}

Pipeline Pipeline::fromConfig(const pipelines::Value& config, const PipelineOptions& options) {
  return {config, pipelines::Package(), options};
}

pipelines::List Pipeline::operator()(const pipelines::List& samples) const {
  pipelines::Columns inputs(inputNames().size());
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    pipelines::withContext(
        [&] {
          for (size_t i = 0; i < inputs.size(); ++i) {
            const pipelines::Value& given =
                inputs.size() == 1 ? samples[sample] : samples[sample][inputNames()[i]];
            inputs[i].push_back(
                state_->graph.takesImage[i] ? pipelines::decodedIfFile(given, state_->channelOrder) : given);
          }
        },
        "sample ", sample, ": ");
  }
  pipelines::Columns outputs = state_->graph.run(inputs);
  if (outputs.size() == 1) return std::move(outputs[0]);
  pipelines::List results;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    pipelines::Fields fields;
    for (size_t i = 0; i < outputs.size(); ++i) fields[outputNames()[i]] = outputs[i][sample];
    results.emplace_back(std::move(fields));
  }
  return results;
}

pipelines::Value Pipeline::runOne(const pipelines::Value& sample) const {
  return (*this)(pipelines::List(1, sample))[0];
}

const std::vector<std::string>& Pipeline::inputNames() const { return state_->inputNames; }
const std::vector<std::string>& Pipeline::outputNames() const { return state_->outputNames; }

PipelineStatistics Pipeline::statistics() const { return {state_->counts->runs, state_->counts->samples}; }

}  // namespace lz
