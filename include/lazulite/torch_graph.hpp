// What the Python front end for TorchScript hands to the table of ATen converters.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lazulite/module.hpp"

namespace lz {

/// A tensor that a PyTorch model stores.
struct TorchWeight {
  /// More than one for a tied weight.
  std::vector<std::string> names;
  Tensor contents;
  /// A parameter, a buffer or a constant. Without one, its use decides.
  std::optional<Kind> kind = {};
  bool isTrainable = true;
  /// Whether a buffer is part of the module's `stateDict`.
  bool isPersistent = true;
};

/// Whether it is a TorchScript archive, for which `Module::load` names the command that converts it.
bool isTorchScript(const std::filesystem::path& path);
bool isTorchScript(std::span<const std::byte> bytes);

/// `graph` is JSON, like the "graph" of a `torch.export` archive. It takes the weights, then the inputs.
std::shared_ptr<PipelineModule> moduleFromTorchGraph(std::string_view graph, std::vector<TorchWeight> weights,
                                                     std::vector<Named<Type>> inputs,
                                                     const LoadOptions& options = {});

}  // namespace lz
