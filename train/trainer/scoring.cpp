#include "train/trainer/scoring.hpp"

#include <cmath>

#include "core/fork_safe_mutex.hpp"
#include "core/message.hpp"
#include "lazulite/grad.hpp"
#include "lazulite/ops/losses.hpp"
#include "lazulite/ops/movement.hpp"

namespace lz {

ModeKeeper::ModeKeeper(Module& model) : model_(model), wasTraining_(model.getIsTraining()) {
  for (const auto& [name, module] : model.namedModules())
    below_.emplace_back(module, module->getIsTraining());
}

ModeKeeper::~ModeKeeper() {
  model_.setIsTraining(wasTraining_, false);
  for (const auto& [module, training] : below_) module->setIsTraining(training, false);
}

void ScoreSums::add(const Scores& scores, double weight) {
  for (const auto& [name, value] : scores) sums[name] += value * weight;
  samples += weight;
}

Scores ScoreSums::means() const {
  Scores means{{"loss", NAN}};
  for (const auto& [name, sum] : sums) means[name] = sum / samples;
  return means;
}

Scorer::Pass Scorer::forward(const Source& source, const DataLoader::Epoch& epoch) const {
  VARPS inputs = epoch.batch();
  if (inputs.size() <= options_.targets) {
    fail("Trainer: a batch has ", inputs.size(), " fields, of which the last ", options_.targets,
         " are targets, so none is left for the model; change the option \"targets\"");
  }
  Pass pass{.targets = {inputs.end() - static_cast<ptrdiff_t>(options_.targets), inputs.end()}};
  inputs.resize(inputs.size() - options_.targets);
  if (parts.trunk) {
    parts.rest->setIsTraining(model_.getIsTraining());
    pass.outputs = parts.rest->forward(source.features ? inputs : parts.trunk->forward(inputs));
  } else {
    pass.outputs = options_.forward ? options_.forward(inputs) : model_.forward(inputs);
  }
  return pass;
}

VARP Scorer::lossOf(const Pass& pass) const {
  if (options_.loss) return options_.loss(pass.outputs, pass.targets);
  if (pass.outputs.empty() || pass.targets.empty())
    fail("Trainer: without an output and a target, give a loss");
  if (pass.outputs[0].rank() > 1 && pass.outputs[0].size(1) == 1) {
    fail<ShapeError>(
        "Trainer: the default loss is the cross-entropy, which is always 0 for the one score in ",
        pass.outputs[0].shape(), "; give a loss");
  }
  return crossEntropy(pass.outputs[0], pass.targets[0]);
}

Scores Scorer::scoresOf(const VARP& loss, const Pass& pass) const {
  const NoGrad noGrad;
  VARPS variables{loss};
  for (const Metric& metric : options_.metrics) variables.push_back(metric.score(pass.outputs, pass.targets));
  // A read that found the threads busy would run alone, and give other last bits.
  const Lock team(LockRank::Team);
  const std::vector<Tensor> values = read(variables);
  Scores scores;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string name = i == 0 ? "loss" : options_.metrics[i - 1].name;
    if (values[i].count() != 1) {
      fail<ShapeError>("Trainer: \"", name, "\" has shape ", values[i].shape(),
                       " but must be one number; take its mean");
    }
    scores[name] = values[i].item<double>();
  }
  return scores;
}

std::optional<Scores> Scorer::evaluate(const Source& source, const std::function<bool()>& goOn) const {
  if (source.loader->size() == 0) fail("Trainer: the loader to evaluate on has no batches");
  const ModeKeeper modes(model_);
  const NoGrad noGrad;
  model_.setIsTraining(false);
  ScoreSums sums;
  for (DataLoader::Epoch epoch = source.nextEpoch(); !epoch.done(); epoch.advance()) {
    if (!goOn()) return {};
    const Pass pass = forward(source, epoch);
    sums.add(scoresOf(lossOf(pass), pass), static_cast<double>(epoch.indices().size()));
  }
  return sums.means();
}

std::vector<Tensor> Scorer::predict(const DataLoader& loader, std::shared_ptr<const Dataset> features) const {
  const ModeKeeper modes(model_);
  const NoGrad noGrad;
  model_.setIsTraining(false);
  DataLoader inOrder(
      loader.dataset(),
      {.batchSize = loader.options().batchSize, .seed = 0, .workers = loader.options().workers});
  const Source source{&inOrder, std::move(features)};
  std::vector<VARPS> batches;
  for (DataLoader::Epoch epoch = source.nextEpoch(); !epoch.done(); epoch.advance()) {
    const std::vector<Tensor> outputs = read(forward(source, epoch).outputs);
    batches.resize(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) batches[i].push_back(constant(outputs[i]));
  }
  std::vector<Tensor> joined;
  for (const VARPS& output : batches) joined.push_back(concat(output).read());
  return joined;
}

}  // namespace lz
