// Reads a graph from the JSON in which `torch.export` stores it.
#pragma once

#include <string_view>

#include "formats/torch/graph.hpp"
#include "train/data/bounded_json.hpp"

namespace lz::torch_reader {

/// An exported node has about 50 values, and 1 to 3 kB with its stack trace. A nested graph takes 7 levels.
inline constexpr JsonLimits kGraphJsonLimits{
    .bytes = size_t{512} << 20, .values = size_t{1} << 24, .levels = 8 * kMostNesting};

/// Refuses too many nodes before it parses any.
nlohmann::json parseGraphJson(std::string_view text);

/// Throws for a fraction too.
int64_t integerFrom(const nlohmann::json& stored);
/// These throw the JSON library's exceptions for a missing or mistyped member.
Graph graphFrom(const nlohmann::json& stored);
/// A tensor's dtype and sizes. A symbolic size is free.
Type tensorTypeFrom(const nlohmann::json& description);

/// From text, with a `FileError` for any fault.
Graph parseGraph(std::string_view text);

}  // namespace lz::torch_reader
