// Descriptions of a module, for people.
#pragma once

#include "lazulite/module.hpp"

namespace lz {

/// The tree of modules with their settings, one on a line.
std::string toString(const Module& module);

/// A table of the modules down to `depth`, with their parameter counts, and the totals. Given example
/// `inputs`, it also has each module's output types. It computes nothing and changes nothing in the module.
std::string summary(Module& module, const VARPS& inputs = {}, int depth = 3);

}  // namespace lz
