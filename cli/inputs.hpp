// A model's inputs, from the files, texts and shapes on the command line.
#pragma once

#include "arguments.hpp"
#include "lazulite/pipeline_module.hpp"

namespace lz::cli {

Strings imagesAmong(Strings files);
NamedVariables givenInputs(const PipelineModule& model, const Arguments& arguments);
std::map<std::string, Shape> givenShapes(const PipelineModule& model, const Arguments& arguments);
/// Those that are left out are made up, in the shapes that `--shape` gives.
NamedVariables givenOrMadeUp(const PipelineModule& model, const Arguments& arguments);

}  // namespace lz::cli
