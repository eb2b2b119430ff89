// A PyTorch model as either format gives it, and its conversion.
#pragma once

#include <variant>

#include "express/model.hpp"
#include "formats/torch/graph.hpp"
#include "lazulite/torch_graph.hpp"

namespace lz::torch_reader {

struct StoredProgram {
  struct WeightAt {
    size_t position;
  };
  /// One of the weights, an input of the model, or a constant.
  using Input = std::variant<WeightAt, Named<Type>, Value>;

  struct Output {
    /// Empty if the file gives none.
    std::string name = {};
    /// False for the new contents of an input or a weight.
    bool isResult = true;
    /// The weight whose new contents it is.
    std::optional<size_t> weight = {};
  };

  Graph graph;
  std::vector<TorchWeight> weights = {};
  /// One for each of the graph's.
  std::vector<Input> inputs = {};
  std::vector<Output> outputs = {};
  /// Whether the example's sizes stand in the graph as numbers, unless they were declared free.
  bool isExported = false;
};

Model convertProgram(const StoredProgram& program);

}  // namespace lz::torch_reader
