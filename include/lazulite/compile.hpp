// Ahead-of-time C++: a model, or its training step, as source that needs no library.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

struct CompiledTraining {
  /// On the first output: "cross_entropy" adds the input "labels", and "mse" the input "targets".
  /// With "output", the mean of the first output is the loss.
  std::string loss = "cross_entropy";
  /// "adamw" or "sgd", as in `torch.optim`.
  std::string optimizer = "adamw";
  double learningRate = 1e-3;
  /// Only for "sgd".
  double momentum = 0;
  /// Left out, it is 0.01 for "adamw" and 0 for "sgd".
  std::optional<double> weightDecay = {};
};

struct CompileOptions {
  /// An identifier. It names the files, and the class `compiled::NAME::Model`.
  std::string name;
  /// By input. Left out, a free leading axis is 1; any other free size is an error, unless an input that is
  /// declared alike has been given a shape.
  std::map<std::string, Shape> shapes = {};
  /// Needed only for a module defined in code, as for `trace`. Examples also give the shapes.
  VARPS inputs = {};
  /// Inner tensors, from `tensorNames`, that follow the outputs.
  std::vector<std::string> keep = {};
  /// Puts the weights into NAME.cpp, and writes no NAME.params.
  bool embed = false;
  /// Adds main.cpp, a program that reads and writes files of raw elements.
  bool main = false;
  /// Adds `step()`, which trains the parameters that are not frozen.
  std::optional<CompiledTraining> train = {};
};

struct CompiledModel {
  std::vector<std::filesystem::path> files;
  /// In the order in which main.cpp takes their files.
  std::vector<Named<Type>> inputs;
  std::vector<Named<Type>> outputs;
  int64_t arenaBytes = 0;
  /// The largest set of the arena's tensors that are alive at once.
  int64_t liveBytes = 0;
  int64_t paramsBytes = 0;
};

/// Writes NAME.h, NAME.cpp and NAME.params into `folder`, which it creates. If the model has ops that
/// generated code cannot run, it names them all and writes nothing.
CompiledModel compileToCpp(Module& module, const std::filesystem::path& folder,
                           const CompileOptions& options);

/// Loads the parameters and buffers that generated code has trained and saved. It is all or nothing.
void loadTrainedParams(Module& module, const std::filesystem::path& path);

}  // namespace lz
