// Trains a benchmark's workload from given weights on given batches, and stores what PyTorch's run is
// compared with: the first batch's logits and gradients, each step's loss, and the last state.
#include <iostream>

#include "benchmarks/workloads.hpp"

int main(int argc, char** argv) try {
  if (argc != 4) throw lz::Error("usage: follow_pytorch WORKLOAD small|full FOLDER");
  const std::filesystem::path folder = argv[3];
  const lz::ModulePtr model =
      workloads::named(argv[1]).model({.small = std::string(argv[2]) == "small", .dropout = false});
  const lz::TensorMap weights = lz::loadSafetensors(folder / "weights.safetensors");
  model->convertTo(weights.at(model->namedParameters()[0].name).dtype());
  model->loadParameters(weights);
  const lz::TensorMap given = lz::loadSafetensors(folder / "batches.safetensors");
  lz::DataLoader batches({given.at("inputs"), given.at("labels")},
                         {.batchSize = given.at("batch").item<int64_t>()});
  lz::AdamW optimizer(model->parameters(), {.lr = given.at("lr").item<double>()});

  lz::TensorMap results;
  std::vector<double> losses;
  for (auto [inputs, labels] : batches) {
    const lz::VARP logits = model->forward(inputs);
    const lz::VARP loss = lz::crossEntropy(logits, labels);
    if (losses.empty()) {
      lz::backward(loss);
      optimizer.step();
      results["logits"] = logits.read();
      for (const auto& [name, parameter] : model->namedParameters()) {
        if (parameter.requiresGrad()) results["gradient." + name] = lz::gradientOf(parameter).read();
      }
    } else {
      optimizer.step(loss);
    }
    losses.push_back(loss.item<double>());
  }
  results["losses"] = lz::Tensor::from(losses, {std::ssize(losses)});
  for (const auto& [name, tensor] : model->stateDict()) results["state." + name] = tensor;
  lz::saveSafetensors(results, folder / "results.safetensors");
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
