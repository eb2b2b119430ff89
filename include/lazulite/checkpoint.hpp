// The whole state of a training run in one file, to go on from bit for bit.
#pragma once

#include <functional>

#include "lazulite/data.hpp"
#include "lazulite/optim/schedule.hpp"

namespace lz {

/// Something whose state is named tensors.
struct Stateful {
  std::function<TensorMap()> save;
  std::function<void(const TensorMap&)> load;

  /// For an object with `stateDict` and `loadStateDict`, which must outlive the result.
  template <typename T>
  static Stateful of(T& object) {
    return {[&object] { return object.stateDict(); },
            [&object](const TensorMap& state) { object.loadStateDict(state); }};
  }
};

/// What a checkpoint holds beside the parameters, the buffers and the optimizer.
struct CheckpointParts {
  Schedule* schedule = nullptr;
  DataLoader* loader = nullptr;
  /// Anything else, such as a moving average, under names without a slash.
  std::map<std::string, Stateful> others = {};
  /// Off, frozen parameters are neither saved nor expected, which keeps an adapter's checkpoints small.
  bool frozenParameters = true;
  /// Whether the process's random state is saved and restored.
  bool randomState = true;
  /// Text about the run. A load throws unless the file says the same under each of these keys.
  std::map<std::string, std::string> identity = {};
};

/// Call it between steps: gradients that wait for a step are not saved. A file at `path` is replaced only
/// once the new one is whole and on disk, so neither a power cut nor a full disk can damage it.
void saveCheckpoint(const std::filesystem::path& path, const Module& model, const Optimizer& optimizer,
                    const CheckpointParts& parts = {});
void saveCheckpoint(const std::filesystem::path& path, const Module& model,
                    const CheckpointParts& parts = {});

/// All or nothing. The file must hold every part that is asked for, and may hold more.
void loadCheckpoint(const std::filesystem::path& path, Module& model, Optimizer& optimizer,
                    const CheckpointParts& parts = {});
void loadCheckpoint(const std::filesystem::path& path, Module& model, const CheckpointParts& parts = {});

}  // namespace lz
