// Reads a graph from the JSON in which `torch.export` stores it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "formats/torch/graph.hpp"

namespace lz::torch_reader {

/// These throw the JSON library's exceptions for a missing or mistyped member.
Graph graphFrom(const nlohmann::json& stored);
/// A tensor's dtype and sizes. A symbolic size is free.
Type tensorTypeFrom(const nlohmann::json& description);

/// From text, with a `FileError` for any fault.
Graph parseGraph(std::string_view text);

}  // namespace lz::torch_reader
