// Converters of the ops that prepare features, as classical machine learning does.
#include <algorithm>

#include "formats/onnx/reader/converter_table.hpp"

namespace lz::onnx_reader {
namespace {

VARP floatsOf(const std::vector<double>& values) {
  return literal(Tensor::from(values, {std::ssize(values)}).to(DType::Float32));
}

/// How often each of the `grams` [count, size] occurs in the rows of `x`, with `step` between its items.
VARP occurrences(const VARP& x, const VARP& grams, int64_t size, int64_t step) {
  const VARP starts = countTo(sizeOf(x, -1) - (size - 1) * step);
  const VARP windows = take(x, unsqueeze(starts, {1}) + arange(size) * step, -1);
  return sum(all(equal(unsqueeze(windows, {-2}), grams), {-1}), {-2});
}

VARP countedGrams(const Node& n) {
  constexpr int64_t kLongest = 64;
  if (n.hasAttribute("pool_strings")) fail<TypeError>("strings are not supported");
  const VARP& x = n.input(0);
  const Ints pool = n.ints("pool_int64s");
  const Ints places = n.ints("ngram_indexes");
  Ints starts = n.ints("ngram_counts");
  const int64_t skips = n.integer("max_skip_count");
  if (std::ssize(starts) > kLongest || skips > kLongest || places.empty()) {
    fail<FileError>("it needs n-grams, and supports at most ", kLongest, " items and skips");
  }
  starts.push_back(std::ssize(pool));
  VARPS counts;
  for (int64_t size = 1; size < std::ssize(starts); ++size) {
    const VARP grams = reshape(slice(integers(pool), 0, starts[size - 1], starts[size]), {-1, size});
    VARP count = expanded(scalar(0), {sizesOf(x, 0, -1), sizeOf(grams, 0)});
    const bool isCounted = size >= n.integer("min_gram_length") && size <= n.integer("max_gram_length");
    for (int64_t step = 1; isCounted && step <= (size == 1 ? 1 : skips + 1); ++step) {
      count = count + occurrences(x, grams, size, step);
    }
    counts.push_back(cast(count, DType::Float32));
  }
  validateShape({*std::max_element(places.begin(), places.end())}, false);
  const VARP blank =
      expanded(scalar(0.0), {sizesOf(x, 0, -1), *std::max_element(places.begin(), places.end()) + 1});
  const VARP found = indexAdd(blank, -1, integers(places), concat(counts, -1));
  const size_t mode = n.choice("mode", {"TF", "IDF", "TFIDF"});
  const VARP frequencies = mode == 1 ? minimum(found, 1) : found;
  return mode != 0 && n.hasAttribute("weights") ? frequencies * floatsOf(n.reals("weights")) : frequencies;
}

}  // namespace

ConverterRows featureConverters() {
  return {
      {"TfIdfVectorizer", countedGrams, "integers only"},
      {"ai.onnx.ml::ArrayFeatureExtractor",
       [](const Node& n) {
         return take(n.input(0).rank() == 1 ? unsqueeze(n.input(0), {0}) : n.input(0), flatten(n.input(1)),
                     -1);
       }},
      {"ai.onnx.ml::Binarizer",
       [](const Node& n) { return cast(n.input(0) > n.real("threshold", 0), n.input(0).dtype()); }},
      {"ai.onnx.ml::Scaler",
       [](const Node& n) {
         return (cast(n.input(0), DType::Float32) - floatsOf(n.reals("offset"))) * floatsOf(n.reals("scale"));
       }},
  };
}

}  // namespace lz::onnx_reader
