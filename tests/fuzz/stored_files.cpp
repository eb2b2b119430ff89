// The readers of our own files, and of plain arrays.

#include <algorithm>

#include "lazulite/lazulite.hpp"
#include "tests/fuzz/repaired_lz.hpp"
#include "tests/fuzz/run_once.hpp"
#include "tests/fuzz/scratch.hpp"

namespace lz::fuzz {
namespace {

bool mentions(Bytes input, std::string_view text) {
  return !std::ranges::search(input, std::as_bytes(std::span(text))).empty();
}

/// Takes a model whose inputs are fixed through its training graph and its gradient rules.
void differentiateOnce(Module& model) {
  VARPS inputs;
  for (const auto& [name, type] : model.info().inputs) {
    if (!isFixed(type.shape)) return;
    const Tensor contents = ones(type.shape, type.dtype).read();
    inputs.push_back(isFloating(type.dtype) ? parameter(contents) : constant(contents));
  }
  model.setIsTraining(true);
  VARP total = zeros({});
  for (const VARP& output : model.forward(inputs)) {
    if (isFloating(output.dtype())) total = total + sum(output);
  }
  read(grad(total, trainableParameters(total)));
}

/// The kind whose settings the checkpoint names.
std::unique_ptr<Optimizer> optimizerFor(Bytes checkpoint, const VARPS& parameters) {
  if (mentions(checkpoint, "nesterov")) return std::make_unique<SGD>(parameters);
  if (mentions(checkpoint, "centered")) return std::make_unique<RMSprop>(parameters);
  if (mentions(checkpoint, "beta2_decay")) return std::make_unique<Adafactor>(parameters);
  return std::make_unique<AdamW>(parameters);
}

void computeWith(const Tensor& tensor) { (cast(constant(tensor), DType::Float32) + 1).read(); }

}  // namespace

void useLz(Bytes input) {
  const auto model = Module::load(repairedLz(input));
  runOnce(*model);
  differentiateOnce(*model);
}

// The run is that of tests/python/test_checkpoints.py, whose fixtures are the corpus.
void useCheckpoint(Bytes input) {
  const std::filesystem::path path = scratchFile("checkpoint", repairedLz(input));
  Sequential model(Linear(3, 4), BatchNorm(4), Dropout(), Linear(4, 2));
  const std::unique_ptr<Optimizer> optimizer = optimizerFor(input, model.parameters());
  Schedule schedule = Schedule::oneCycle(*optimizer, {.steps = 12, .cycleMomentum = false});
  std::vector<float> samples(48);
  for (size_t i = 0; i < samples.size(); i += 5) samples[i] = 1;
  DataLoader loader({Tensor::from(samples, {16, 3}), Tensor::zeros({DType::Int64, {16}})},
                    {.batchSize = 4, .shuffle = true});
  if (!mentions(input, "other.trainer")) {
    loadCheckpoint(path, model, *optimizer, {.schedule = &schedule, .loader = &loader});
    const DataLoader::Epoch epoch = loader.nextEpoch();
    const VARPS batch = epoch.batch();
    optimizer->step(crossEntropy(model.forward(batch[0]), batch[1]));
    schedule.step();
    return;
  }
  model.freeze("0.*");
  MovingAverage average(model);
  DataLoader validation(loader.dataset(), {.batchSize = 16});
  Trainer(model, *optimizer,
          {.epochs = 3,
           .metrics = {metrics::accuracy()},
           .schedule = &schedule,
           .checkpoint = path,
           .checkpointParts = {.others = {{"average", Stateful::of(average)}}},
           .log = path.parent_path() / "log.csv",
           .curves = path.parent_path() / "curves.svg",
           .progress = false,
           .onStep = [&](const StepReport&) { average.update(); }})
      .fit(loader, validation);
}

void useSafetensors(Bytes input) {
  for (const auto& [name, tensor] : loadSafetensors(scratchFile("model.safetensors", input)))
    computeWith(tensor);
}

void useNpy(Bytes input) {
  const std::filesystem::path path = scratchFile("arrays", input);
  if (mentions(input.first(std::min<size_t>(input.size(), 2)), "PK")) {
    for (const auto& [name, tensor] : readNpz(path)) computeWith(tensor);
  } else {
    computeWith(readNpy(path, /*mapped=*/input.size() % 2 == 0));
  }
}

void useIdx(Bytes input) { computeWith(readIdx(scratchFile("array.idx", input))); }

}  // namespace lz::fuzz
