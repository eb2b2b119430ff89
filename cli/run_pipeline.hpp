// `lazulite run` on a model package.
#pragma once

#include "arguments.hpp"

namespace lz::cli {

/// Prints each sample's result. Its tensors go to `outputFolder`, and pictures of it to `drawing`, where
/// these are given. Of a classifier's labels, at most `top` are shown.
int runPipeline(const Arguments& arguments, const std::string& outputFolder, const std::string& drawing,
                size_t top);

}  // namespace lz::cli
