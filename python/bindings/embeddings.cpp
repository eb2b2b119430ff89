// Sentence embeddings.
#include "lazulite/embeddings.hpp"

#include "lazulite/tokenizer.hpp"
#include "package.hpp"

namespace lz::python {
namespace {

Pooling poolingNamed(const std::string& name) {
  return choose<Pooling>("pooling", name, {{"mean", Pooling::Mean}, {"cls", Pooling::First}});
}

}  // namespace

void bindEmbeddings(Package& package) {
  const EmbedTextsOptions usual;
  package.top
      .def(
          "embed",
          [](Module& model, const VARP& ids, const OptionalVariable& mask, const std::string& pooling,
             bool normalize) { return embed(model, ids, mask, {poolingNamed(pooling), normalize}); },
          "model"_a, "input_ids"_a, "attention_mask"_a = py::none(), py::kw_only(), "pooling"_a = "mean",
          "normalize"_a = usual.normalize,
          "An encoder's states, pooled to one vector for each text. Padding costs almost nothing.")
      .def(
          "embed_texts",
          [](Module& model, const Tokenizer& tokenizer, const std::vector<std::string>& texts,
             const std::string& pooling, bool normalize, int64_t maxLength, int64_t batchSize) {
            return embedTexts(model, tokenizer, texts,
                              {poolingNamed(pooling), normalize, maxLength, batchSize});
          },
          "model"_a, "tokenizer"_a, "texts"_a, py::kw_only(), "pooling"_a = "mean",
          "normalize"_a = usual.normalize, "max_length"_a = usual.maxLength, "batch_size"_a = usual.batchSize,
          ReleaseGil(), "One vector for each of a list of texts, each cut to `max_length` tokens.");
}

}  // namespace lz::python
