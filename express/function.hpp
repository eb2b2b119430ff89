// A recorded program that can be called as one node.
#pragma once

#include <memory>
#include <unordered_map>

#include "core/hash.hpp"
#include "core/program.hpp"
#include "lazulite/varp.hpp"

namespace lz {

class Function : public Extension, public std::enable_shared_from_this<Function> {
 public:
  explicit Function(Program program);

  const Program& program() const { return program_; }
  /// One `Call` node over values. Over formulas, and where a shape or a branch depends on data, the
  /// program's ops are applied one by one instead.
  VARPS call(const VARPS& inputs) const;
  /// The outputs of a `Call` node, built from the program's ops.
  VARPS expand(const VARPS& operands) const;

 private:
  Types resultTypes(const VARPS& operands) const;

  Program program_;
  /// The inputs that are buffers which the program moves. A `Call` has an extra output for each.
  Ints writtenInputs_;
  int randomOps_ = 0;
  bool dependsOnData_ = false;
  mutable std::unordered_map<Digest, Types, DigestHash> resultTypes_;
};

/// The function that a `Call` node calls.
const Function& functionOf(const Attributes& attributes);

}  // namespace lz
