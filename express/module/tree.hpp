// Walks over a module and everything below it.
#pragma once

#include "express/module/cells.hpp"

namespace lz {

class ModuleTree {
 public:
  /// `root` and the modules below it, parents first, each with the prefix of its members' paths.
  /// A shared module comes once, unless `everyPath`.
  static std::vector<Named<const Module*>> modules(const Module& root, bool everyPath);
  /// The cells that hold a variable, under every path: of each module the parameters, then the buffers.
  static std::vector<Named<WeightCell*>> weights(const Module& root, bool recurse = true);
  /// Null if there is none.
  static WeightCell* findWeight(const Module& root, std::string_view path);
  static ChildCell* findChild(const Module& root, std::string_view path);

  /// Unregisters the variables with the old names and registers `cells`, in linear time. One by one, each
  /// name would be compared with all the others.
  static void replaceWeights(Module& module, const std::vector<std::string>& oldNames,
                             const std::vector<std::shared_ptr<WeightCell>>& cells);
};

}  // namespace lz
