#include "express/import/model_import.hpp"

namespace lz {

struct ModelImport::State {};

ModelImport::ModelImport() = default;
ModelImport::~ModelImport() = default;

VARP ModelImport::stored(const std::string& name, Tensor contents, std::optional<Kind> /*kind*/) {
  if (!isFloating(contents.dtype())) return constant(std::move(contents)).setName(name);
  return parameter(std::move(contents), name);
}

VARP ModelImport::inlined(const std::string& name, Tensor contents) {
  return constant(std::move(contents)).setName(name);
}

VARP ModelImport::alias(const std::string& name, const VARP& source) {
  return source.kind() == Kind::Parameter ? stored(name, source.read()) : source;
}

void ModelImport::keepFixed(const VARP& /*setting*/) {}

void ModelImport::addNode(const std::string& /*name*/, const VARPS& /*inputs*/, const VARPS& /*outputs*/,
                          const std::string& /*scope*/) {}

Model ModelImport::finish(const NamedVariables& inputs, const NamedVariables& outputs) {
  Model model;
  VARPS from;
  VARPS to;
  for (const auto& [name, value] : inputs) {
    model.inputNames.push_back(name);
    from.push_back(value);
  }
  for (const auto& [name, value] : outputs) {
    model.outputNames.push_back(name);
    to.push_back(value);
  }
  model.eval = bindToSlots(record(from, to), model);
  return model;
}

}  // namespace lz
